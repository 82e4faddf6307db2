"""Init makes the instance profile that a shell on EC2 needs."""

import json

import pytest
import yaml

from tests.rig import iam

pytestmark = [pytest.mark.slow, pytest.mark.moto]


@pytest.mark.parametrize("flags", [["--shell"], []], ids=["asked for", "an entry holds"])
def test_it_is_made_once_and_allows_only_the_agents_messages(project, flags):
    listed = {"gpu": "L4", "aws-region": "us-east-1"} | ({} if flags else {"hold-on-failure": "5m"})
    project.write("runners.yml", json.dumps(listed))
    shown = project.set_up(*flags).output
    name = shown.partition("aws-instance-profile: ")[2].split()[0]
    assert (project.stack.parameters["ShellProfile"], "ShellInstanceProfile" in name) == (
        "true",
        True,
    )
    project.write("runners.yml", json.dumps(listed | {"aws-instance-profile": name}))
    shown = project.set_up(*flags).output
    assert ("Init has nothing to do" in shown, "instance profile" in shown) == (True, False)
    role = iam.deployed_role(
        yaml.safe_load(project.stack.template), "ShellRole", Subjects="repo:a/b:c"
    )
    allowed = {action for action, *_ in iam.grants(role["Policies"][0]["PolicyDocument"])}
    assert {a for a in allowed if not a.startswith("ssmmessages:")} == {
        "ssm:UpdateInstanceInformation"
    }


def test_it_is_not_made_otherwise(project):
    project.set_up()
    assert project.stack.parameters.get("ShellProfile", "false") == "false"
