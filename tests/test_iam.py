"""The shipped policy allows all that the product asks of AWS, and no more."""

import json

import pytest
import yaml
from moto.iam.models import iam_backends

from provisioner.sandbox import Boot
from provisioner.sandbox.market import Reservation
from tests.rig import iam
from tests.rig.iam import Question, ec2_arn
from tests.rig.needs import ROOT
from tests.rig.steps import AMI, entry

POLICY = json.loads((ROOT / "iam/policy.json").read_text())
GRANTS = list(iam.grants(POLICY))


def test_the_policy_is_exactly_what_every_mode_needs(steps, sandbox):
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
        machine_type="g5.xlarge", zone="us-east-1a", size=0
    )
    sandbox.ec2.market.spot_prices["g5.xlarge", "us-east-1a"] = 0.5
    sandbox.ec2.account.prices["g5.xlarge"] = 1
    sandbox.machines.next = [Boot(online_after_s=None)]
    for mode, inputs in (
        ("doctor", {}),
        ("start", {}),
        ("reap", {"aws_region": "all"}),
        ("stop", {}),
    ):
        assert steps.run(mode, [everything], **inputs).status == 0

    asked = [question for call in sandbox.ec2.log for question in iam.questions(call, sandbox)]
    lacking = [q for q in asked if not any(iam.allows(grant, q) for grant in GRANTS)]
    unused = [grant for grant in GRANTS if not any(iam.allows(grant, q) for q in asked)]
    assert (lacking, unused) == ([], [])


@pytest.mark.parametrize(
    "question",
    [
        Question("ec2:TerminateInstances", ec2_arn("instance/i-1"), {"aws:ResourceTag/Name": "db"}),
        Question("ec2:GetConsoleOutput", ec2_arn("instance/i-1")),
        Question(
            "ec2:CreateTags", ec2_arn("instance/i-1"), {"aws:RequestTag/provisioner:schema": "1"}
        ),
        Question("ec2:RunInstances", ec2_arn("instance/i-1")),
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
    assert not any(iam.allows(grant, question) for grant in GRANTS)


def test_the_role_template_holds_the_same_policy():
    def resolve(node):
        if isinstance(node, list):
            return list(map(resolve, node))
        if not isinstance(node, dict):
            return node
        if "Fn::If" in node:
            return resolve(node["Fn::If"][1])
        if "Fn::Sub" in node:
            text = node["Fn::Sub"].replace("${AWS::Partition}", "aws")
            return text.replace("${RunnerRoleName}", "provisioner-runner")
        return {key: resolve(value) for key, value in node.items()}

    template = yaml.safe_load((ROOT / "iam/github-oidc-role.yml").read_text())
    [policy] = template["Resources"]["Role"]["Properties"]["Policies"]
    assert resolve(policy["PolicyDocument"]) == POLICY
