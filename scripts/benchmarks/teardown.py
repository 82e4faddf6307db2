"""Cancelling a start, and reaping at scale."""

import json
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta, timezone

from benchmarks.common import ACTION, IMAGE, Figure, speed_up_listings, step_environ
from provisioner.backends.ec2.tags import PREFIX
from provisioner.model.lease import Lease, Run
from provisioner.sandbox import Boot, Sandbox, ec2, github_state
from provisioner.sandbox.service import Answer, Call

MACHINES, RUNS, RUNNERS = 2000, 100, 5000
# On a fake clock, since GitHub's limits spread 2,000 removals over a quarter of an hour. The
# clock is defined here because importing the sandbox's would load moto into what is measured.
REAP = """
import os, sys, time
from provisioner.app.action import run_action
from provisioner.errors import ProvisionerError
from provisioner.runtime.log import Log
from provisioner.app.prepare import Process

class Clock:
    skipped = 0.0
    def now(self): return time.time() + self.skipped
    def sleep(self, seconds): self.skipped += seconds

try:
    run_action(Process(environ=os.environ, log=Log(sys.stderr), clock=Clock()))
except ProvisionerError as error:
    print(error)
print(open("/proc/self/status").read())
"""


def populate(sandbox: Sandbox) -> list[str]:
    """Adds machines of completed runs, each with its runner, among runners that are not ours."""
    moto, scope, ids = sandbox.ec2.moto(), f"repos/{sandbox.repository}", []
    speed_up_listings(sandbox)
    for number in range(MACHINES):
        run = Run(str(1 + number % RUNS))
        sandbox.github.runs[int(run.id)] = github_state.Run(status="completed")
        lease = Lease(
            repository=sandbox.repository,
            run=run,
            label="gpu",
            runner=run.new_runner_name(),
            expires=datetime.now(timezone.utc) + timedelta(days=30),
        )
        made = moto.run_instances(
            IMAGE,
            1,
            None,
            [],
            instance_type="g5.xlarge",
            is_instance_type_default=True,  # This skips a slow look-up in moto.
            region_name=moto.region_name,
            tags={"instance": {PREFIX + key: value for key, value in lease.fields().items()}},
        )
        ids.append(made.instances[0].id)
        sandbox.github.add_runner(lease.runner, scope, ["gpu"], online=True)
    for number in range(RUNNERS - MACHINES):
        sandbox.github.add_runner(f"other-{number}", scope, ["cpu"])
    return ids


def reap_at_scale() -> Iterator[Figure]:
    with Sandbox() as sandbox:
        sandbox.ec2.add_image(IMAGE)
        ids = populate(sandbox)
        bad = ids[len(ids) // 3]
        sandbox.ec2.fault(
            "TerminateInstances",
            ec2.refuse("OperationNotPermitted"),
            times=None,
            when=lambda call: bad in call.parameters.values(),
        )
        environ = step_environ(sandbox, mode="reap", **{"aws-region": "us-east-1"})
        result = subprocess.run(
            [sys.executable, "-c", REAP], env=environ, capture_output=True, text=True, check=True
        )
        github, listings = sandbox.github, sandbox.ec2.calls("DescribeInstances")
        left = sum(i.state != "terminated" for i in sandbox.ec2.moto().all_instances())
        peak = re.findall(r"VmHWM:\s+(\d+) kB", result.stdout)[0]
        yield Figure("reap: machines left, of which one cannot be ended", left, 1, 1)
        others = RUNNERS - MACHINES
        yield Figure("reap: runners left", len(github.runners), others, others)
        # The sandbox fails a read now and then, as GitHub does, and that one is asked again.
        answered = sum(not call.faulted for call in github.calls("run"))
        yield Figure("reap: look-ups of runs that GitHub answered", answered, RUNS)
        yield Figure("reap: pages of runners", len(github.calls("list_runners")), RUNNERS / 100)
        yield Figure("reap: pages of machines", len(listings), MACHINES / 1000)
        yield Figure("reap: terminations", len(sandbox.ec2.calls("TerminateInstances")), 30)
        yield Figure("reap: peak memory, MB", round(int(peak) * 1024 / 1e6), 200)


def cancel() -> Iterator[Figure]:
    yield from _cancel(github_hangs=False)
    yield from _cancel(github_hangs=True)


def _cancel(github_hangs: bool) -> Iterator[Figure]:
    polled, done = threading.Event(), threading.Event()

    def note(call: Call, proceed: Callable[[], Answer]) -> Answer:
        polled.set()
        return proceed()

    def hang(call: Call, proceed: Callable[[], Answer]) -> None:
        done.wait()

    with Sandbox() as sandbox:
        sandbox.ec2.add_image(IMAGE)
        sandbox.machines.default = Boot(online_after_s=None)
        sandbox.github.fault("list_runners", note)
        if github_hangs:
            sandbox.github.fault("delete_runner", hang, times=None)
        listed = json.dumps({"aws-type": "g5.xlarge", "aws-ami": IMAGE, "count": 8})
        environ = step_environ(sandbox, mode="start", **{"runs-on-list": listed})
        with subprocess.Popen(ACTION, env=environ, stdout=subprocess.DEVNULL) as process:
            polled.wait(60)
            began = time.monotonic()
            process.send_signal(signal.SIGINT)
        took = round(time.monotonic() - began, 1)
        done.set()
        name = "cancel, GitHub hung" if github_hangs else "cancel"
        ended = len(sandbox.ec2.instances) - len(sandbox.ec2.running)
        yield Figure(f"{name}: machines ended", ended, 8, 8)
        yield Figure(f"{name}: seconds from SIGINT to exit", took, 7)
