"""Stand-ins for CloudFormation and for IAM's OIDC providers, as far as the role's stack needs."""

import re
import secrets
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from xml.sax.saxutils import escape

import yaml

from provisioner.sandbox import shapes
from provisioner.sandbox.service import Answer, Call

_GITHUB = "token.actions.githubusercontent.com"
_LONGEST_TEMPLATE = 51_200
_TAKES_S = 20
_AFTERWARDS = {
    "CREATE_IN_PROGRESS": "CREATE_COMPLETE",
    "UPDATE_IN_PROGRESS": "UPDATE_COMPLETE",
    "ROLLBACK_IN_PROGRESS": "ROLLBACK_COMPLETE",
    "UPDATE_ROLLBACK_IN_PROGRESS": "UPDATE_ROLLBACK_COMPLETE",
    "DELETE_IN_PROGRESS": "DELETE_COMPLETE",
}


class _Refusal(Exception):
    def __init__(self, message: str, code: str = "ValidationError", status: int = 400) -> None:
        detail = f"<Type>Sender</Type><Code>{code}</Code><Message>{escape(message)}</Message>"
        body = f"<ErrorResponse><Error>{detail}</Error></ErrorResponse>"
        self.answer = Answer(status, body.encode())


@dataclass(kw_only=True)
class Stack:
    template: str
    parameters: dict[str, str]
    status: str = "CREATE_COMPLETE"
    settles_at: float = 0
    # Each event is a resource, a status and a reason. The oldest comes first.
    events: list[tuple[str, str, str]] = field(default_factory=list)


class Stacks:
    def __init__(self, role: str) -> None:
        self.stacks: dict[tuple[str, str], Stack] = {}  # The key is the region and the name.
        self.audiences: list[str] | None = None  # None means that GitHub has no provider here.
        self.profiles: dict[str, str] = {}  # Each instance profile has a role's path and name.
        self.secrets: dict[str, str] = {}  # These are the values in Secrets Manager.
        self.takes_s: float = _TAKES_S
        self.role_fault = ""  # If this is set, the role cannot be made or changed, for this reason.
        self._role = role

    @property
    def subjects(self) -> list[str] | None:
        """Returns the subjects that the role trusts, or None if no stack has made it."""
        made = [s for s in self.stacks.values() if _has_resources(s) and "Subjects" in s.parameters]
        return made[-1].parameters["Subjects"].split(",") if made else None

    def serve(self, call: Call, region: str) -> Answer | None:
        handlers = {
            "CreateStack": self._create,
            "UpdateStack": self._update,
            "DeleteStack": self._delete,
            "DescribeStacks": self._describe,
            "GetTemplate": lambda _, key: _tag(
                "TemplateBody", escape(self._existing(key).template)
            ),
            "DescribeStackEvents": self._events,
            "GetOpenIDConnectProvider": self._provider,
            "GetInstanceProfile": self._profile,
        }
        if call.operation not in handlers:
            return None
        self._settle(call.at)
        try:
            inner = handlers[call.operation](call, (region, call.parameters.get("StackName", "")))
        except _Refusal as refusal:
            return refusal.answer
        name = call.operation
        return Answer(
            200, f"<{name}Response>{_tag(name + 'Result', inner)}</{name}Response>".encode()
        )

    def _settle(self, now: float) -> None:
        for key, stack in list(self.stacks.items()):
            if now >= stack.settles_at:
                stack.status = _AFTERWARDS.get(stack.status, stack.status)
            if stack.status == "DELETE_COMPLETE":
                del self.stacks[key]

    def _provider(self, call: Call, key: tuple[str, str]) -> str:
        arn = call.parameters["OpenIDConnectProviderArn"]
        githubs = f"{self._role.rpartition(':')[0]}:oidc-provider/{_GITHUB}"
        if self.audiences is None or arn != githubs:
            raise _Refusal(f"OpenIDConnect Provider not found for arn {arn}", "NoSuchEntity", 404)
        members = "".join(_tag("member", audience) for audience in self.audiences)
        return _tag("Url", _GITHUB) + _tag("ClientIDList", members)

    def _profile(self, call: Call, key: tuple[str, str]) -> str:
        name = call.parameters["InstanceProfileName"]
        if name not in self.profiles:
            raise _Refusal(f"Instance Profile {name} cannot be found.", "NoSuchEntity", 404)
        arn = f"{self._role.rpartition(':')[0]}:role/{self.profiles[name]}"
        return _tag("InstanceProfile", _tag("Roles", _tag("member", _tag("Arn", arn))))

    def _create(self, call: Call, key: tuple[str, str]) -> str:
        template, name = call.parameters["TemplateBody"], key[1]
        if not re.fullmatch("[a-zA-Z][-a-zA-Z0-9]{0,127}", name):
            raise _Refusal(f"Value {name!r} at 'stackName' failed to satisfy constraint")
        if len(template.encode()) > _LONGEST_TEMPLATE:
            raise _Refusal("Value at 'templateBody' failed to satisfy constraint")
        if key in self.stacks:
            raise _Refusal(f"Stack [{name}] already exists", "AlreadyExistsException")
        stack = Stack(template=template, parameters=_parameters(call, template, {}))
        self.stacks[key] = stack
        makes_provider = stack.parameters["CreateProvider"] == "true"
        fault = ("Role", self.role_fault)
        if makes_provider and self.audiences is not None:
            fault = ("Provider", f"Provider with url https://{_GITHUB} already exists.")
        self._begin(call, key, "CREATE", *fault)
        if fault[1]:
            stack.status = "ROLLBACK_IN_PROGRESS"
        # The provider is made before the role, so a rollback finds it there.
        if makes_provider and self.audiences is None:
            self.audiences = _declared_provider(stack)["Properties"]["ClientIdList"]
            if fault[1]:
                self._remove_provider_of(stack)
        return _tag("StackId", name)

    def _update(self, call: Call, key: tuple[str, str]) -> str:
        stack = self._existing(key)
        if stack.status not in ("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE"):
            raise _Refusal(f"Stack:{key[1]} is in {stack.status} state and can not be updated.")
        template = call.parameters.get("TemplateBody", stack.template)
        parameters = _parameters(call, template, stack.parameters)
        if (template, parameters) == (stack.template, stack.parameters):
            raise _Refusal("No updates are to be performed.")
        self._begin(call, key, "UPDATE", "Role", self.role_fault)
        if self.role_fault:
            stack.status = "UPDATE_ROLLBACK_IN_PROGRESS"
        else:
            stack.template, stack.parameters = template, parameters
        return _tag("StackId", key[1])

    def _delete(self, call: Call, key: tuple[str, str]) -> str:
        if stack := self.stacks.get(key):
            if _has_resources(stack) and stack.parameters.get("CreateProvider") == "true":
                self._remove_provider_of(stack)
            self._begin(call, key, "DELETE")
        return ""

    def _remove_provider_of(self, stack: Stack) -> None:
        if _declared_provider(stack).get("DeletionPolicy", "Delete") != "Retain":
            self.audiences = None

    def _begin(
        self, call: Call, key: tuple[str, str], verb: str, resource: str = "", fault: str = ""
    ) -> None:
        stack = self.stacks[key]
        stack.status, stack.settles_at = f"{verb}_IN_PROGRESS", call.at + self.takes_s
        stack.events.append((key[1], stack.status, "User Initiated"))
        if fault:
            stack.events.append((resource, f"{verb}_FAILED", fault))
            stack.events.append(("Other", f"{verb}_FAILED", "Resource creation cancelled"))

    def _describe(self, call: Call, key: tuple[str, str]) -> str:
        stack = self._existing(key)
        given = "".join(
            _member(ParameterKey=k, ParameterValue=v) for k, v in stack.parameters.items()
        )
        values = {"RoleArn": self._role, "Store": f"s3://store-{self._role.split(':')[4]}"}
        values["Backstop"] = f"{key[1]}-BackstopFunction"
        declared = _declared(stack.template).get("Outputs", {}) if _has_resources(stack) else {}
        if stack.parameters.get("ShellProfile") == "true":
            values["ShellProfileName"] = f"{key[1]}-ShellInstanceProfile-1a2b"
        if stack.parameters.get("WebhookWorkflow"):
            values["WebhookUrl"] = f"https://{key[1]}.lambda-url.{key[0]}.on.aws/"
            values |= {f"Webhook{name}Arn": f"{key[1]}-{name}" for name in ("Secret", "Token")}
            self.secrets.setdefault(values["WebhookSecretArn"], secrets.token_hex(24))
        outputs = "".join(
            _member(OutputKey=n, OutputValue=values[n]) for n in declared if n in values
        )
        inner = _tag("StackName", key[1]) + _tag("StackStatus", stack.status)
        inner += _tag("CreationTime", shapes.EPOCH) + _tag("Parameters", given)
        return _tag("Stacks", _tag("member", inner + _tag("Outputs", outputs)))

    def _events(self, call: Call, key: tuple[str, str]) -> str:
        members = (
            _member(LogicalResourceId=resource, ResourceStatus=status, ResourceStatusReason=reason)
            for resource, status, reason in reversed(self._existing(key).events)
        )
        return _tag("StackEvents", "".join(members))

    def _existing(self, key: tuple[str, str]) -> Stack:
        if key not in self.stacks:
            raise _Refusal(f"Stack with id {key[1]} does not exist")
        return self.stacks[key]


