"""A shell on an instance through Session Manager, which needs no open port."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from provisioner.backends.ec2.api import Ec2Api, Ec2Error, NotPermitted
from provisioner.backends.ec2.source import Ec2Source
from provisioner.boot.render import as_one_command, entering_script
from provisioner.errors import ProvisionerError
from provisioner.model import Check, CheckStatus, Machine
from provisioner.runtime.foreground import (
    need_a_program,
    run_and_keep_the_end,
    run_in_the_foreground,
)

_DOCUMENT = "AWS-StartInteractiveCommand"
_ALLOW = f"Allow ssm:StartSession on the instances and on the document {_DOCUMENT}."
GIVE_A_PROFILE = "Run 'provisioner init --shell', and give the entry the profile that it makes."
_STATUS = re.compile(rb"provisioner: exit status ([0-9]+)")
_NO_INSTANCE = "i-00000000000000000"


def open_shell(api: Ec2Api, profile: str | None, machine: Machine, command: Sequence[str]) -> int:
    aws = _need_the_programs()
    _need_the_agent(api, machine)
    line = as_one_command(entering_script(command))
    if command:  # Session Manager passes no status on, so the command's is printed.
        line += '; echo "provisioner: exit status $?"'
    words = [aws, "ssm", "start-session", f"--region={machine.place}", f"--target={machine.id}"]
    words += [f"--document-name={_DOCUMENT}", f"--parameters={json.dumps({'command': [line]})}"]
    words += [f"--profile={profile}"] if profile else []
    status, end = run_and_keep_the_end(words) if command else (run_in_the_foreground(words), b"")
    if status:
        raise ProvisionerError(f"aws could not open a session on {machine}, as it says.", _ALLOW)
    if command and not _STATUS.search(end):
        raise ProvisionerError(f"The session on {machine} ended before the command did.")
    return int(_STATUS.findall(end)[-1]) if command else 0


def check_shell(api: Ec2Api, source: Ec2Source, *, from_here: bool) -> list[Check]:
    name = f"{source.place}: shell"
    if not source.instance_profile:
        detail = "Session Manager needs an instance profile, and the entry has none"
        return [Check(name, CheckStatus.WARNING, detail, GIVE_A_PROFILE)]
    if not from_here:
        return [Check(name, CheckStatus.OK, "the entry has an instance profile")]
    try:
        _need_the_programs()
        # A login that may open sessions is told that there is no such instance.
        api.call_service(
            "ssm",
            source.place.name,
            lambda ssm: ssm.start_session(Target=_NO_INSTANCE, DocumentName=_DOCUMENT),
        )
    except NotPermitted:
        detail = "this login may not open a session, unless that is allowed by an instance's tags"
        return [Check(name, CheckStatus.WARNING, detail, _ALLOW)]
    except ProvisionerError as error:
        if not (isinstance(error, Ec2Error) and "Target" in error.code):
            return [Check(name, CheckStatus.WARNING, error.cause, error.remedy)]
    return [Check(name, CheckStatus.OK, "this computer and login can open one")]


def _need_the_programs() -> str:
    aws = need_a_program("aws", "Install the AWS CLI.")
    need_a_program("session-manager-plugin", "Install the AWS CLI's Session Manager plugin.")
    return aws


def _need_the_agent(api: Ec2Api, machine: Machine) -> None:
    region = machine.place.name
    with suppress(NotPermitted):  # A session may be allowed all the same.
        said = api.call_service("ssm", region, lambda s: s.get_connection_status(Target=machine.id))
        if said.get("Status", "").lower() == "connected":
            return
        found = api.call(region, lambda ec2: ec2.describe_instances(InstanceIds=[machine.id]))
        if not any(
            "IamInstanceProfile" in i for r in found["Reservations"] for i in r["Instances"]
        ):
            raise ProvisionerError(
                f"{machine} has no instance profile, which Session Manager needs.", GIVE_A_PROFILE
            )
        raise ProvisionerError(
            f"Session Manager's agent on {machine} has not connected.",
            "Wait for the boot. Check that the image has the agent, and that the instance profile "
            "allows what that of 'provisioner init --shell' does.",
        )
