"""The two ways of using provisioner, which have different names for the same settings."""

from enum import Enum, auto

# For any other input, the command has a flag of the same name.
_IN_THE_COMMAND = {
    "aws-region": "--region",
    "ec2-instance-id": "INSTANCE_ID",
    "env": "--env-file",
    "github-token": "GH_TOKEN",
    "kubeconfig": "KUBECONFIG",
    "runs-on-list": "--file (or --runs-on-list)",
    "workflows": "--workflow",
}


class FrontEnd(Enum):
    """A message asks this for a setting's name, so that it names what the user can really type."""

    ACTION = auto()
    COMMAND = auto()

    def name_of(self, input_name: str) -> str:
        if self is FrontEnd.ACTION:
            return f"'{input_name}'"
        return _IN_THE_COMMAND.get(input_name, f"--{input_name}")

    def choose(self, *, action: str, command: str) -> str:
        """Picks a whole sentence, for advice that differs by more than a name."""
        return action if self is FrontEnd.ACTION else command
