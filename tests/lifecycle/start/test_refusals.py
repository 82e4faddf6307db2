"""Start, when EC2 or GitHub says no."""

import base64
import random
from dataclasses import replace

import pytest

from provisioner.backends.ec2.refusals import refusal_for
from provisioner.backends.ec2.source import Ec2Source
from provisioner.lifecycle.supply.refusals import KnownRefusals
from provisioner.model import Alike, Market, Offer, Place
from provisioner.sandbox import Boot, ec2, github
from provisioner.sandbox.github_state import Group
from tests.rig.steps import WEST, entry, in_region, leftovers, tried

TWO_TYPES = ["g5.2xlarge", "g5.4xlarge"]


def test_a_sold_out_type_costs_one_request(steps, sandbox):
    sandbox.ec2.sell_out("g5.2xlarge")
    steps.started(entry(aws_type=TWO_TYPES))
    assert tried(sandbox) == [("g5.2xlarge", "on-demand"), ("g5.4xlarge", "on-demand")]


def test_a_sold_out_market_falls_back_to_on_demand(steps, sandbox):
    sandbox.ec2.sell_out(market="spot")
    steps.started(entry(aws_spot=True))
    assert tried(sandbox) == [("g5.xlarge", "spot"), ("g5.xlarge", "on-demand")]


@pytest.mark.moto
def test_a_sold_out_zone_rules_out_its_other_subnets(steps, sandbox):
    moto = sandbox.ec2.moto()
    a, b = sandbox.ec2.subnet("us-east-1a"), sandbox.ec2.subnet("us-east-1b")
    also_a = moto.create_subnet(
        moto.default_vpc.id, "172.31.200.0/24", availability_zone="us-east-1a"
    )
    sandbox.ec2.sell_out(subnet=a)
    steps.started(entry(aws_subnet=[a, also_a.id, b]))
    assert [call.parameters["SubnetId"] for call in sandbox.ec2.calls("RunInstances")] == [a, b]


@pytest.mark.moto
def test_a_quota_rules_out_its_group_from_that_size_up(steps, sandbox):
    sandbox.ec2.fault("RunInstances", ec2.refuse("VcpuLimitExceeded"), times=None)
    result = steps.start(entry(aws_type=["g5.4xlarge", "g6.8xlarge", "g5.xlarge", "p4d.24xlarge"]))
    assert [name for name, _ in tried(sandbox)] == ["g5.4xlarge", "g5.xlarge", "p4d.24xlarge"]
    assert '"Running On-Demand G and VT instances" in us-east-1' in result.error


@pytest.mark.parametrize(
    "code", ["MaxSpotInstanceCountExceeded", "AuthFailure.ServiceLinkedRoleCreationNotPermitted"]
)
@pytest.mark.moto
def test_a_refusal_of_spot_leaves_on_demand(steps, sandbox, code):
    sandbox.ec2.fault("RunInstances", ec2.refuse(code))
    steps.started(entry(aws_type=TWO_TYPES, aws_spot=True))
    assert tried(sandbox) == [("g5.2xlarge", "spot"), ("g5.2xlarge", "on-demand")]


@pytest.mark.moto
def test_when_all_is_sold_out_each_offer_is_named_and_nothing_is_left(steps, sandbox):
    sandbox.ec2.sell_out()
    result = steps.start(entry(aws_type=TWO_TYPES, aws_spot="only"))
    assert result.status == 1
    assert (
        f"{', '.join(TWO_TYPES)}  spot    us-east-1  InsufficientInstanceCapacity" in result.error
    )
    assert "'fallback' regions" in result.error
    assert leftovers(sandbox) == []


def test_one_failed_entry_rolls_back_the_others_but_not_an_earlier_start(steps, sandbox):
    steps.started(entry(runs_on="sibling"))
    before = leftovers(sandbox)
    sandbox.ec2.sell_out("p5.48xlarge")
    result = steps.start(entry(count=3), entry(runs_on="big", aws_type="p5.48xlarge"))
    assert result.status == 1
    assert "Nothing was left running" in result.error
    assert leftovers(sandbox) == before


