"""Init makes a repository the dispatcher of its organization, and undoes that."""

import subprocess

import pytest
import yaml

from tests.rig import needs
from tests.rig.scene import job

pytestmark = [pytest.mark.slow, pytest.mark.moto]


@pytest.fixture(autouse=True)
def dispatch_token(project, sandbox):
    project.env["DISPATCH_TOKEN"] = sandbox.github.token


@pytest.fixture
def app(project, sandbox):
    (path := project.home / "app.pem").write_text(sandbox.github.app.key)
    return "--github-app-id", sandbox.github.app.id, "--github-app-key", str(path)


def inputs_of(project, name):
    return next(iter(project.parsed(name)["jobs"].values()))["steps"][0]["with"]


def reach(project):
    return [project.stack.parameters[name] for name in ("Organization", "Repository")]


def test_with_a_token_it_says_which_permissions_and_can_be_undone(project, sandbox):
    shown, settings = (
        " ".join(project.set_up("--organization").output.split()),
        sandbox.github.settings,
    )
    assert "All repositories Administration: Read and write Actions: Read and write Commit" in shown
    assert (reach(project), settings.hooks, len(settings.organizations_hooks)) == (
        ["acme", ""],
        {},
        1,
    )
    for name in ("gpu-dispatcher.yml", "gpu-reaper.yml"):
        assert inputs_of(project, name)["repositories"] == "all"
    assert "Init has nothing to do" in project.set_up().output

    sandbox.s3.add_bucket()
    shown = project.set_up("--no-organization").output
    assert (reach(project), settings.organizations_hooks) == (["", "acme/kernels"], {})
    assert (len(settings.hooks), shown.count("remove 'repositories: all'") > 1) == (1, True)
    project.set_up("--organization", "ACME")
    assert (reach(project), settings.hooks, len(settings.organizations_hooks)) == (
        ["acme", ""],
        {},
        1,
    )
    project.set_up("--no-webhook")
    assert (reach(project), settings.organizations_hooks) == (["acme", ""], {})


def test_with_an_app_its_workflows_serve_another_repository(project, sandbox, scene, app):
    project.log_in_with_gh()
    shown, settings = project.set_up("--organization", *app).output, sandbox.github.settings
    assert list(settings.environments["provisioner"].secrets) == ["RUNNER_APP_KEY"]
    assert sandbox.github.app.key.splitlines()[1] not in shown + str(project.files)
    assert "Init has nothing to do" in project.set_up().output
    for name, *flags in (["actionlint", "-shellcheck="], ["zizmor", "--offline", "."]):
        done = subprocess.run([needs.program(name), *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    values = {f"${{{{ vars.{name} }}}}": value for name, value in settings.variables.items()}
    values["${{ secrets.RUNNER_APP_KEY }}"] = sandbox.github.app.key
    given = inputs_of(project, "gpu-dispatcher.yml")
    given = {name: values.get(text, "") if "${{" in text else text for name, text in given.items()}
    del given["mode"], given["aws-role"], given["store"]
    run = scene.submit(job(takes_s=5), repository=scene.add_repositories(1)[0])
    scene.dispatcher(workflows="", gh_personal_access_token="", **given)
    assert scene.conclusion(run) == "success"


def test_an_older_stack_of_one_repository_is_widened(project, sandbox):
    project.set_up("--style", "dispatcher")
    new = yaml.safe_load(project.stack.template)
    old = {
        part: {k: v for k, v in items.items() if not k.startswith(("Webhook", "Organization"))}
        if isinstance(items, dict)
        else items
        for part, items in new.items()
    }
    project.stack.template = yaml.safe_dump(old)
    del project.stack.parameters["Organization"]
    shown = project.set_up("--organization").output
    assert (yaml.safe_load(project.stack.template), reach(project)) == (new, ["acme", ""])
    assert "repositories: all" in shown
    assert "remove the line that begins with workflows" in shown


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--organization", "other"], "acme/kernels is not one of its repositories"),
        (["--organization", "--no-organization"], "Give one"),
        (["--organization", "--style", "start-stop"], "Leave --style out"),
        (["--organization"], "lacks Actions and Commit statuses"),
    ],
)
def test_a_mistake_is_named_before_anything_is_changed(project, sandbox, app, flags, said):
    sandbox.github.app.permissions = {"administration": "write", "actions": "read"}
    result = project.init("--yes", *flags, *app)
    assert (result.exit_code, project.changes, project.files) == (2, [], {})
    assert said in " ".join(result.output.split())
