"""Init adds the webhook, and takes it away again."""

import subprocess

import pytest
import yaml

from tests.rig import needs

pytestmark = [pytest.mark.slow, pytest.mark.moto]

WITH_IT = ("--style", "dispatcher", "--webhook")


def test_it_is_added_once_with_secrets_that_are_no_parameters_and_can_be_undone(project, sandbox):
    token = project.env["DISPATCH_TOKEN"] = sandbox.github.token
    shown = project.set_up(*WITH_IT).output
    stored, settings = sandbox.ec2.account.stacks.secrets, sandbox.github.settings
    [hook] = settings.hooks.values()
    assert (hook["events"], hook["config"]["content_type"]) == (["workflow_job"], "json")
    assert sorted(stored.values()) == sorted([token, hook["config"]["secret"]])
    assert not any(secret in shown + str(project.stack) for secret in stored.values())
    assert project.stack.parameters["WebhookWorkflow"] in project.files
    assert project.parsed("gpu-dispatcher.yml")[True].keys() == {"workflow_dispatch", "push"}
    for name, *flags in (["actionlint", "-shellcheck="], ["zizmor", "--offline", "."]):
        done = subprocess.run([needs.program(name), *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    del project.env["DISPATCH_TOKEN"]
    assert "Init has nothing to do" in project.set_up().output
    bucket = sandbox.s3.add_bucket().removeprefix("s3://")
    sandbox.s3.moto.put_object(bucket, "dispatcher.json", b"{}")
    shown = project.set_up("--no-webhook").output
    assert not sandbox.s3.moto.get_bucket(bucket).keys
    assert (settings.hooks, project.stack.parameters["WebhookWorkflow"]) == ({}, "")
    assert "add the trigger workflow_run" in shown


def test_an_older_stack_gains_it(project, sandbox):
    project.set_up("--style", "dispatcher")
    new = yaml.safe_load(project.stack.template)
    old = {
        part: {k: v for k, v in items.items() if "Webhook" not in k}
        if isinstance(items, dict)
        else items
        for part, items in new.items()
    }
    project.stack.template = yaml.safe_dump(old)
    del project.stack.parameters["WebhookWorkflow"], project.stack.parameters["WebhookBranch"]
    project.env["DISPATCH_TOKEN"] = sandbox.github.token
    project.set_up(*WITH_IT)
    assert (yaml.safe_load(project.stack.template), len(sandbox.github.settings.hooks)) == (new, 1)


@pytest.mark.parametrize(
    ("token", "flags", "said"),
    [
        (None, WITH_IT, "needs a token of its own in DISPATCH_TOKEN"),
        ("mistyped", WITH_IT, "may not see the workflows of acme/kernels"),
        (None, ["--webhook"], "Give --style dispatcher too"),
    ],
)
def test_what_it_lacks_is_named_before_anything_is_changed(project, token, flags, said):
    project.env["DISPATCH_TOKEN"] = token
    result = project.init("--yes", *flags)
    assert (result.exit_code, project.changes, project.files) == (2, [], {})
    assert said in " ".join(result.output.split())