@cache
def _declared(template: str) -> Any:
    """This loader takes CloudFormation's own tags, and reads every value as text."""
    return yaml.load(template, yaml.BaseLoader) or {}


def _declared_provider(stack: Stack) -> Any:
    return _declared(stack.template)["Resources"]["Provider"]


def _has_resources(stack: Stack) -> bool:
    return stack.status == "CREATE_COMPLETE" or stack.status.startswith("UPDATE_")


def _parameters(call: Call, template: str, previous: dict[str, str]) -> dict[str, str]:
    """A parameter that is left out takes its default, even in an update."""
    if "CAPABILITY_IAM" not in call.parameters.values():
        raise _Refusal(
            "Requires capabilities : [CAPABILITY_IAM]", "InsufficientCapabilitiesException"
        )
    declared = _declared(template)["Parameters"]
    values = {name: str(own["Default"]) for name, own in declared.items() if "Default" in own}
    for field_name, name in call.parameters.items():
        if field_name.endswith(".ParameterKey"):
            member = field_name.removesuffix("ParameterKey")
            is_kept = call.parameters.get(f"{member}UsePreviousValue") == "true"
            values[name] = previous[name] if is_kept else call.parameters[f"{member}ParameterValue"]
    if wrong := values.keys() ^ declared.keys():
        raise _Refusal(f"Parameters: {sorted(wrong)} must exist in the template, and have values")
    for name, value in values.items():
        is_list = declared[name]["Type"] == "CommaDelimitedList"
        pattern = declared[name].get("AllowedPattern", ".*")
        if not all(
            re.fullmatch(pattern, item) for item in (value.split(",") if is_list else [value])
        ):
            raise _Refusal(f"Parameter '{name}' must match pattern {pattern}")
    return values


def _tag(name: str, inner: str) -> str:
    return f"<{name}>{inner}</{name}>"


def _member(**fields: str) -> str:
    return _tag("member", "".join(_tag(name, escape(value)) for name, value in fields.items()))