@pytest.mark.moto
def test_throttling_repeats_the_offer_and_never_takes_a_dearer_one(steps, sandbox):
    sandbox.ec2.fault("RunInstances", ec2.refuse("RequestLimitExceeded", status=503), times=9)
    steps.started(entry(aws_type=TWO_TYPES, aws_spot=True))
    assert tried(sandbox) == [("g5.2xlarge", "spot")] * 10
    assert len({call.parameters["ClientToken"] for call in sandbox.ec2.calls("RunInstances")}) == 1


@pytest.mark.moto
def test_endless_throttling_fails_on_the_same_offer(steps, sandbox):
    sandbox.ec2.fault("RunInstances", ec2.refuse("RequestLimitExceeded", status=503), times=None)
    result = steps.start(entry(aws_type=TWO_TYPES))
    assert "throttling" in result.error
    assert set(tried(sandbox)) == {("g5.2xlarge", "on-demand")}
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_config_is_replaced_after_five_minutes_of_refusals(steps, sandbox, clock):
    def slow_shortage(call, proceed):
        clock.sleep(301)
        return ec2.error("InsufficientInstanceCapacity", status=500)

    sandbox.ec2.fault("RunInstances", slow_shortage)
    steps.started(entry(aws_type=TWO_TYPES))
    assert len(sandbox.github.calls("mint")) == 2
    assert [runner.id for runner in sandbox.github.runners.values()] == [2]


@pytest.mark.moto
def test_a_missing_image_fails_at_once_unless_a_source_is_left(steps, sandbox, clock):
    began = clock.now()
    result = steps.start(entry(aws_ami="ami-gone", aws_type=TWO_TYPES, aws_spot=True))
    assert result.status == 1
    assert len(tried(sandbox)) == 1
    assert clock.now() == began
    assert "ami-gone" in result.error
    assert "Give 'aws-ami' an image that exists" in result.error
    assert leftovers(sandbox) == []

    assert (
        steps.started(entry(aws_ami="ami-gone", fallback=[WEST])).outputs["region"] == "us-west-2"
    )
    steps.started(entry(aws_ami="ami-gone", fallback=[{"aws-ami": entry()["aws-ami"]}]))


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"aws_subnet": "subnet-gone"}, "'aws-subnet'"),
        ({"aws_security_group": "sg-gone"}, "'aws-security-group'"),
        ({"aws_instance_profile": "a-role"}, "'aws-instance-profile'"),
    ],
)
@pytest.mark.moto
def test_a_missing_resource_names_its_key(steps, sandbox, keys, remedy):
    result = steps.start(entry(aws_type=TWO_TYPES, **keys))
    assert result.status == 1
    assert len(tried(sandbox)) == 1
    assert remedy in result.error
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_missing_permission_fails_at_once_unless_a_source_is_left(steps, sandbox, clock):
    denial = ec2.refuse(
        "UnauthorizedOperation", "No. Encoded authorization failure message: x9", 403
    )
    sandbox.ec2.fault("*", denial, times=None, when=in_region("us-east-1"))
    began = clock.now()
    result = steps.start(entry())
    assert result.status == 1
    assert clock.now() == began
    assert "Allow ec2:RunInstances" in result.error
    assert "Encoded" not in result.log
    assert leftovers(sandbox) == []

    assert steps.started(entry(fallback=[WEST])).outputs["region"] == "us-west-2"


@pytest.mark.moto
def test_start_does_not_leave_a_machine_that_stop_could_not_find(steps, sandbox):
    sandbox.ec2.fault(
        "DescribeInstances", ec2.refuse("UnauthorizedOperation", status=403), times=None
    )
    assert "Allow ec2:DescribeInstances" in steps.start(entry()).error
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_missing_aws_credentials_are_named(steps, sandbox):
    result = steps.start(entry(aws_type=TWO_TYPES), aws_access_key="", aws_secret_key="")
    assert result.status == 1
    assert "Set 'aws-role', or AWS_ACCESS_KEY and AWS_SECRET_KEY" in result.error
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_rollback_that_is_denied_prints_the_command(steps, sandbox):
    sandbox.machines.default = Boot(online_after_s=None)
    sandbox.ec2.fault(
        "TerminateInstances", ec2.refuse("UnauthorizedOperation", status=403), times=None
    )
    result = steps.start(entry(boot_timeout="10s"))
    [instance] = sandbox.ec2.instances
    assert f"terminate-instances --region us-east-1 --instance-ids {instance.id}" in result.error


