"""Credentials that renew themselves: a role through OIDC, and a GitHub App."""

import json

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from provisioner.sandbox import ec2, github
from provisioner.sandbox.github_state import Run
from tests.rig.faults import WRONG_SHAPES
from tests.rig.steps import entry, google, leftovers

pytestmark = pytest.mark.moto

NO_KEYS = {"aws-access-key": "", "aws-secret-key": "", "gh-personal-access-token": ""}


@pytest.fixture(autouse=True)
def _lasting(steps, sandbox):
    app = sandbox.github.app
    steps.inputs |= NO_KEYS | {"aws-role": sandbox.ec2.account.role}
    steps.inputs |= {"github-app-id": app.id, "github-app-key": app.key}


def test_no_wait_outlives_them(steps, sandbox, clock):
    in_stock_at = clock.now() + 2.2 * 3600

    def sold_out_for_long(call, proceed):
        clock.sleep(600)
        return ec2.error("InsufficientInstanceCapacity", status=500)

    when = lambda call: call.at < in_stock_at  # noqa: E731
    sandbox.ec2.fault("RunInstances", sold_out_for_long, times=None, when=when)
    result = steps.started(entry(capacity_wait="3h"))
    assert len(sandbox.ec2.account.sessions) == len(sandbox.github.app.tokens) == 3
    assert 401 not in [call.answer.status for call in sandbox.github.log]
    for secret in (*sandbox.ec2.account.sessions, *sandbox.github.app.tokens):
        assert secret not in result.log


@pytest.mark.slow
def test_every_mode_takes_them(steps, sandbox):
    assert steps.run("doctor", [entry()]).status == 0
    for mode in ("stop", "reap"):
        steps.started(entry())
        sandbox.github.runs[123] = Run(status="completed")
        assert steps.run(mode, [entry()], aws_region="all").warnings == ""
        assert leftovers(sandbox) == []
    status = {"status-result": "success", "status-sha": "a" * 40, "workflow-token": ""}
    assert steps.run("status", [], **status).status == 0
    assert len(sandbox.github.statuses) == 1


def test_a_token_that_was_revoked_is_replaced(steps, sandbox):
    def revoke(call, proceed):
        sandbox.github.app.tokens.clear()
        return proceed()

    sandbox.github.fault("mint", revoke)
    steps.started(entry())
    assert len(sandbox.github.calls("app_token")) == 2


@pytest.mark.parametrize(
    "operation", ["oidc", "installation", "app_token", "AssumeRoleWithWebIdentity"]
)
def test_a_renewal_that_fails_in_passing_is_repeated(steps, sandbox, operation):
    service = sandbox.ec2 if operation[0].isupper() else sandbox.github
    service.fault(operation, WRONG_SHAPES["a page"], times=2)
    assert steps.started(entry()).warnings == ""
    assert len(service.calls(operation)) == 3


@pytest.mark.parametrize(
    ("given", "status", "said"),
    [
        ({"aws-role": "provisioner"}, 2, "a role's ARN, such as"),
        ({"aws-access-key": "a", "aws-secret-key": "b"}, 2, "are both set"),
        ({"env": {"ACTIONS_ID_TOKEN_REQUEST_URL": ""}}, 2, "'id-token: write'"),
        ({"env": {"ACTIONS_ID_TOKEN_REQUEST_TOKEN": "stale"}}, 1, "no OIDC token"),
        ({"aws-role": "arn:aws:iam::111122223333:role/other"}, 1, "OIDC subject"),
        ({"github-app-key": ""}, 2, "'github-app-key' is empty"),
        ({"github-app-id": "my-app"}, 2, "the App ID"),
        ({"github-app-id": "9"}, 1, "rejected the app's key"),
        ({"env": {"GITHUB_REPOSITORY": "acme/other"}}, 1, "Install the app"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(steps, sandbox, given, status, said):
    result = steps.start(entry(), **given)
    assert result.status == status
    assert said in result.error
    assert leftovers(sandbox) == []


def test_an_app_that_lacks_the_permission_is_told_which(steps, sandbox):
    sandbox.github.fault("mint", github.refuse(403, "Resource not accessible by integration"))
    assert "Give the app the Administration permission" in steps.start(entry()).error


def test_an_ssh_key_in_place_of_the_apps_does_not_keep_a_machine(steps, sandbox):
    steps.started(entry())
    marker = "-----{} OPENSSH PRIVATE KEY-----"
    key = "\n".join([marker.format("BEGIN"), "b3BlbnNzaC1rZXktdjE=", marker.format("END")])
    result = steps.stop(entry(), github_app_key=key)
    assert result.status == 2
    assert "not an RSA private key" in result.error
    assert sandbox.ec2.running == []


def test_a_role_that_is_refused_does_not_keep_a_google_vm(steps, sandbox):
    steps.started(google())
    result = steps.stop(google(), entry(), aws_role="arn:aws:iam::111122223333:role/other")
    assert result.status == 1
    assert sandbox.gce.existing == []


def test_the_command_reads_the_apps_key_from_a_file(sandbox, tmp_path):
    app = sandbox.github.app
    (tmp_path / "app.pem").write_text(app.key)
    words = ["start", "--runs-on-list", json.dumps(entry()), "--github-app-id", app.id]
    runner = CliRunner(env={"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"})
    pasted = runner.invoke(main, [*words, f"--github-app-key={app.key}"])
    assert pasted.exit_code == 2
    assert app.key.splitlines()[1] not in pasted.output
    assert runner.invoke(main, [*words, f"--github-app-key={tmp_path}/app.pem"]).exit_code == 0
    assert len(app.tokens) == 1
