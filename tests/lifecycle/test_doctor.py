"""Doctor: each fault of a set-up is found, with its fix, and nothing is spent."""

import re

import pytest

from provisioner.sandbox import ec2, github
from provisioner.sandbox.account import OLDER_QUOTA_NAMES
from provisioner.sandbox.github_state import Group
from provisioner.sandbox.service import Answer, reply
from tests.rig.steps import WEST, entry

pytestmark = pytest.mark.moto

DENIED = ec2.refuse("UnauthorizedOperation", status=403)
G_ON_DEMAND, G_SPOT = "L-DB2E81BA", "L-3819A6DF"


@pytest.fixture
def doctor(steps, sandbox):
    def doctor(*entries, **inputs):
        result = steps.run("doctor", entries, **inputs)
        assert sandbox.ec2.instances == []
        assert sandbox.github.runners == {}
        found = re.findall(
            r"^(ok|warning|failed|not checked) +(.*)(?:\n +Fix: (.*))?", result.log, re.M
        )
        result.lines = {}
        for status, text, fix in found:
            assert fix or status != "failed", text
            result.lines.setdefault(status, []).append(f"{text} {fix}")
        assert result.status == ("failed" in result.lines), result.log
        return result

    return doctor


def test_a_good_set_up_passes_every_check(doctor, sandbox):
    subnet = sandbox.ec2.subnet("us-east-1a")
    result = doctor(
        entry(aws_subnet=subnet, aws_spot=True, fallback=[WEST | {"aws-subnet": "none"}]),
        organization="acme",
    )
    assert list(result.lines) == ["ok"]
    for name in (
        "GitHub token",
        "reading runs",
        "runner group",
        "runner download",
        "us-east-1: subnets",
    ):
        assert f"  {name}: " in result.log
    for name in (
        "AWS identity",
        "listing",
        "image",
        "types in zones",
        "spot vCPU quota",
        "trial launch",
    ):
        assert f"us-east-1: {name}" in result.log
        assert f"us-west-2: {name}" in result.log
    assert not any(token in result.log for token in sandbox.github.registration_tokens)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"aws_ami": "ami-gone"}, "Give 'aws-ami' an image of this region"),
        ({"aws_ami": "resolve:ssm:/gone"}, "has no parameter /gone"),
        ({"aws_type": "g5g.xlarge"}, "is x86_64, which g5g.xlarge cannot run"),
        ({"aws_type": "g99.xlarge"}, "g99.xlarge is not offered in us-east-1"),
        ({"aws_subnet": "subnet-gone"}, "subnet-gone is in no zone here"),
    ],
)
def test_a_wrong_entry_fails_with_its_fix(doctor, keys, said):
    assert said in doctor(entry(**keys)).lines["failed"][0]


def test_a_zone_without_the_type_warns_while_another_has_it(doctor, sandbox):
    good, bad = sandbox.ec2.subnet("us-east-1a"), sandbox.ec2.subnet("us-east-1e")
    [line] = doctor(entry(aws_subnet=[bad, good])).lines["warning"]
    assert "g5.xlarge is not offered in us-east-1e Use a subnet in us-east-1a" in line
    assert "failed" in doctor(entry(aws_subnet=bad)).lines


def test_a_quota_must_cover_the_count(doctor, sandbox):
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 16
    assert list(doctor(entry(aws_type="g5.2xlarge", count=2)).lines) == ["ok"]
    [line] = doctor(entry(aws_type="g5.2xlarge", count=3)).lines["failed"]
    assert "16 vCPUs, and 24 are needed" in line
    assert f"--quota-code {G_ON_DEMAND} --desired-value 24" in line


def test_no_spot_quota_only_warns_where_on_demand_follows(doctor, sandbox):
    sandbox.ec2.account.quotas[G_SPOT] = 0
    assert doctor(entry(aws_spot=True)).status == 0
    assert doctor(entry(aws_spot="only")).status == 1


def test_without_entries_a_new_accounts_quota_is_still_found(doctor, sandbox):
    sandbox.ec2.account.quotas.default_factory = int
    result = doctor({"aws-region": "us-west-2"})
    assert sum("us-west-2" in line and ": 0 vCPUs" in line for line in result.lines["failed"]) == 4
    assert "the same 'runs-on-list'" in result.lines["not checked"][0]


