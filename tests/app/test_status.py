"""mode: status."""

import json

import pytest

from provisioner.sandbox import github

HEAD, DEFAULT = "a" * 40, "d" * 40


@pytest.fixture
def post(steps, tmp_path):
    def post(event="workflow_run", payload=None, **inputs):
        path = tmp_path / "event.json"
        path.write_text(json.dumps(payload or {"workflow_run": {"head_sha": HEAD}}))
        env = {"GITHUB_EVENT_PATH": str(path), "GITHUB_EVENT_NAME": event, "GITHUB_SHA": DEFAULT}
        no_secrets = {"gh_personal_access_token": "", "aws_secret_key": ""}
        return steps.run("status", [], env=env | {"GITHUB_WORKFLOW": "E2E"}, **no_secrets | inputs)

    return post


@pytest.mark.parametrize(
    ("result", "state", "reason"),
    [
        ("pending", "pending", "under way"),
        ("Success", "success", "succeeded"),
        ("failure", "failure", "failed"),
        ("cancelled", "error", "cancelled"),
        ("skipped", "error", "skipped"),
        ("", "error", "empty"),
    ],
)
def test_a_result_goes_on_the_triggering_commit(post, sandbox, result, state, reason):
    assert post(status_result=result, status_context="CUDA / e2e").status == 0
    [(sha, status)] = sandbox.github.statuses
    assert reason in status.pop("description")
    link = f"{sandbox.github.url}/acme/kernels/actions/runs/123"
    assert sha == HEAD
    assert status == {"state": state, "context": "CUDA / e2e", "target_url": link}
    assert sandbox.ec2.log == []


@pytest.mark.parametrize(
    ("given", "sha"),
    [
        ({"status_sha": "B" * 40}, "b" * 40),
        ({"event": "pull_request", "payload": {"pull_request": {"head": {"sha": HEAD}}}}, HEAD),
        ({"event": "push", "payload": {"ref": "main"}}, DEFAULT),
    ],
)
def test_the_commit_and_the_context_have_defaults(post, sandbox, given, sha):
    post(**given)
    assert [(sha, "E2E")] == [(on, status["context"]) for on, status in sandbox.github.statuses]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"status_result": "passed"}, "'status-result' is 'passed'"),
        ({"status_sha": "../../x"}, "the whole hash"),
        ({"payload": {"workflow_run": None}}, "the event names no commit"),
    ],
)
def test_bad_input_posts_nothing(post, sandbox, given, said):
    result = post(**given)
    assert result.status == 2
    assert said in result.error
    assert sandbox.github.log == []


def test_an_outage_is_retried_and_a_denial_names_the_permission(post, sandbox):
    sandbox.github.fault("status", github.refuse(502, "Bad gateway"), times=2)
    assert post().status == 0
    assert len(sandbox.github.statuses) == 1
    sandbox.github.fault("status", github.refuse(403, "Resource not accessible by integration"))
    assert "Add 'statuses: write'" in post().error
