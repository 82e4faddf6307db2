"""SIGKILL at every outside call of a start and of a stop, then one clean-up."""

import itertools
import threading

import pytest

from provisioner.sandbox.ec2 import region_of
from provisioner.sandbox.github_state import Run
from tests.rig import grounds
from tests.rig.bystanders import add_bystanders
from tests.rig.steps import WEST, BriskClock, entry

pytestmark = pytest.mark.slow

# The first region is sold out, so the sweep passes through a refusal and a second region.
ON_EC2 = entry(count=2, aws_type="g5.2xlarge", fallback=[WEST])
OVER_SSH = {"start": "reserve allocation hand_over list", "stop": "list end"}
CALLS = {
    "github": {"start": "downloads mint get_runner", "stop": "jobs list_runners delete_runner"},
    "ec2": {
        "start": "DescribeImages RunInstances DescribeInstances",
        "stop": "DescribeInstances TerminateInstances",
    },
    "gce": {"start": "insert wait list", "stop": "list delete wait"},
    "slurm": OVER_SSH,
    "host": OVER_SSH,
}
# These are repeated for as long as a real process takes, and change nothing.
POLLS = ("allocation", "get_runner", "list")
# Just after one call is just before the next, so the slower back ends still get both clean-ups.
CASES = [
    *itertools.product(["ec2"], ["before", "after"], ["stop", "reap"]),
    *((name, "before", "stop") for name in grounds.NAMES[1:]),
    *((name, "after", "reap") for name in grounds.NAMES[1:]),
]


@pytest.fixture
def clock():
    return BriskClock()


class Killer:
    """Kills the process at the nth call of one operation. From then on no call has any effect.

    Counting by operation keeps the sweep whole, whatever order the threads take.
    """

    def __init__(self, process, services, operation, nth, after_effect):
        self.fired, self.seen = False, []
        self._operation, self._left, self._after_effect = operation, nth, after_effect
        self._process, self._services, self._lock = process, services, threading.Lock()

    def run(self):
        for service in self._services:
            service.fault("*", self._intercept, times=None)
        self._process.start()
        self._process.join(120)
        with self._lock:
            for service in self._services:
                service.faults.pop()
        assert self._process.exitcode == (-9 if self.fired else 0)
        return self

    def _intercept(self, call, proceed):
        with self._lock:
            if self.fired:
                return None
            self.seen.append(call.operation)
            self._left -= call.operation == self._operation
            if self._left:
                return proceed()
            if self._after_effect:
                proceed()
            self.fired = True
            self._process.kill()
            return None


@pytest.mark.parametrize("victim", ["start", "stop"])
@pytest.mark.parametrize(("name", "when", "clean_up"), CASES)
def test_nothing_of_ours_remains_and_nothing_foreign_is_touched(
    request, steps, sandbox, name, victim, when, clean_up
):
    ground = grounds.ground(name, request)
    add_bystanders(steps, sandbox)
    steps.started(ground.entry | {"max-lifetime": "30d"}, env={"GITHUB_RUN_ID": "7"})
    bystanders, run_ids = ground.holdings(), itertools.count(1000)
    listed = ON_EC2 if name == "ec2" else ground.entry
    sandbox.ec2.sell_out("g5.2xlarge", region="us-east-1")

    def play(operation, nth):
        run_id = next(run_ids)
        env = {"GITHUB_RUN_ID": str(run_id)}
        if victim == "stop":
            steps.started(*[entry(), entry(**WEST)] if name == "ec2" else [listed], env=env)
        # Over SSH, a call has taken effect when its reply is on the way.
        target = (
            f"{operation}:done" if when == "after" and ground.is_over_ssh(operation) else operation
        )
        process, services = steps.fork(victim, listed, env=env), (ground.service, sandbox.github)
        killer = Killer(process, services, target, nth, when == "after").run()

        where = [] if name == "ec2" else [{k: v for k, v in listed.items() if k != "runs-on"}]
        if clean_up == "stop":
            # The label is empty, as after a start with no output.
            result = steps.stop(*where, label="", env=env)
        else:
            sandbox.github.runs[run_id] = Run(status="completed")
            result = steps.reap(*where, aws_region="all")
        assert result.status == 0, (operation, nth, result.log)
        assert ground.holdings() == bystanders, (operation, nth, result.log)
        return killer

    # The runner's own calls, from the machine, are not the victim's.
    made = [op for op in play("none", 1).seen if op not in ("archive", "unknown") and ":" not in op]
    killed_at = {
        operation
        for operation in sorted(set(made))
        for nth in range(1, min(made.count(operation), 2 if operation in POLLS else 99) + 1)
        if play(operation, nth).fired
    }
    expected = set(f"{CALLS['github'][victim]} {CALLS[name][victim]}".split())
    assert (
        killed_at - {"list_runners"} == set(made) - {"list_runners"} == expected - {"list_runners"}
    )
    assert victim == "start" or "list_runners" in killed_at
    if name == "ec2" and victim == "start":
        assert {region_of(c) for c in sandbox.ec2.calls("RunInstances")} == {
            "us-east-1",
            "us-west-2",
        }
