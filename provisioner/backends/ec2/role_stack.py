"""The CloudFormation stack that holds a repository's role, its store and its functions."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from provisioner.backends.ec2.api import Ec2Api, Ec2Error
from provisioner.backends.ec2.template import TEMPLATE, with_the_newer_parts
from provisioner.errors import ProvisionerError
from provisioner.runtime.clock import Clock, format_duration

AUDIENCE = "sts.amazonaws.com"
# Init makes this on GitHub, and opens it to the default branch alone.
OWN_ENVIRONMENT = "provisioner"

_ISSUER = "token.actions.githubusercontent.com"
_MISSING = {"iam": "NoSuchEntity", "secretsmanager": "ResourceNotFoundException"}
_POLL_S, _LONGEST_WAIT_S = 3, 900
_WORKING = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE")


@dataclass(frozen=True)
class Identity:
    partition: str
    account: str

    @property
    def provider(self) -> str:
        """Returns the ARN that GitHub's OIDC provider has in this account, if it exists."""
        return f"arn:{self.partition}:iam::{self.account}:oidc-provider/{_ISSUER}"


@dataclass(frozen=True)
class Stack:
    status: str
    parameters: Mapping[str, str]
    outputs: Mapping[str, str]

    @property
    def role(self) -> str | None:
        return self.outputs.get("RoleArn")

    @property
    def store(self) -> str | None:
        """An older stack has none, and no backstop."""
        return self.outputs.get("Store")

    @property
    def has_backstop(self) -> bool:
        return "Backstop" in self.outputs

    @property
    def is_up_to_date(self) -> bool:
        return bool(self.store) and self.has_backstop

    @property
    def is_ours(self) -> bool:
        return {"Subjects", "CreateProvider"} <= self.parameters.keys()

    @property
    def is_working(self) -> bool:
        return self.status in _WORKING and self.role is not None

    @property
    def is_empty(self) -> bool:
        """A stack whose creation failed holds nothing, and can only be deleted."""
        return self.status == "ROLLBACK_COMPLETE"

    @property
    def subjects(self) -> list[str]:
        return [subject.strip() for subject in self.parameters["Subjects"].split(",")]


def who_else_controls(subjects: Sequence[str], default_branch: str) -> str:
    """Returns a warning if the role trusts more than the default branch, or else nothing."""
    own = (f":ref:refs/heads/{default_branch}:", f":environment:{OWN_ENVIRONMENT}:")
    others = [subject for subject in subjects if not any(each in f"{subject}:" for each in own)]
    if not others:
        return ""
    return (
        "Whoever the role trusts can read and change all that is in the store, such as "
        f"runners' keys. Beside the default branch, that is {', '.join(others)}."
    )


