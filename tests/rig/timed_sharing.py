"""Prints the seconds from each job's end to the next runner's session, for scripts/bench.

A real dispatcher sends GitHub's real runner program six jobs, on a machine with one seat.
"""

import json
import tempfile
from pathlib import Path

from provisioner.sandbox import Sandbox
from tests.rig.shared_vm import SharedVm
from tests.rig.steps import AMI, Steps, shared
from tests.rig.vm import Vm

with tempfile.TemporaryDirectory() as folder, Sandbox() as sandbox:
    sandbox.ec2.add_image(AMI)
    steps, vm = Steps(sandbox, Path(folder)), Vm(Path(folder))
    steps.inputs["store"] = sandbox.s3.add_bucket()
    machine = SharedVm(steps, vm)
    jobs = [machine.queue(f"sleep {number % 4}") for number in range(6)]
    machine.serve(shared(gpu="A10G:4", max_machines=1, keep_warm="15s"))
    vm.wait(timeout_s=300)
    steps.close()
    vm.close()
    assert [job.conclusion for job in jobs] == ["succeeded"] * len(jobs)
    posts = [call for call in sandbox.github.log if call.method == "POST"]
    ends, sessions = (
        [c.at for c in posts if c.path.endswith(end)] for end in ("/completejob", "/session")
    )
    print(json.dumps([round(at - end, 1) for end, at in zip(ends, sessions[1:], strict=False)]))
