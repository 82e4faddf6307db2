"""The instance profile with which an EC2 machine can give a shell."""

from collections.abc import Sequence

from provisioner.app.init.role import SHELL, Role
from provisioner.app.init.steps import State, Step
from provisioner.backends.ec2.source import Ec2Source
from provisioner.errors import InputError
from provisioner.inputs.list_file import DEFAULT_LIST
from provisioner.model import Request


class ShellProfile:
    def __init__(self, role: Role, entries: Sequence[Request], *, is_asked_for: bool) -> None:
        """It is also made for an entry that holds its machines, and has no profile."""
        self._role = role
        self._is_asked_for = is_asked_for
        # A fork's job may have no profile.
        sources = [s for entry in entries if not entry.allow_forks for s in entry.sources]
        on_ec2 = [source for source in sources if isinstance(source, Ec2Source)]
        is_lacking = any(s.limits.hold_s and not s.instance_profile for s in on_ec2)
        is_in_use = any(s.instance_profile == role.shell_profile for s in on_ec2)
        self._is_needed = is_lacking or (is_asked_for and not is_in_use)

    @property
    def parameters(self) -> dict[str, str]:
        return {SHELL: "true"} if self._is_needed and not self._role.shell_profile else {}

    def steps(self) -> list[Step]:
        """These follow the stack's, which gives the profile its name."""
        if self._role.is_kept and self._is_asked_for:
            raise InputError(
                "--shell needs init's stack, and your own role is kept.", "Leave it out."
            )
        if self._role.is_kept or not self._is_needed:
            return []
        if self._role.shell_profile:
            return [self._what_to_write()]
        return [Step(State.TO_DO, "Find the name of that instance profile.", self._what_to_write)]

    def _what_to_write(self) -> Step:
        return Step(
            State.BY_HAND,
            f"In {DEFAULT_LIST}, add this to each entry whose machines are to give a shell:\n"
            f"  aws-instance-profile: {self._role.shell_profile}",
        )
