"""Denials that are harmless: an id that EC2 does not know, and a region that nobody named."""

import pytest

from provisioner.sandbox import Boot, ec2, github
from provisioner.sandbox.ec2 import DENIED_REGION
from provisioner.sandbox.github_state import Job, Run
from tests.rig.steps import WEST, entry, in_region, leftovers

pytestmark = pytest.mark.moto

UNAUTHORIZED = ec2.refuse("UnauthorizedOperation", status=403)


@pytest.mark.parametrize("enforces_policy", [True, False])
def test_a_new_id_is_retried_until_ec2_knows_it(steps, sandbox, enforces_policy):
    sandbox.ec2.enforces_policy = enforces_policy
    sandbox.machines.default = Boot(online_after_s=None, unlisted_for_s=8)
    sandbox.github.fault("get_runner", github.refuse(401, "Bad credentials"), times=2)
    assert "Nothing was left running" in steps.start(entry()).error
    code = b"UnauthorizedOperation" if enforces_policy else b"InvalidInstanceID.NotFound"
    assert code in sandbox.ec2.calls("TerminateInstances")[0].answer.body
    assert leftovers(sandbox) == []


def test_a_new_id_that_stays_unknown_is_not_taken_for_gone(steps, sandbox):
    sandbox.machines.default = Boot(online_after_s=None, unlisted_for_s=200)
    sandbox.github.fault("get_runner", github.refuse(401, "Bad credentials"), times=2)
    error = steps.start(entry()).error
    assert f"--instance-ids {sandbox.ec2.running[0].id}" in error


@pytest.fixture
def forgotten(steps, sandbox, clock):
    """Of two machines, EC2 forgets the first between stop's listing and its termination."""
    steps.started(entry(count=2))

    def forget(call, proceed):
        sandbox.ec2.instances[0].end("Client.InstanceInitiatedShutdown")
        clock.sleep(3700)
        return proceed()

    sandbox.ec2.fault("TerminateInstances", forget)


@pytest.mark.usefixtures("forgotten")
def test_an_id_that_is_long_gone_counts_as_ended(steps, sandbox):
    assert steps.stop(entry()).status == 0
    assert sandbox.ec2.calls("TerminateInstances")[0].answer.status == 403
    assert leftovers(sandbox) == []


@pytest.mark.usefixtures("forgotten")
def test_a_denial_stands_if_no_listing_can_explain_it(steps, sandbox):
    by_id = lambda call: "instance-id" in call.parameters.values()  # noqa: E731
    sandbox.ec2.fault("DescribeInstances", UNAUTHORIZED, times=None, when=by_id)
    assert f"{sandbox.ec2.instances[0].id} (" in steps.stop(entry()).error


@pytest.mark.parametrize("age_s", [0, 600])
def test_a_real_denial_is_a_failure(steps, sandbox, clock, age_s):
    steps.started(entry())
    clock.sleep(age_s)
    sandbox.ec2.fault("TerminateInstances", UNAUTHORIZED, times=None)
    result = steps.stop(entry())
    assert result.status == 1
    assert "Allow ec2:TerminateInstances" in result.error


@pytest.mark.parametrize("mode", ["reap", "stop", "doctor"])
def test_all_regions_leave_out_a_denied_one_unless_it_is_named(steps, mode):
    result = steps.run(mode, [], aws_region="all")
    assert result.status == 0, result.log
    assert DENIED_REGION in result.log
    assert steps.run(mode, [], aws_region=f"all, {DENIED_REGION}").status == 1
    assert steps.run(mode, [{"aws-region": DENIED_REGION}], aws_region="all").status == 1


@pytest.mark.parametrize("mode", ["reap", "stop"])
def test_the_default_region_was_named_by_nobody(steps, sandbox, mode):
    steps.started(entry() | WEST)
    sandbox.github.runs[123] = Run(status="completed")
    sandbox.ec2.fault("DescribeInstances", UNAUTHORIZED, times=None, when=in_region("us-east-1"))
    assert steps.run(mode, [], aws_region="all").status == 0
    assert leftovers(sandbox) == []
    assert steps.run(mode, [], aws_region="all", env={"AWS_REGION": "us-east-1"}).status == 1


@pytest.mark.parametrize("mode", ["reap", "stop"])
def test_credentials_that_are_denied_everywhere_or_expire_still_fail(steps, sandbox, mode):
    expired = ec2.refuse("RequestExpired")
    sandbox.ec2.fault("DescribeInstances", expired, times=None, when=in_region("us-west-2"))
    assert "RequestExpired" in steps.run(mode, [], aws_region="all").error
    sandbox.ec2.faults.clear()
    sandbox.ec2.fault("DescribeInstances", UNAUTHORIZED, times=None)
    assert "Allow ec2:DescribeInstances" in steps.run(mode, [], aws_region="all").error


def test_a_denied_region_does_not_keep_reap_from_rescuing(steps, sandbox, clock):
    sandbox.github.runs[123] = Run(status="queued")
    job = Job(run_id=123, labels=["gpu-123-1-0a1b"], created_at=clock.now() - 700)
    sandbox.github.jobs.append(job)
    assert steps.reap(aws_region="all", rescue="true").status == 0
    assert sandbox.github.runs[123].attempt == 2