class RoleStack:
    def __init__(self, api: Ec2Api, clock: Clock, region: str, name: str) -> None:
        self._api = api
        self._clock = clock
        self.region = region
        self.name = name

    def __str__(self) -> str:
        return f"the stack {self.name} in {self.region}"

    def identity(self) -> Identity:
        reply = self._api.call_service("sts", self.region, lambda sts: sts.get_caller_identity())
        _, partition, _, _, account, _ = reply["Arn"].split(":", 5)
        return Identity(partition, account)

    def audiences(self, identity: Identity) -> list[str] | None:
        """Returns the audiences of GitHub's provider, or None if the account lacks one.

        This is never guessed. An account can have only one, and the rollback of a stack that tried
        to make a second may delete the first.
        """
        reply = self._read_if_there(
            "iam",
            lambda iam: iam.get_open_id_connect_provider(
                OpenIDConnectProviderArn=identity.provider
            ),
        )
        return None if reply is None else list(reply.get("ClientIDList", []))

    def role_in(self, profile: str) -> str | None:
        """Returns the path and name of an instance profile's role, or None if there is none."""
        name = profile.rpartition("/")[2]
        reply = self._read_if_there(
            "iam", lambda iam: iam.get_instance_profile(InstanceProfileName=name)
        )
        roles = [] if reply is None else reply["InstanceProfile"]["Roles"]
        return str(roles[0]["Arn"]).partition(":role/")[2] if roles else None

    def read(self) -> Stack | None:
        """Returns the stack once CloudFormation is done with it, or None if there is none."""
        for _ in range(_LONGEST_WAIT_S // _POLL_S):
            stack = self._describe()
            # A stack under review waits for a person, and not for CloudFormation.
            is_busy = stack and stack.status.endswith("_IN_PROGRESS")
            if not stack or not is_busy or stack.status == "REVIEW_IN_PROGRESS":
                return stack
            self._clock.sleep(_POLL_S)
        raise ProvisionerError(
            f"CloudFormation is still busy with {self} after {format_duration(_LONGEST_WAIT_S)}.",
            "Look at its events in the AWS console.",
        )

    def create(
        self, subjects: Sequence[str], values: Mapping[str, str], *, with_provider: bool
    ) -> Stack:
        """The values are more of the template's parameters."""
        values = {
            **values,
            "Subjects": ",".join(subjects),
            "CreateProvider": str(with_provider).lower(),
        }
        self._change(
            lambda stacks: stacks.create_stack(
                StackName=self.name,
                TemplateBody=TEMPLATE.read_text(encoding="utf-8"),
                Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in values.items()],
                Capabilities=["CAPABILITY_IAM"],
            )
        )
        return self._after("CREATE_COMPLETE")

    def update(self, stack: Stack, subjects: Sequence[str], values: Mapping[str, str]) -> Stack:
        """Adds subjects, values, and the parts that it lacks. All else stays as it was left."""
        template = (
            {"UsePreviousTemplate": True}
            if stack.is_up_to_date and values.keys() <= stack.parameters.keys()
            else {"TemplateBody": with_the_newer_parts(self._template())}
        )
        values = {**values, "Subjects": ",".join(dict.fromkeys([*stack.subjects, *subjects]))}
        kept = [name for name in stack.parameters if name not in values]
        self._change(
            lambda stacks: stacks.update_stack(
                StackName=self.name,
                **template,
                Parameters=[
                    *({"ParameterKey": k, "ParameterValue": v} for k, v in values.items()),
                    *({"ParameterKey": name, "UsePreviousValue": True} for name in kept),
                ],
                Capabilities=["CAPABILITY_IAM"],
            )
        )
        return self._after("UPDATE_COMPLETE")

    def read_secret(self, arn: str) -> str | None:
        """Returns None if it has no value yet."""
        reply = self._read_if_there(
            "secretsmanager", lambda secrets: secrets.get_secret_value(SecretId=arn)
        )
        return None if reply is None else str(reply["SecretString"])

    def write_secret(self, arn: str, value: str) -> None:
        self._api.call_service(
            "secretsmanager",
            self.region,
            lambda secrets: secrets.put_secret_value(SecretId=arn, SecretString=value),
        )

    def remove_object(self, store: str, key: str) -> None:
        where = {"Bucket": store.removeprefix("s3://"), "Key": key}
        self._api.call_service("s3", self.region, lambda s3: s3.delete_object(**where))

    def delete(self) -> None:
        self._change(lambda stacks: stacks.delete_stack(StackName=self.name))
        if stack := self.read():
            raise self._failure(stack)

    def _read_if_there(self, service: str, read: Callable[[Any], Any]) -> Any:
        """Returns None if the service says that there is no such thing."""
        try:
            return self._api.call_service(service, self.region, read)
        except Ec2Error as error:
            if error.code == _MISSING[service]:
                return None
            raise

    def _template(self) -> str:
        body = self._api.call_service(
            "cloudformation", self.region, lambda c: c.get_template(StackName=self.name)
        )["TemplateBody"]
        return body if isinstance(body, str) else json.dumps(body)  # botocore parses one in JSON.

    def _change(self, call: Callable[[Any], object]) -> None:
        # A change whose answer is lost is not repeated. The next run reads what became of it.
        self._api.call_service("cloudformation", self.region, call, attempts=1)

    def _describe(self) -> Stack | None:
        try:
            reply = self._api.call_service(
                "cloudformation", self.region, lambda c: c.describe_stacks(StackName=self.name)
            )
        except Ec2Error as error:
            # CloudFormation has no code of its own for a missing stack.
            if error.code == "ValidationError" and "does not exist" in error.detail:
                return None
            raise
        [found] = reply["Stacks"]
        given = found.get("Parameters", [])
        outputs = {item["OutputKey"]: item["OutputValue"] for item in found.get("Outputs", [])}
        return Stack(
            status=found["StackStatus"],
            parameters={item["ParameterKey"]: item.get("ParameterValue", "") for item in given},
            outputs=outputs,
        )

    def _after(self, wanted_status: str) -> Stack:
        stack = self.read()
        if not (stack and stack.status == wanted_status and stack.role):
            raise self._failure(stack)
        return stack

    def _failure(self, stack: Stack | None) -> ProvisionerError:
        if stack is None:
            return ProvisionerError(f"Somebody deleted {self} meanwhile.")
        return ProvisionerError(
            f"CloudFormation left {self} as {stack.status}. {self._first_fault()}".strip(),
            "If a permission is named, use an AWS login that has it.",
        )

    def _first_fault(self) -> str:
        try:
            events = self._api.call_service(
                "cloudformation",
                self.region,
                lambda c: c.describe_stack_events(StackName=self.name),
            )["StackEvents"]
        except ProvisionerError as error:
            return f"Its events cannot be read: {error.cause}"
        # The newest comes first, and each change begins with this reason.
        latest = takewhile(lambda e: e.get("ResourceStatusReason") != "User Initiated", events)
        failed = [event for event in latest if event["ResourceStatus"].endswith("_FAILED")]
        if not failed:
            return ""
        reason = failed[-1].get("ResourceStatusReason", "no reason is given").rstrip(".")
        return f"{failed[-1].get('LogicalResourceId')} failed: {reason}."
