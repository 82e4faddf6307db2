"""SIGKILL at every outside call of a start and of a stop, then one clean-up."""

import itertools
import threading

import pytest

from provisioner.sandbox.ec2 import error, region_of
from provisioner.sandbox.github_state import Run
from tests.rig.bystanders import add_bystanders
from tests.rig.steps import WEST, entry, leftovers

# Sold out at home, so the sweep passes through a refusal and a second region.
LISTED = entry(count=2, aws_type="g5.2xlarge", fallback=[WEST])
CALLS = {
    "start": {
        "downloads",
        "DescribeImages",
        "mint",
        "RunInstances",
        "get_runner",
        "DescribeInstances",
    },
    "stop": {"DescribeInstances", "jobs", "list_runners", "TerminateInstances", "delete_runner"},
}


class Killer:
    """Kills the process at the nth call of one operation. From then on no call has any effect.

    Counting by operation keeps the sweep whole, whatever order the threads take.
    """

    def __init__(self, sandbox, operation, nth, after_effect):
        self.process, self.fired, self.seen = None, False, set()
        self._operation, self._left, self._after_effect = operation, nth, after_effect
        self._lock = threading.Lock()
        self._services = (sandbox.ec2, sandbox.github)

    def __enter__(self):
        for service in self._services:
            service.fault("*", self._intercept, times=None)
        return self

    def __exit__(self, *details):
        with self._lock:
            for service in self._services:
                service.faults.pop()

    def _intercept(self, call, proceed):
        with self._lock:
            if self.fired:
                return None
            self.seen.add(call.operation)
            self._left -= call.operation == self._operation
            if self._left:
                return self._answer(call, proceed)
            if self._after_effect:
                self._answer(call, proceed)
            self.fired = True
            self.process.kill()
            return None

    def _answer(self, call, proceed):
        sold_out = call.operation == "RunInstances" and region_of(call) == "us-east-1"
        return error("InsufficientInstanceCapacity", status=500) if sold_out else proceed()


@pytest.mark.parametrize("clean_up", ["stop", "reap"])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("victim", ["start", "stop"])
def test_nothing_of_ours_remains_and_nothing_foreign_is_touched(
    steps, sandbox, victim, when, clean_up
):
    bystanders = add_bystanders(steps, sandbox)
    run_ids, killed_at, seen = itertools.count(1000), set(), set()
    for operation in sorted(CALLS[victim]):
        for nth in itertools.count(1):
            run_id = next(run_ids)
            env = {"GITHUB_RUN_ID": str(run_id)}
            if victim == "stop":
                steps.started(entry(), entry(**WEST), env=env)
            with Killer(sandbox, operation, nth, when == "after") as killer:
                killer.process = steps.spawn(victim, LISTED, env=env)
                status = steps.finish(killer.process).status
            assert status == (-9 if killer.fired else 0)

            if clean_up == "stop":
                result = steps.stop(label="", env=env)  # as after a start with no output
            else:
                sandbox.github.runs[run_id] = Run(status="completed")
                result = steps.reap(aws_region="all")
            assert (result.status, leftovers(sandbox)) == (0, bystanders), (
                operation,
                nth,
                result.log,
            )
            seen |= killer.seen
            if not killer.fired:
                break
            killed_at.add(operation)
    assert killed_at == seen == CALLS[victim]
