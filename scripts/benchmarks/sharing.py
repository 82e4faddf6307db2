"""What sharing a machine saves. The first two are in simulated time, with a 3-minute boot."""

import io
import json
from collections.abc import Iterator

from benchmarks.common import IMAGE, Figure, run_in_the_test_rig
from provisioner.app.prepare import Process
from provisioner.app.serving import Serving
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields
from provisioner.sandbox import Boot, FakeClock, JobSpec, Sandbox


def _lives(jobs: int, **keys: object) -> list[float]:
    """Serves so many jobs of three minutes, and returns each machine's minutes as EC2 saw them."""
    with Sandbox(FakeClock()) as sandbox:
        sandbox.ec2.add_image(IMAGE)
        sandbox.machines.default = Boot(online_after_s=180)
        specs = [JobSpec(name=str(n), runs_on=["gpu"], takes_s=180) for n in range(jobs)]
        run_id = sandbox.github.queue.submit(*specs)
        listed = json.dumps([{"runs-on": "gpu", "aws-ami": IMAGE, **keys}])
        given = {"runs-on-list": listed, "workflows": "CI", "store": sandbox.s3.add_bucket()}
        environ = sandbox.environ | {"GITHUB_RUN_ID": ""}
        process = Process(environ=environ, log=Log(io.StringIO()), clock=sandbox.clock)
        Serving(Fields("Input", {**given, **sandbox.secrets}), process).run()
        assert sandbox.github.runs[run_id].conclusion == "success"
        return [((each.ended_at or 0) - each.launched_at) / 60 for each in sandbox.ec2.instances]


def sharing() -> Iterator[Figure]:
    one = {"gpu": "H100", "aws_type": "p5.4xlarge", "max_machines": 1}
    without, shared = (sum(_lives(10, **one, share=share)) for share in (False, True))
    yield Figure(
        "ten jobs on one machine, machine-minutes", shared, 36, 33, f"{without:.1f} without share"
    )
    eight = {"gpu": "A100", "aws_type": "p4d.24xlarge"}
    without, shared = (len(_lives(8, **eight, share=share)) for share in (False, True))
    yield Figure("eight jobs of one GPU, machines", shared, 1, 1, f"{without} without share")
    gaps = json.loads(run_in_the_test_rig("timed_sharing"))
    yield Figure(
        "from a job's end to the next runner listening, worst seconds",
        max(gaps),
        10,
        detail=f"of {gaps}",
    )
