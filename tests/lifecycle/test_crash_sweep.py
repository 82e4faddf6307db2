"""SIGKILL at every outside call of a start and of a stop, which also meets a second fault.

The clean-up that follows has two faults of its own. If it leaves anything, one more must not.
"""

import itertools
import json
import random
import threading

import pytest

from provisioner.sandbox.ec2 import region_of
from provisioner.sandbox.github_state import Run
from tests.rig import grounds
from tests.rig.bystanders import add_bystanders
from tests.rig.faults import Trickle, clear_faults, draw_fault
from tests.rig.steps import AMI, WEST, WEST_AMI, BriskClock, entry, shared

pytestmark = [pytest.mark.slow, pytest.mark.moto]

# The first region is sold out, so the sweep passes through a refusal and a second region.
ON_EC2 = entry(count=2, aws_type="g5.2xlarge", fallback=[WEST])
SHARED = shared(count=2)
MACHULAV = {
    "ec2-instance-type": "g5.2xlarge",
    "availability-zones-config": json.dumps(
        [{"imageId": AMI}, {"imageId": WEST_AMI, "region": "us-west-2"}]
    ),
}
CALLS = {
    "ec2": {
        "start": "DescribeImages RunInstances DescribeInstances",
        "stop": "DescribeInstances TerminateInstances",
    },
    "gce": {"start": "insert wait list", "stop": "list delete wait"},
    "kubernetes": {"start": "reserve list allocation relabel hand_over", "stop": "list end"},
    "ssh": {"start": "reserve allocation hand_over list", "stop": "list end"},
}
# These reads change nothing. The first three are repeated for as long as a real process takes.
MOST_KILLS = {"allocation": 2, "get_runner": 2, "list": 2, "runs": 1, "jobs": 1}
# A kill just after any other call leaves the same things behind as a kill just before it.
WRITES = {
    *("mint", "registration_token", "program_register", "delete_runner"),
    *("RunInstances", "TerminateInstances", "PutObject"),
    *("insert", "wait", "delete", "reserve", "relabel", "hand_over", "end"),
}
# Just after one call is just before the next, so each back end gets both clean-ups.
HISTORIES = (*grounds.NAMES, "machulav", "shared")
CASES = [
    *((name, "before", "stop") for name in HISTORIES),
    *((name, "after", "reap") for name in grounds.NAMES),
    ("ec2", "after", "stop"),
    ("machulav", "after", "stop"),
    ("shared", "after", "reap"),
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
    request, steps, sandbox, monkeypatch, name, victim, when, clean_up
):
    ground = grounds.ground("ec2" if name in ("machulav", "shared") else name, request)
    steps.inputs["store"] = sandbox.s3.add_bucket()
    add_bystanders(steps, sandbox)
    steps.started(ground.entry | {"max-lifetime": "30d"}, env={"GITHUB_RUN_ID": "7"})
    bystanders, machines, run_ids = ground.holdings(), ground.machines(), itertools.count(1000)
    listed = {"ec2": [ON_EC2], "machulav": [], "shared": [SHARED]}.get(name, [ground.entry])
    clouds = {
        "machulav": ["ec2"],
        "shared": ["ec2"],
        "slurm": [],
        "host": [],
        "kubernetes": [],
    }.get(name, [name])
    draw, trickling = random.Random(f"{name} {victim} {when} {clean_up}"), Trickle(monkeypatch)

    def clean(run_id, faults):
        for fault in faults:
            fault.inject(sandbox, trickling)
        env = {"GITHUB_RUN_ID": str(run_id)}
        where = [] if clouds == ["ec2"] else [without_label(ground.entry)]
        if clean_up == "reap":
            sandbox.github.runs[run_id] = Run(status="completed")
            result = steps.reap(*where, aws_region="all")
        elif name == "machulav":  # The stop job is re-run alone, and has only a label.
            result = steps.stop(label=f"gpu-{run_id}-2", env=env | {"GITHUB_RUN_ATTEMPT": "2"})
        else:  # The label is empty, as after a start with no output.
            result = steps.stop(*where, label="", env=env)
        clear_faults(sandbox)
        return result

    def play(operation, nth):
        run_id = next(run_ids)
        env = {"GITHUB_RUN_ID": str(run_id)}
        inputs = MACHULAV | {"label": f"gpu-{run_id}-1"} if name == "machulav" else {}
        sandbox.ec2.sell_out("g5.2xlarge", region="us-east-1")
        if victim == "stop":
            steps.started(*[entry(), entry(**WEST)] if name == "ec2" else listed, env=env, **inputs)
        # Through ssh or kubectl, a call has taken effect when its reply is on the way.
        is_reply = when == "after" and ground.has_a_reply_of_its_own(operation)
        passing = draw_fault(draw, victim, clouds, passing=True)
        if operation != "none":
            passing.inject(sandbox, trickling)
        process = steps.fork(victim, *listed, env=env, **inputs)
        target = f"{operation}:done" if is_reply else operation
        killer = Killer(
            process, (ground.service, sandbox.github, sandbox.s3), target, nth, when == "after"
        ).run()
        clear_faults(sandbox)

        faults = [draw_fault(draw, clean_up, clouds) for _ in range(2)]
        result = clean(run_id, faults)
        story = (operation, nth, passing, faults, result.log)
        if clean_up == "stop" and result.status == 0:
            assert ground.machines() - machines <= result.warnings.count("Spared "), story
        if ground.holdings() != bystanders:
            result = clean(run_id, [])
            assert result.status == 0, (*story, result.log)
        assert ground.holdings() == bystanders, (*story, result.log)
        return killer

    # The runner's own calls, from the machine, are not the victim's.
    made = [op for op in play("none", 1).seen if op not in ("archive", "unknown") and ":" not in op]
    passed_over = set(made) - WRITES if when == "after" else set()
    killed_at = {
        operation
        for operation in sorted(set(made) - passed_over)
        for nth in range(1, min(made.count(operation), MOST_KILLS.get(operation, 99)) + 1)
        if play(operation, nth).fired
    }
    registering = "registration_token program_register" if name == "machulav" else "mint"
    expected = {
        "start": f"downloads release {registering} get_runner",
        "stop": "jobs runs list_runners delete_runner",
    }[victim].split() + CALLS.get(clouds[0] if clouds else name, CALLS["ssh"])[victim].split()
    # With several runners, whether start reads them by list depends on the order of its threads.
    assert set(expected) <= killed_at | passed_over >= set(made) - {"list_runners"}
    if name == "shared":
        assert "PutObject" in killed_at
    elif clouds == ["ec2"] and victim == "start":
        regions = {region_of(call) for call in sandbox.ec2.calls("RunInstances")}
        assert regions == {"us-east-1", "us-west-2"}


def without_label(listed):
    return {key: value for key, value in listed.items() if key != "runs-on"}
