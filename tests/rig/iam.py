"""What IAM is asked when a call is made, and how a policy answers."""

import json
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from provisioner.sandbox.ec2 import refuse, region_of
from provisioner.sandbox.ec2_policy import requested_tags
from provisioner.sandbox.ec2_rules import subnet_in

ACCOUNT = "111122223333"


@dataclass
class Question:
    action: str
    resource: str
    context: dict = field(default_factory=dict)


def ec2_arn(resource, region="us-east-1"):
    account = "" if resource.startswith(("image/", "snapshot/")) else ACCOUNT
    return f"arn:aws:ec2:{region}:{account}:{resource}"


def questions(call, sandbox):
    region, given = region_of(call), call.parameters
    # These calls need no permission.
    if call.operation in ("GetCallerIdentity", "AssumeRoleWithWebIdentity"):
        return
    if call.operation == "RunInstances":
        yield from launch_questions(given, region)
    elif call.operation == "GetParameters":
        yield from (parameter_question(name, region) for name in json.loads(call.body)["Names"])
    elif call.operation == "GetServiceQuota":
        quota = "{ServiceCode}/{QuotaCode}".format(**json.loads(call.body))
        arn = f"arn:aws:servicequotas:{region}:{ACCOUNT}:{quota}"
        yield Question("servicequotas:GetServiceQuota", arn)
    elif call.operation == "GetAccountPlanState":
        yield Question("freetier:GetAccountPlanState", "*")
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
    def on(resource, context=None):
        everywhere = {"aws:RequestedRegion": region}
        return Question("ec2:RunInstances", ec2_arn(resource, region), everywhere | (context or {}))

    tags = requested_tags(given)
    for kind in tags:
        context = {"ec2:CreateAction": "RunInstances"}
        yield Question("ec2:CreateTags", ec2_arn(f"{kind}/*", region), context)
    for kind in {"instance", "volume", "image", "security-group", "network-interface", *tags}:
        context = {f"aws:RequestTag/{key}": value for key, value in tags.get(kind, {}).items()}
        if kind == "instance":
            context["ec2:InstanceType"] = given["InstanceType"]
        yield on(f"{kind}/x", context)
    yield on("subnet/x", {"ec2:SubnetID": subnet_in(given) or "subnet-default"})
    for key, value in given.items():
        if key.endswith("CapacityReservationId"):
            yield on(f"capacity-reservation/{value}")
        if key == "Placement.GroupName":
            yield on(f"placement-group/{value}")
        if key.endswith("SnapshotId"):  # The tests' snapshots stand for Amazon's public ones.
            yield on(f"snapshot/{value}", {"ec2:Owner": "amazon"})
    if given["ImageId"].startswith("resolve:ssm:"):
        yield parameter_question(given["ImageId"].removeprefix("resolve:ssm:"), region)
    # The profile is taken to hold the role of the same name.
    if profile := given.get("IamInstanceProfile.Name"):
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


def grants(policy, effect="Allow"):
    """Each action on each resource, with its statement's conditions."""
    for statement in policy["Statement"]:
        assert statement.keys() <= {"Sid", "Effect", "Action", "Resource", "Condition"}
        for action in statement["Action"] if statement["Effect"] == effect else ():
            assert "*" not in action
            for resource in statement["Resource"]:
                yield action, resource, statement.get("Condition", {})


def covers(grant, question):
    action, resource, conditions = grant
    return (
        action == question.action
        and fnmatchcase(question.resource, resource)
        and all(
            _holds(operator, question.context.get(key), wanted)
            for operator, pairs in conditions.items()
            for key, wanted in pairs.items()
        )
    )


def _holds(operator, value, wanted):
    """A missing key matches nothing, so a negated operator then holds."""
    if operator == "Null":
        return (value is None) == (wanted == "true")
    compare = {
        "StringEquals": lambda one, other: one == other,
        "StringEqualsIgnoreCase": lambda one, other: one.lower() == other.lower(),
        "StringLike": fnmatchcase,
    }[operator.replace("Not", "")]
    options = [wanted] if isinstance(wanted, str) else wanted
    options = [option.replace("${aws:PrincipalAccount}", ACCOUNT) for option in options]
    matches = value is not None and any(compare(value, option) for option in options)
    return matches != ("Not" in operator)


def permits(policy, question):
    allowed, denied = (
        any(covers(grant, question) for grant in grants(policy, effect))
        for effect in ("Allow", "Deny")
    )
    return allowed and not denied


def enforce(policy, sandbox):
    """Makes the EC2 stand-in refuse every call that the policy does not permit."""
    sandbox.ec2.fault(
        "*",
        refuse("UnauthorizedOperation", status=403),
        times=None,
        when=lambda call: not all(permits(policy, q) for q in questions(call, sandbox)),
    )


def deployed_role(template, resource="Role", **given):
    """Returns the role's properties as CloudFormation would work them out from the parameters."""
    values = {"AWS::Partition": "aws", "AWS::AccountId": ACCOUNT, "AWS::NoValue": None}
    for name, parameter in template["Parameters"].items():
        value = given.get(name, parameter.get("Default"))
        is_list = parameter["Type"] == "CommaDelimitedList"
        values[name] = [item.strip() for item in value.split(",")] if is_list else value
        for item in values[name] if is_list else [str(value)]:
            assert re.fullmatch(parameter.get("AllowedPattern", ".*"), item), (name, item)

    def substitute(text):
        return re.sub(r"\$\{(.*?)}", lambda name: values[name[1]], text)

    functions = {
        "Ref": lambda name: values.get(name, name),
        "Fn::Sub": substitute,
        "Fn::GetAtt": ".".join,
        "Fn::If": lambda parts: parts[1] if resolve(template["Conditions"][parts[0]]) else parts[2],
        "Fn::Not": lambda parts: not parts[0],
        "Fn::Equals": lambda parts: parts[0] == parts[-1],
        "Fn::Join": lambda parts: parts[0].join(parts[1]),
    }

    def resolve(node):
        if isinstance(node, list):
            return [item for item in map(resolve, node) if item is not None]
        if not isinstance(node, dict):
            return node
        [(name, argument), *_] = node.items()
        if name not in functions:
            return {key: resolve(value) for key, value in node.items()}
        is_list = isinstance(argument, list)
        return functions[name](list(map(resolve, argument)) if is_list else argument)

    return resolve(template["Resources"][resource]["Properties"])
