"""A real process, cancelled or killed at the worst moments."""

import signal
import threading
from concurrent.futures import Future

import pytest

from provisioner.runtime.clock import SystemClock
from provisioner.runtime.signals import Interrupt
from provisioner.sandbox import Boot, FakeClock
from tests.rig.steps import Hang, entry, leftovers

pytestmark = pytest.mark.moto


@pytest.fixture
def clock():
    return SystemClock()


@pytest.fixture
def hang_at(sandbox):
    sandbox.machines.default = Boot(online_after_s=None)
    hangs = []

    def install(operation, *, after_effect=False, times=1):
        hangs.append(Hang(after_effect=after_effect))
        service = sandbox.ec2 if operation[0].isupper() else sandbox.github
        service.fault(operation, hangs[-1], times=times)
        return hangs[-1]

    yield install
    for hang in hangs:
        hang.release.set()


@pytest.mark.parametrize(
    ("number", "operation"),
    [
        (signal.SIGINT, "list_runners"),
        (signal.SIGTERM, "list_runners"),
        (signal.SIGINT, "mint"),
        (signal.SIGTERM, "RunInstances"),
    ],
)
@pytest.mark.slow
def test_a_signal_during_a_hung_call_removes_everything(steps, sandbox, hang_at, number, operation):
    hang = hang_at(operation, after_effect=True)
    process = steps.spawn("start", entry(count=3))
    assert hang.reached.wait(30)
    process.send_signal(number)
    process.send_signal(number)
    result = steps.finish(process)
    assert result.status == 1
    assert leftovers(sandbox) == []
    assert f"interrupted by {number.name}" in result.error
    assert result.outputs == {"label": "gpu"}


@pytest.mark.slow
def test_a_launch_that_lands_during_the_rollback_is_ended(steps, sandbox, hang_at):
    launch = hang_at("RunInstances")

    def land_after_the_first_search(call, proceed):
        answer = proceed()
        launch.release.set()
        return answer

    sandbox.ec2.fault("DescribeInstances", land_after_the_first_search)
    process = steps.spawn("start", entry())
    assert launch.reached.wait(30)
    process.send_signal(signal.SIGINT)
    steps.finish(process)
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []


@pytest.mark.slow
def test_with_github_hung_the_machine_is_ended_and_the_rest_left_to_stop(steps, sandbox, hang_at):
    poll = hang_at("get_runner")
    hang_at("delete_runner", times=None)
    process = steps.spawn("start", entry())
    assert poll.reached.wait(30)
    process.send_signal(signal.SIGINT)
    result = steps.finish(process)
    assert sandbox.ec2.running == []
    assert "for stop to remove" in result.error
    # It left during the first try: a call times out only after the grace is over.
    assert len(sandbox.github.calls("delete_runner")) == 1


def test_work_that_outlasts_the_grace_is_not_waited_for():
    interrupt = Interrupt()
    threading.Timer(0.01, interrupt.fire, ["SIGINT"]).start()
    assert interrupt.wait(Future(), grace_s=0.01) is False


@pytest.mark.parametrize("operation", ["RunInstances", "get_runner", "mint"])
@pytest.mark.slow
def test_stop_cleans_up_after_a_start_that_was_killed(steps, sandbox, hang_at, operation):
    hang = hang_at(operation, after_effect=True)
    process = steps.spawn("start", entry())
    assert hang.reached.wait(30)
    process.kill()
    steps.finish(process)
    assert leftovers(sandbox)
    sandbox.clock = FakeClock()
    assert steps.stop().status == 0
    assert leftovers(sandbox) == []


def test_a_cancelled_stop_still_ends_the_machine(steps, sandbox):
    steps.started(entry())
    listing = Hang()
    sandbox.ec2.fault("DescribeInstances", listing)
    process = steps.spawn("stop", entry())
    assert listing.reached.wait(30)
    process.send_signal(signal.SIGINT)
    listing.release.set()
    assert steps.finish(process).status == 0
    assert leftovers(sandbox) == []
