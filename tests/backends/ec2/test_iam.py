"""The shipped policy allows all that the product asks of AWS, and no more."""

import json
import re

import pytest
import yaml
from moto.iam.models import iam_backends

from provisioner.backends.ec2.replies import SHAPES
from provisioner.model.lease import FIELDS
from provisioner.sandbox import Boot, ec2_policy
from provisioner.sandbox.market import Reservation
from tests.rig import iam
from tests.rig.iam import Question, ec2_arn
from tests.rig.needs import ROOT
from tests.rig.steps import AMI, WEST, entry, leftovers

pytestmark = pytest.mark.moto

POLICY = json.loads((ROOT / "iam/policy.json").read_text())
# This is iam/policy.json as it was first released. Roles that were made from it must keep working.
RELEASED_POLICY = json.loads((ROOT / "tests/data/released-policy.json").read_text())
GRANTS = list(iam.grants(POLICY))


def run_every_mode(steps, sandbox, *, placement_group):
    parameter = "/aws/service/deeplearning/ami-id"
    sandbox.ec2.account.parameters["us-east-1", parameter] = AMI
    profiles = iam_backends[sandbox.ec2.account.id]["aws"]
    profiles.create_instance_profile("provisioner-runner", "/", [], [])
    everything = entry(
        aws_ami=f"resolve:ssm:{parameter}",
        aws_spot=True,
        aws_disk="64",
        aws_subnet=sandbox.ec2.subnet("us-east-1a"),
        aws_instance_profile="provisioner-runner",
        boot_timeout="20s",
        aws_capacity_reservation="cr-full",
        max_hourly_price=9,
    )
    sandbox.ec2.market.reservations["cr-full"] = Reservation(
        machine_type="g5.xlarge", zone="us-east-1a", size=0, placement_group=placement_group
    )
    sandbox.ec2.market.spot_prices["g5.xlarge", "us-east-1a"] = 0.5
    sandbox.ec2.account.prices["g5.xlarge"] = 1
    sandbox.machines.next = [Boot(online_after_s=None)]
    modes = {"doctor": {}, "start": {}, "reap": {"aws_region": "all"}, "stop": {}}
    results = [steps.run(mode, [everything], **inputs) for mode, inputs in modes.items()]
    assert [result.status for result in results] == [0] * len(modes)
    return results


def start_with_snapshot(steps, sandbox):
    moto = sandbox.ec2.moto()
    snapshot = moto.create_snapshot(moto.create_volume(8, "us-east-1a").id, "data")
    disks = [{"DeviceName": "/dev/sdf", "Ebs": {"SnapshotId": snapshot.id, "VolumeSize": 8}}]
    return steps.start(
        ec2_instance_type="g5.xlarge", ec2_image_id=AMI, block_device_mappings=json.dumps(disks)
    )


def test_the_policy_is_exactly_what_every_mode_needs(steps, sandbox):
    run_every_mode(steps, sandbox, placement_group="cluster")
    assert start_with_snapshot(steps, sandbox).status == 0
    asked = [question for call in sandbox.ec2.log for question in iam.questions(call, sandbox)]
    lacking = [q for q in asked if not iam.permits(POLICY, q)]
    unused = [grant for grant in GRANTS if not any(iam.covers(grant, q) for q in asked)]
    assert lacking == []
    assert unused == []
    # A call that is missing from this table would have no time limit, and take any reply.
    checked = {name.title().replace("_", "") for names in SHAPES.values() for name in names}
    assert {call.operation for call in sandbox.ec2.log} == checked - {"AssumeRoleWithWebIdentity"}


@pytest.mark.parametrize(
    "question",
    [
        Question("ec2:TerminateInstances", ec2_arn("instance/i-1"), {"aws:ResourceTag/Name": "db"}),
        Question("ec2:GetConsoleOutput", ec2_arn("instance/i-1")),
        Question(
            "ec2:CreateTags", ec2_arn("instance/i-1"), {"aws:RequestTag/provisioner:schema": "1"}
        ),
        Question("ec2:RunInstances", ec2_arn("instance/i-1")),
        Question("ec2:RunInstances", ec2_arn("snapshot/snap-1"), {"ec2:Owner": "999999999999"}),
        Question(
            "iam:PassRole",
            "arn:aws:iam::1:role/admin",
            {"iam:PassedToService": "ec2.amazonaws.com"},
        ),
        Question("iam:PassRole", "arn:aws:iam::1:role/provisioner-runner"),
        Question("iam:CreateServiceLinkedRole", "arn:aws:iam::1:role/aws-service-role/other/x"),
        Question("ssm:GetParameters", "arn:aws:ssm:us-east-1:1:parameter/prod/password"),
    ],
    ids=lambda question: question.action,
)
def test_the_policy_denies_what_is_not_ours(question):
    assert not iam.permits(POLICY, question)


def test_a_launch_needs_each_of_the_six_released_tags():
    tags = {f"aws:RequestTag/provisioner:{name}": "x" for name in FIELDS}
    assert iam.permits(POLICY, Question("ec2:RunInstances", ec2_arn("instance/i-1"), tags))
    for missing in tags:
        fewer = {key: value for key, value in tags.items() if key != missing}
        assert not iam.permits(POLICY, Question("ec2:RunInstances", ec2_arn("instance/i-1"), fewer))