@pytest.mark.parametrize(
    ("token", "said"),
    [
        (lambda sandbox: "ghp_not_a_valid_token", "wrong, expired or revoked"),
        (lambda sandbox: sandbox.github.workflow_token, "GITHUB_TOKEN cannot do this"),
    ],
)
def test_a_bad_token_fails_at_once(steps, sandbox, clock, token, said):
    began = clock.now()
    result = steps.start(entry(), github_token=token(sandbox))
    assert result.status == 1
    assert tried(sandbox) == []
    assert clock.now() == began
    assert said in result.error
    assert token(sandbox) not in result.log


@pytest.mark.parametrize(
    ("group", "said"),
    [
        (Group(allows_public=False), "does not allow public repositories"),
        (Group(repositories=["acme/other"]), "selected repositories only"),
    ],
)
def test_a_group_that_shuts_out_the_repository_fails_before_any_launch(steps, sandbox, group, said):
    sandbox.github.groups[1] = group
    result = steps.start(entry(), organization="acme")
    assert result.status == 1
    assert tried(sandbox) == []
    assert leftovers(sandbox) == []
    assert said in result.error
    assert "Runner groups" in result.error


def test_a_group_closed_to_public_repositories_admits_a_private_one(steps, sandbox):
    sandbox.github.groups[1], sandbox.github.private = Group(allows_public=False), True
    assert not steps.started(entry(), organization="acme").warnings


def test_a_group_that_cannot_be_read_only_warns(steps, sandbox):
    sandbox.github.fault("group", github.refuse(403, "Forbidden"))
    assert "Could not check" in steps.started(entry(), organization="acme").warnings


def test_an_unknown_group_is_named(steps):
    assert (
        "runner group 9 exists"
        in steps.start(entry(), organization="acme", runner_group_id="9").error
    )


def test_a_malformed_entry_stops_every_entry_before_any_call(steps, sandbox):
    result = steps.start(entry(), entry(aws_disk="huge"))
    assert result.status == 2
    assert "entry 2: 'aws-disk' is 'huge'. Give a size in GiB" in result.error
    assert sandbox.ec2.log == sandbox.github.log == []


@pytest.mark.parametrize(
    "tags",
    [
        {"provisioner:run": "1/1"},
        {"Label": "x"},
        {"k": "v" * 257},
        {f"k{n}": "" for n in range(43)},
    ],
)
def test_tags_that_would_break_the_lease_or_the_launch_are_refused(steps, sandbox, tags):
    result = steps.start(entry(tags=tags))
    assert result.status == 2
    assert sandbox.ec2.log == []
    assert "'tags'" in result.error


def noise(length):
    return "# " + base64.b64encode(random.Random(1).randbytes(length * 3 // 4)).decode()


def test_user_data_over_the_limit_is_refused_before_any_call(steps, sandbox):
    result = steps.start(entry(), entry(pre_runner_script=noise(14_000)))
    assert result.status == 2
    assert "'pre-runner-script' is too long" in result.error
    assert "16 KB" in result.error
    assert sandbox.ec2.log == sandbox.github.log == []


@pytest.mark.moto
def test_a_long_script_that_fits_when_compressed_is_sent(steps, sandbox):
    steps.started(entry(pre_runner_script=noise(8_000)))
    [instance] = sandbox.ec2.running
    assert len(instance.user_data) <= 16384 < len(instance.script)
    assert noise(8_000) in instance.script


def test_the_work_of_a_sold_out_round_grows_in_step_with_its_offers(monkeypatch):
    source = Ec2Source(place=Place("ec2", "us-east-1"))
    offers = [
        Offer(source=source, machine_type=f"g5.{n}xlarge", market=Market.SPOT, architecture="x64")
        for n in range(300)
    ]
    comparisons, compare = [], Alike.__call__
    monkeypatch.setattr(Alike, "__call__", lambda *pair: comparisons.append(1) or compare(*pair))
    known = KnownRefusals()
    for offer in offers:
        assert known.of(offer) is None
        known.add(offer, refusal_for(offer, "InsufficientInstanceCapacity", ""))
    assert all(known.of(replace(offer, architecture="arm64")) for offer in offers)
    assert len(comparisons) <= len(offers)
