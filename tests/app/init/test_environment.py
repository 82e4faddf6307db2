"""Where init keeps the token, and so which branches can read it."""

import pytest

from provisioner.sandbox import github
from provisioner.sandbox.github_settings import Environment

pytestmark = [pytest.mark.slow, pytest.mark.moto]

PREFIX = "repo:acme@1/kernels@1"


def environments_named(project):
    """Returns the environment of each job that is given the token."""
    workflows = [project.parsed(name) for name in project.files if name != "runners.yml"]
    jobs = [job for workflow in workflows for job in workflow["jobs"].values()]
    return {job.get("environment") for job in jobs if "RUNNER_PAT" in str(job)}


@pytest.mark.parametrize("style", ["start-stop", "dispatcher"])
def test_only_the_default_branch_gets_the_token_and_the_role(project, sandbox, style):
    project.log_in_with_gh()
    project.env["RUNNER_PAT"] = sandbox.github.token
    project.set_up("--style", style)
    settings = sandbox.github.settings
    assert settings.environments["provisioner"].rules == [{"name": "main", "type": "branch"}]
    assert (list(settings.environments["provisioner"].secrets), settings.secrets) == (
        ["RUNNER_PAT"],
        {},
    )
    assert project.stack.parameters["Subjects"] == f"{PREFIX}:environment:provisioner"
    assert environments_named(project) == {"provisioner"}
    assert project.set_up().stdout.startswith("Init has nothing to do.")


@pytest.mark.parametrize("call", ["put_environment", "add_branch_rule"])
def test_nothing_trusts_an_environment_that_has_no_rule_yet(project, sandbox, call):
    sandbox.github.fault(call, github.refuse(403, "Resource not accessible"))
    assert "Administration (write)" in project.init("--yes").output
    assert (sandbox.ec2.account.stacks.stacks, project.files) == ({}, {})
    project.set_up()
    assert len(sandbox.github.settings.environments["provisioner"].rules) == 1


def test_an_open_environment_of_that_name_is_limited_and_keeps_its_other_rules(project, sandbox):
    found = sandbox.github.settings.environments["provisioner"] = Environment({"wait_timer": 5})
    project.set_up("--trust", "ref:refs/tags/v*")
    assert found.settings["wait_timer"] == 5
    assert found.rules == [{"name": "main", "type": "branch"}, {"name": "v*", "type": "tag"}]


@pytest.mark.parametrize("reason", ["Free plan", "pull requests are trusted", "there already"])
def test_otherwise_it_is_a_repository_secret_and_init_says_why(project, sandbox, reason):
    settings = sandbox.github.settings
    sandbox.github.private = settings.is_private_and_free = reason == "Free plan"
    if reason == "there already":
        settings.secrets["RUNNER_PAT"] = b"sealed"
    flags = ["--trust", "pull_request"] * reason.startswith("pull")
    assert reason in project.set_up(*flags).output
    assert reason in project.set_up().output
    assert (settings.environments, environments_named(project)) == ({}, {None})
    assert project.stack.parameters["Subjects"].startswith(f"{PREFIX}:ref:refs/heads/main")


def test_moving_the_token_names_the_workflows_that_are_kept(project, sandbox):
    sandbox.github.settings.secrets["RUNNER_PAT"] = b"sealed"
    project.set_up()
    sandbox.github.settings.secrets.clear()
    shown = project.set_up().stdout
    for name in ("gpu-tests", "gpu-reaper"):
        assert f"In .github/workflows/{name}.yml, add this to each job" in shown
