"""What IAM is asked when a call is made, and how a policy of plain Allows answers."""

import json
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from provisioner.sandbox.ec2 import region_of

ACCOUNT = "111122223333"


@dataclass
class Question:
    action: str
    resource: str
    context: dict = field(default_factory=dict)


def ec2_arn(resource, region="us-east-1"):
    return f"arn:aws:ec2:{region}:{'' if resource.startswith('image/') else ACCOUNT}:{resource}"


def questions(call, sandbox):
    region, given = region_of(call), call.parameters
    if call.operation == "GetCallerIdentity":  # needs no permission
        return
    if call.operation == "RunInstances":
        yield from launch_questions(given, region)
    elif call.operation == "GetParameters":
        yield from (parameter_question(name, region) for name in json.loads(call.body)["Names"])
    elif call.operation == "GetServiceQuota":
        quota = "{ServiceCode}/{QuotaCode}".format(**json.loads(call.body))
        arn = f"arn:aws:servicequotas:{region}:{ACCOUNT}:{quota}"
        yield Question("servicequotas:GetServiceQuota", arn)
    elif call.operation == "GetProducts":
        yield Question("pricing:GetProducts", "*")
    elif call.operation.startswith("Describe"):
        yield Question(f"ec2:{call.operation}", "*")
    else:
        named = [i for i in sandbox.ec2.instances if i.id in given.values()]
        assert named, f"teach this module what {call.operation} asks of IAM"
        for instance in named:
            context = {f"aws:ResourceTag/{key}": value for key, value in instance.tags.items()}
            yield Question(
                f"ec2:{call.operation}", ec2_arn(f"instance/{instance.id}", region), context
            )


def launch_questions(given, region):
    tagged = {}
    for key, kind in given.items():
        if key.endswith(".ResourceType"):
            prefix = key.removesuffix("ResourceType")
            keys = [v for k, v in given.items() if k.startswith(prefix) and k.endswith(".Key")]
            tagged[kind] = {f"aws:RequestTag/{name}": "" for name in keys}
            context = {"ec2:CreateAction": "RunInstances"}
            yield Question("ec2:CreateTags", ec2_arn(f"{kind}/*", region), context)
    for kind in {
        "instance",
        "volume",
        "image",
        "subnet",
        "security-group",
        "network-interface",
        *tagged,
    }:
        yield Question("ec2:RunInstances", ec2_arn(f"{kind}/x", region), tagged.get(kind, {}))
    if any(key.endswith("CapacityReservationId") for key in given):
        yield Question("ec2:RunInstances", ec2_arn("capacity-reservation/x", region))
    if given["ImageId"].startswith("resolve:ssm:"):
        yield parameter_question(given["ImageId"].removeprefix("resolve:ssm:"), region)
    if profile := given.get("IamInstanceProfile.Name"):  # taken to hold the role of that name
        context = {"iam:PassedToService": "ec2.amazonaws.com"}
        yield Question("iam:PassRole", f"arn:aws:iam::{ACCOUNT}:role/{profile}", context)
    if given.get("InstanceMarketOptions.MarketType") == "spot":
        role = "aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot"
        context = {"iam:AWSServiceName": "spot.amazonaws.com"}
        yield Question(
            "iam:CreateServiceLinkedRole", f"arn:aws:iam::{ACCOUNT}:role/{role}", context
        )


def parameter_question(name, region):
    return Question("ssm:GetParameters", f"arn:aws:ssm:{region}::parameter{name}")


def grants(policy):
    """Each action on each resource, with its statement's conditions."""
    for statement in policy["Statement"]:
        assert statement["Effect"] == "Allow"
        assert statement.keys() <= {"Sid", "Effect", "Action", "Resource", "Condition"}
        for action in statement["Action"]:
            assert "*" not in action
            for resource in statement["Resource"]:
                yield action, resource, statement.get("Condition", {})


def allows(grant, question):
    action, resource, conditions = grant
    operators = {
        "Null": lambda key, wanted: (key not in question.context) == (wanted == "true"),
        "StringEquals": lambda key, wanted: question.context.get(key) == wanted,
    }
    return (
        action == question.action
        and fnmatchcase(question.resource, resource)
        and all(
            operators[name](*pair) for name, pairs in conditions.items() for pair in pairs.items()
        )
    )