def test_the_stand_in_enforces_the_policys_own_tag_conditions():
    statements = {statement["Sid"]: statement for statement in POLICY["Statement"]}
    launching, ending = statements["LaunchOnlyWithALease"], statements["EndOnlyLeasedMachines"]
    needed = [f"aws:RequestTag/{tag}" for tag in ec2_policy.TAGS_NEEDED_TO_LAUNCH]
    assert list(launching["Condition"]["Null"]) == needed
    assert list(ending["Condition"]["Null"]) == [f"aws:ResourceTag/{ec2_policy.TAG_NEEDED_TO_END}"]
    assert ending["Action"] == [f"ec2:{call}" for call in ec2_policy.CALLS_ON_LEASED_MACHINES]


def test_a_role_from_the_released_policy_does_all_that_it_did(steps, sandbox):
    iam.enforce(RELEASED_POLICY, sandbox)
    doctor, *_ = run_every_mode(steps, sandbox, placement_group=None)
    assert "Allow ec2:DescribeRouteTables" in doctor.log
    assert leftovers(sandbox) == []


def test_a_launch_that_the_released_policy_lacks_names_the_permission(steps, sandbox):
    iam.enforce(RELEASED_POLICY, sandbox)
    assert "on snapshot/*" in start_with_snapshot(steps, sandbox).error
    sandbox.ec2.market.reservations["cr-1"] = Reservation(
        machine_type="g5.xlarge", zone="us-east-1a", placement_group="cluster"
    )
    reserved = entry(aws_type=None, aws_capacity_reservation="cr-1")
    assert "on placement-group/*" in steps.start(reserved).error


def role(**parameters):
    template = yaml.safe_load((ROOT / "iam/github-oidc-role.yml").read_text())
    return iam.deployed_role(template, **{"Subjects": "repo:acme/kernels:*"} | parameters)


def policy_of(**parameters):
    [policy] = role(**parameters)["Policies"]
    return policy["PolicyDocument"]


def test_the_role_template_holds_the_same_policy():
    assert policy_of(RunnerRoleName="provisioner-runner") == POLICY


def test_the_accounts_own_snapshots_are_attached_only_when_asked_for():
    own = Question("ec2:RunInstances", ec2_arn("snapshot/snap-1"), {"ec2:Owner": iam.ACCOUNT})
    assert not iam.permits(policy_of(), own)
    assert iam.permits(policy_of(OwnSnapshots="true"), own)


def test_a_session_can_last_as_long_as_a_hosted_job():
    assert role()["MaxSessionDuration"] == 6 * 3600


def test_the_template_takes_every_subject_that_the_manual_shows():
    page = (ROOT / "docs/setup.md").read_text()
    prefixes, rests = re.findall("`(repo:acme[^`]*)`", page), re.findall("`PREFIX(:[^`]*)`", page)
    shown = [prefix + rest for prefix in prefixes for rest in rests]
    assert any("@" in subject and ":environment:" in subject for subject in shown)
    [trust] = role(Subjects=",".join(shown))["AssumeRolePolicyDocument"]["Statement"]
    assert list(trust["Condition"]["StringLike"].values()) == [shown]


@pytest.mark.parametrize("limit", ["Regions", "InstanceTypes", "Subnets"])
def test_a_limited_role_launches_only_within_its_limits(steps, sandbox, limit):
    allowed, other = sandbox.ec2.subnet("us-east-1a"), sandbox.ec2.subnet("us-east-1b")
    value, outside = {
        "Regions": ("us-east-1, eu-west-1", entry() | WEST),
        "InstanceTypes": ("g6.xlarge,g5.*", entry(aws_type="p5.48xlarge")),
        "Subnets": (allowed, entry(aws_subnet=other, aws_public_ip=True)),
    }[limit]
    steps.started(outside)  # This one was started before the limit was set.
    iam.enforce(policy_of(**{limit: value}), sandbox)
    assert "If the role limits regions, types" in steps.start(outside).error
    steps.started(entry(aws_subnet=allowed))
    assert steps.stop(entry(), aws_region="all").status == 0
    assert leftovers(sandbox) == []


def test_one_repositorys_role_cannot_end_or_pose_as_anothers_machines(steps, sandbox):
    theirs = {"GITHUB_REPOSITORY": "acme/other"}
    steps.started(entry(), env=theirs)
    iam.enforce(policy_of(Repository="Acme/Kernels"), sandbox)
    steps.started(entry())
    assert steps.stop(entry()).status == 0
    assert "UnauthorizedOperation" in steps.stop(entry(), env=theirs).error
    assert "UnauthorizedOperation" in steps.start(entry(), env=theirs).error
    assert [i.tags["provisioner:repository"] for i in sandbox.ec2.running] == ["acme/other"]


def test_an_organizations_role_reaches_its_repositories_and_no_others(steps, sandbox):
    own, theirs = ({"GITHUB_REPOSITORY": name} for name in ("acme/other", "acme2/kernels"))
    steps.started(entry(), env=theirs)
    limits = role(resource="OrganizationLimits", Organization="acme")["PolicyDocument"]
    iam.enforce({"Statement": policy_of()["Statement"] + limits["Statement"]}, sandbox)
    steps.started(entry(), env=own)
    assert steps.stop(entry(), env=own).status == 0
    assert "UnauthorizedOperation" in steps.stop(entry(), env=theirs).error
    assert "UnauthorizedOperation" in steps.start(entry(), env=theirs).error
