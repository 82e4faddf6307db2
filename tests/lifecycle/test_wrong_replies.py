"""A reply counts only if it has the expected shape and arrives whole in time."""

import pytest

from provisioner.errors import NoAnswer
from provisioner.github.transport import RetryPolicy, Transport
from provisioner.sandbox import Boot, ec2, gce
from provisioner.sandbox.github_state import Group, Run
from provisioner.sandbox.service import Answer, reply, trickle
from tests.rig.faults import WRONG_SHAPES, Trickle
from tests.rig.steps import WEST, entry, google, leftovers

pytestmark = pytest.mark.moto


def spoil_each_request_once(sandbox, effect):
    """Spoils the first call of every operation, and returns the set of those that were spoiled."""
    spoiled = set()

    def is_first(call):
        return call.operation not in spoiled and not spoiled.add(call.operation)

    for service in (sandbox.ec2, sandbox.gce, sandbox.github):
        service.faults.clear()
        service.fault("*", effect, times=None, when=is_first)
    return spoiled


@pytest.fixture(params=[*WRONG_SHAPES, "a trickle"])
def effect(request, monkeypatch):
    return WRONG_SHAPES.get(request.param) or Trickle(monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("cloud", ["ec2", "gce"])
def test_one_wrong_reply_to_each_call_changes_no_result(
    steps, sandbox, default_image, tmp_path, effect, cloud
):
    sandbox.ec2.account.prices["g5.xlarge"] = 1.0
    sandbox.github.groups[2] = Group(allows_public=False, repositories=["acme/kernels"])
    sandbox.github.private = True
    sandbox.machines.default = Boot(online_after_s=5, console="booted\n")
    steps.inputs |= {"organization": "acme", "runner-group-id": "2"}
    subnet = sandbox.ec2.subnet("us-east-1a")
    on_ec2 = {"runs-on": "gpu", "gpu": "A10G", "aws-type": "g5.xlarge", "aws-spot": False}
    on_ec2 |= {"aws-subnet": subnet, "max-hourly-price": 2}
    listed = on_ec2 if cloud == "ec2" else google(gcp_disk=100, one_job=False)
    spoiled = []

    def step(mode, **inputs):
        spoiled.append(spoil_each_request_once(sandbox, effect))
        result = steps.run(mode, [listed], **inputs)
        assert result.status == 0, result.log
        return result

    step("doctor")
    assert step("start").warnings == ""
    assert len(leftovers(sandbox)) == 2
    step("stop", evidence_dir=str(tmp_path), aws_region="all")
    assert leftovers(sandbox) == []
    assert [path.read_text() for path in tmp_path.glob("*.log")] == ["booted\n"]
    steps.started(listed)
    sandbox.github.runs[123] = Run(status="completed")
    step("reap")
    assert leftovers(sandbox) == []
    ending = {"ec2": {"RunInstances", "TerminateInstances"}, "gce": {"insert", "wait", "delete"}}
    assert set().union(*spoiled) >= ending[cloud] | {"list_runners", "delete_runner", "run"}


@pytest.mark.parametrize("shape", ["a page", "a missing page", "a message"])
@pytest.mark.parametrize("operation", ["DescribeInstances", "TerminateInstances", "list", "delete"])
def test_stop_fails_if_the_provider_never_gives_a_true_reply(steps, sandbox, operation, shape):
    listed, service = (entry(), sandbox.ec2) if operation[0].isupper() else (google(), sandbox.gce)
    steps.started(listed)
    service.fault(operation, WRONG_SHAPES[shape], times=None)
    result = steps.stop(listed)
    assert result.status == 1
    assert "no usable answer" in result.error
    assert "To end it, run:" in result.error


def test_a_termination_counts_only_if_the_reply_names_the_instance(steps, sandbox):
    steps.started(entry())
    empty = b"<TerminateInstancesResponse><instancesSet/></TerminateInstancesResponse>"
    sandbox.ec2.fault("TerminateInstances", reply(Answer(200, empty)))
    assert steps.stop(entry()).status == 0
    assert leftovers(sandbox) == []


def test_a_wrong_list_of_runners_does_not_prevent_the_wider_search(steps, sandbox):
    steps.started(entry(**WEST))
    sandbox.github.fault("list_runners", WRONG_SHAPES["a message"], times=None)
    assert steps.stop(label="gpu").status == 0
    assert sandbox.ec2.running == []


@pytest.mark.parametrize("cloud", ["ec2", "gce"])
@pytest.mark.parametrize("step", ["listing", "ending"])
def test_stop_outlasts_minutes_of_throttling(steps, sandbox, clock, cloud, step):
    listed = entry() if cloud == "ec2" else google()
    steps.started(listed)
    operation, throttle = {
        ("ec2", "listing"): ("DescribeInstances", ec2.refuse("RequestLimitExceeded", status=503)),
        ("ec2", "ending"): ("TerminateInstances", ec2.refuse("RequestLimitExceeded", status=503)),
        ("gce", "listing"): ("list", gce.refuse(403, "rateLimitExceeded")),
        ("gce", "ending"): ("delete", gce.refuse(403, "rateLimitExceeded")),
    }[cloud, step]
    until = clock.now() + 240
    getattr(sandbox, cloud).fault(operation, throttle, times=None, when=lambda c: c.at < until)
    assert steps.stop(listed).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.slow
def test_the_time_limit_is_for_the_whole_reply_and_not_for_each_read(sandbox, clock):
    sandbox.github.fault("*", trickle)
    transport = Transport(sandbox.github.url, clock, log=None)
    # Each byte comes within this time, so only a limit on the whole call can end it.
    once = RetryPolicy(attempts=1, timeout_s=1.5, longest_hold_s=0)
    with pytest.raises(NoAnswer, match="did not finish its answer"):
        transport.request("GET", "/repos/acme/kernels", token=sandbox.github.token, retries=once)