def test_a_check_without_its_permission_is_not_checked(doctor, sandbox):
    for operation in ("Images", "Subnets", "InstanceTypes", "InstanceTypeOfferings"):
        sandbox.ec2.fault(f"Describe{operation}", DENIED, times=None)
    sandbox.ec2.fault(
        "GetServiceQuota", reply(Answer.json(400, {"__type": "AccessDeniedException"}))
    )
    sandbox.github.fault("group", github.refuse(403, "Forbidden"))
    result = doctor(entry(aws_subnet=sandbox.ec2.subnet("us-east-1a")), organization="acme")
    assert result.status == 0
    assert len(result.lines["not checked"]) == 7
    assert "Allow servicequotas:GetServiceQuota" in result.log


@pytest.mark.parametrize("operation", ["RunInstances", "DescribeInstances"])
def test_a_permission_that_start_or_stop_needs_fails(doctor, sandbox, operation):
    sandbox.ec2.fault(operation, DENIED)
    [line] = doctor(entry()).lines["failed"]
    assert f"Allow ec2:{operation}" in line


def test_bad_credentials_of_both_kinds_are_reported_together(doctor):
    result = doctor(entry(), github_token="ghp_not_valid", aws_access_key="", aws_secret_key="")
    token, identity = result.lines["failed"]
    assert "wrong, expired or revoked Create a new one" in token
    assert "Set 'aws-role', or AWS_ACCESS_KEY" in identity


def test_the_tokens_permissions_are_tried(doctor, sandbox):
    [line] = doctor(entry(), github_token=sandbox.github.workflow_token).lines["failed"]
    assert "Administration permission" in line
    sandbox.github.fault("runs", github.refuse(403, "Forbidden"), times=2)
    assert "'actions: read'" in doctor(entry()).lines["warning"][0]


def test_a_closed_runner_group_fails(doctor, sandbox):
    sandbox.github.groups[1] = Group(allows_public=False)
    assert "Allow them" in doctor(entry(), organization="acme").lines["failed"][0]


def test_in_an_older_account_p5_has_a_spot_quota_of_its_own(doctor, sandbox):
    sandbox.ec2.account.quota_names |= OLDER_QUOTA_NAMES
    sandbox.ec2.account.quotas["L-C4BD4855"] = 0
    [line] = doctor(entry(aws_type="p5.48xlarge", aws_spot="only")).lines["failed"]
    assert "--quota-code L-C4BD4855 --desired-value 192" in line
    assert doctor(entry(aws_type="p4d.24xlarge", aws_spot="only")).status == 0


@pytest.fixture
def subnet_routed_to(sandbox):
    """Makes a subnet outside the default VPC, which gives its machines no public address."""

    def subnet_routed_to(target):
        moto = sandbox.ec2.moto()
        vpc = moto.create_vpc("10.0.0.0/16")
        subnet = moto.create_subnet(vpc.id, "10.0.0.0/24", availability_zone="us-east-1a")
        table = moto.create_route_table(vpc.id)
        moto.associate_route_table(table.id, subnet_id=subnet.id)
        if target == "internet gateway":
            moto.create_route(table.id, "0.0.0.0/0", gateway_id=moto.create_internet_gateway().id)
        if target == "NAT":
            gateway = moto.create_nat_gateway(subnet.id, None, [], "private")
            moto.create_route(table.id, "0.0.0.0/0", nat_gateway_id=gateway.id)
        return subnet.id

    return subnet_routed_to


@pytest.mark.parametrize(
    ("target", "public_ip", "warning"),
    [
        ("nothing", True, "no route to the internet"),
        ("internet gateway", None, "no public address Set the key 'aws-public-ip' to true"),
        ("internet gateway", True, None),
        ("NAT", None, None),
    ],
)
def test_a_subnet_needs_a_route_out(doctor, subnet_routed_to, target, public_ip, warning):
    subnet = subnet_routed_to(target)
    lines = doctor(entry(aws_subnet=subnet, aws_public_ip=public_ip)).lines
    assert list(lines) == (["ok", "warning"] if warning else ["ok"])
    if warning:
        [line] = lines["warning"]
        assert f"route out: {subnet}" in line
        assert warning in line


def test_the_default_vpc_is_cut_off_without_a_public_address(doctor):
    [line] = doctor(entry(aws_public_ip=False)).lines["warning"]
    assert "the default VPC: no NAT gateway" in line


def test_every_region_is_checked_from_one_list_of_them(doctor, sandbox):
    passed = "\n".join(doctor(aws_region="all").lines["ok"])
    assert "us-east-1" in passed
    assert "us-west-2" in passed
    assert len(sandbox.ec2.calls("DescribeRegions")) == 1
