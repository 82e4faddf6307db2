"""Scarce GPUs: waiting, asking no more than is needed, and failing usefully."""

import itertools
import re

import pytest

from provisioner.sandbox import ec2
from tests.rig.steps import WEST, entry, leftovers, runner_of, tried

pytestmark = pytest.mark.moto

SHORTAGE = ec2.refuse("InsufficientInstanceCapacity", "None here. " * 30, 500)


def sold_out_for(sandbox, seconds, machine_type="g5.xlarge"):
    until = sandbox.clock.now() + seconds

    def still(call):
        return call.parameters["InstanceType"] == machine_type and call.at < until

    sandbox.ec2.fault("RunInstances", SHORTAGE, times=None, when=still)


def test_the_wait_walks_again_with_growing_pauses_and_one_line_a_round(steps, sandbox):
    sold_out_for(sandbox, 900)
    never = ec2.refuse("Unsupported")
    sandbox.ec2.fault(
        "RunInstances", never, times=None, when=lambda c: b"InstanceType=g6" in c.body
    )
    result = steps.started(entry(aws_type="g6.xlarge, g5.xlarge"), capacity_wait="20m")
    calls = sandbox.ec2.calls("RunInstances")
    assert [name for name, _ in tried(sandbox)].count("g6.xlarge") == 1
    pauses = [b.at - a.at for a, b in itertools.pairwise(calls[1:])]
    assert pauses[0] <= 15 < 45 <= min(pauses[3:]) < max(pauses[3:]) <= 91
    assert len(re.findall("^Round", result.log, re.M)) == len(pauses)
    assert result.log.count("was refused") == 2

    # The first registration is long stale.
    [runner] = sandbox.github.runners.values()
    assert runner.online
    assert calls[-1].at - sandbox.github.calls("mint")[-1].at < 300


def test_the_last_round_is_at_the_deadline(steps, sandbox, clock):
    began = clock.now()
    sandbox.ec2.sell_out()
    result = steps.start(entry(capacity_wait="10m"))
    assert sandbox.ec2.calls("RunInstances")[-1].at - began == pytest.approx(600, abs=2)
    assert "within 10m" in result.error
    assert result.status == 1
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("code", "message"),
    [("UnauthorizedOperation", ""), ("VcpuLimitExceeded", "your current vCPU limit of 0 allows")],
)
def test_nothing_is_waited_for_that_can_never_work(steps, sandbox, code, message):
    sandbox.ec2.fault("RunInstances", ec2.refuse(code, message), times=None)
    result = steps.start(entry(capacity_wait="1h"))
    assert result.status == 1
    assert len(tried(sandbox)) == 1
    assert "capacity-wait" not in result.error


def test_a_registration_that_is_dropped_between_rounds_wastes_no_machine(steps, sandbox):
    def drop(call, proceed):
        sandbox.github.runners.clear()
        return SHORTAGE(call, proceed)

    sandbox.ec2.fault("RunInstances", drop)
    steps.started(entry(capacity_wait="5m"))
    assert len(sandbox.ec2.instances) == 1


@pytest.mark.slow
def test_a_runner_that_is_up_early_outlasts_the_wait_or_is_replaced(steps, sandbox):
    def lose_the_early_one(call, proceed):
        for instance in sandbox.ec2.running:
            if runner_of(sandbox, instance).online and len(sandbox.ec2.instances) < 6:
                instance.end("Server.SpotInstanceTermination")
        return SHORTAGE(call, proceed)

    sandbox.ec2.fault(
        "RunInstances", lose_the_early_one, times=12, when=lambda c: b"InstanceType=g6" in c.body
    )
    steps.started(entry(idle_timeout="1m"), entry(aws_type="g6.xlarge", capacity_wait="2h"))
    assert len(sandbox.ec2.instances) == 7
    assert len(sandbox.ec2.running) == 2
    assert f"GRACE_S={7200 + 1800}\\n" in sandbox.ec2.running[0].script


def test_runners_share_each_refusal(steps, sandbox):
    sandbox.ec2.sell_out(market="spot")
    listed = entry(aws_type="g5.xlarge, g6.xlarge", aws_spot=True, count=6)
    steps.started(listed, listed | {"runs-on": "other", "aws-disk": 80})
    assert tried(sandbox) == [
        ("g5.xlarge", "spot"),
        ("g6.xlarge", "spot"),
        *[("g5.xlarge", "on-demand")] * 12,
    ]
    assert not any("Placement" in str(c.parameters) for c in sandbox.ec2.calls("RunInstances"))


def test_launches_keep_within_the_bucket(steps, sandbox):
    sandbox.ec2.limit_launches()
    sandbox.ec2.sell_out(region="us-east-1")
    types = [f"g5.{size}xlarge" for size in (2, 4, 8, 12, 16, 24, 48)]
    steps.started(entry(aws_type=types, aws_spot=True, fallback=WEST))
    statuses = [call.answer.status for call in sandbox.ec2.calls("RunInstances")]
    assert statuses == [500] * 14 + [200]


def test_the_failure_is_a_short_table_and_the_next_step(steps, sandbox):
    subnets = [sandbox.ec2.subnet(f"us-east-1{zone}") for zone in "ab"]
    sandbox.ec2.fault(
        "RunInstances", SHORTAGE, times=None, when=lambda c: b"MarketType=spot" in c.body
    )
    quota = ec2.refuse("VcpuLimitExceeded", "More than your current vCPU limit of 8 allows.")
    sandbox.ec2.fault("RunInstances", quota, times=None)
    listed = entry(aws_type="g5.2xlarge, g5.4xlarge", aws_spot=True, aws_subnet=subnets, count=3)
    assert steps.start(listed).error.splitlines()[:7] == [
        "No machine could be started for 'gpu'.",
        "  TYPE                    MARKET     WHERE                   WHY",
        "  g5.2xlarge, g5.4xlarge  spot       us-east-1a, us-east-1b  InsufficientInstanceCapacity",
        "  g5.2xlarge, g5.4xlarge  on-demand  us-east-1a, us-east-1b  VcpuLimitExceeded",
        'Next: Raise the vCPU quota "Running On-Demand G and VT instances" in us-east-1 (Service '
        "Quotas > Amazon EC2); a new account's GPU quota is 0. This entry needs 24 vCPUs, besides "
        "any in use.",
        "Or: List more types in 'aws-type', subnets in other zones, or 'fallback' regions.",
        "Or: Wait for capacity, with 'capacity-wait'.",
    ]
    assert len(tried(sandbox)) == 5
