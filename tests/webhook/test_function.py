"""The stack's function, with signed deliveries over HTTP."""

import json
from contextlib import closing
from pathlib import Path

import boto3
import pytest
import yaml

from provisioner.backends.ec2 import webhook
from provisioner.model.lease import SERVED_MARK, Run
from provisioner.runtime.threads import gather
from provisioner.sandbox.github import refuse
from provisioner.sandbox.github_state import Job
from provisioner.sandbox.service import lose_reply
from tests.rig import iam
from tests.rig.minio import BUCKET
from tests.rig.needs import ROOT
from tests.rig.steps import entry
from tests.rig.webhook import SECRET, FunctionUrl, payload_of

pytestmark = [pytest.mark.slow, pytest.mark.moto]

TEMPLATE = yaml.safe_load((ROOT / "iam/github-oidc-role.yml").read_text())


def event(*labels, action="queued", number=7, **details):
    return payload_of(Job(id=number, run_id=9, labels=list(labels or ["gpu"]), **details), action)


def notes(sandbox, store):
    return [key for key in sandbox.s3.moto.get_bucket(store[5:]).keys if key.startswith("notes/")]


def test_githubs_own_example_of_a_signature_passes(url):
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert url.deliver(b"Hello, World!", X_Hub_Signature_256=signature) == 400


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({"secret": "another"}, 401),
        ({"X_Hub_Signature_256": ""}, 401),
        ({"X_Hub_Signature_256": "sha256=" + "\xe9" * 64}, 401),
        ({"payload": b" " * 400_001}, 413),
        ({"payload": b"payload=%7B%7D", "Content_Type": "application/x-www-form-urlencoded"}, 400),
        ({"payload": b"[]"}, 400),
    ],
)
def test_a_bad_delivery_is_refused_before_anything_is_done(url, sandbox, given, status):
    assert url.deliver(**{"payload": event()} | given) == status
    assert (sandbox.s3.log, sandbox.github.log) == ([], [])


@pytest.mark.parametrize(
    ("payload", "is_ours"),
    [
        (event("self-hosted", "GPU"), True),
        (event("gpu-9"), True),
        (event("gpus"), False),
        (event("ubuntu-latest"), False),
        (event(action="in_progress"), False),
        (event(action="completed", runner_name=Run("9").new_runner_name(SERVED_MARK)), True),
        (event(action="completed", runner_name=Run("9").new_runner_name()), False),
    ],
)
def test_only_a_job_of_the_dispatchers_wakes_it(url, scene, sandbox, store, payload, is_ours):
    url.deliver({}, "ping")
    scene.dispatcher(entry())
    assert url.deliver(payload) == (202 if is_ours else 200)
    assert (len(sandbox.github.dispatches), len(notes(sandbox, store))) == (is_ours, is_ours)


def test_a_burst_starts_one_dispatcher_in_a_real_service(sandbox, minio, monkeypatch):
    sandbox.ec2.faults.clear()
    monkeypatch.setattr(
        "boto3.Session", lambda *_, make=boto3.Session, **given: make(*minio.login, **given)
    )
    with closing(FunctionUrl(sandbox, minio.address, monkeypatch)) as url:
        statuses = gather(lambda n: url.deliver(event(number=1 + n % 256)), range(300))
    assert (set(statuses), sandbox.github.dispatches) == ({202}, [(2, "main")])
    assert minio.s3.list_objects_v2(Bucket=BUCKET, Prefix="notes/")["KeyCount"] == 256


def test_a_marker_whose_reply_is_lost_still_starts_one_and_then_runs_out(url, sandbox):
    url.deliver({}, "ping")
    sandbox.s3.fault("PutObject", lose_reply, when=lambda call: call.path.endswith(".json"))
    for pause_s, started in ((0, 1), (100, 1), (30, 2)):
        sandbox.clock.sleep(pause_s)
        assert (url.deliver(event()), len(sandbox.github.dispatches)) == (202, started)


def test_a_token_that_fails_is_named_by_doctor_and_no_secret_is_logged(url, steps, sandbox, capsys):
    sandbox.github.fault("dispatch", refuse(401, "Bad credentials"), times=3)
    assert url.deliver(event()) == 502
    assert "could not start acme/kernels/2.yml: GitHub answered 401" in " ".join(
        steps.run("doctor", [entry()]).log.split()
    )
    assert (url.deliver(event()), len(sandbox.github.dispatches)) == (202, 1)
    logged = capsys.readouterr().out
    assert "502" in logged
    assert not any(secret in logged for secret in (SECRET, sandbox.github.token))


@pytest.mark.parametrize(
    ("deliveries", "said"),
    [
        (None, "warning webhook: GitHub has no active hook"),
        ([202, 200], "ok webhook: its last 2 deliveries arrived"),
        ([200, 0], "warning webhook: 1 of its last 2 deliveries failed; the latest got no answer"),
        (
            [401, 200],
            "webhook: 1 of its last 2 deliveries failed; the latest was answered with 401",
        ),
    ],
)
def test_doctor_checks_the_hook_and_its_last_deliveries(url, steps, sandbox, deliveries, said):
    url.deliver({}, "ping")
    if deliveries:
        config = {"url": "https://a.lambda-url.us-east-1.on.aws/"}
        sandbox.github.settings.hooks[1] = {
            "name": "web",
            "events": ["workflow_job"],
            "config": config,
        }
        sandbox.github.settings.deliveries = deliveries
    result = steps.run("doctor", [entry()])
    assert said in " ".join(result.log.split())
    assert result.status == ("401" in said)


def test_the_template_has_its_source_and_just_the_rights_that_it_uses(url, sandbox, store):
    function = TEMPLATE["Resources"]["WebhookFunction"]["Properties"]
    assert function["Code"]["ZipFile"] == Path(webhook.__file__).read_text(), (
        "Run scripts.write_template."
    )
    assert (
        len((ROOT / "iam/github-oidc-role.yml").read_bytes()) < 45_000
    )  # CloudFormation takes 51,200.
    assert not any(
        "secret" in name.lower() or "token" in name.lower() for name in TEMPLATE["Parameters"]
    )
    url.deliver(event())
    [policy] = TEMPLATE["Resources"]["WebhookRole"]["Properties"]["Policies"]
    text = json.dumps([s for s in policy["PolicyDocument"]["Statement"] if "s3:" in s["Action"][0]])
    text = text.replace("${AWS::Partition}", "aws").replace("${StoreBucket}", store[5:])
    rights = {"Statement": json.loads(text, object_hook=lambda node: node.get("Fn::Sub", node))}

    def may(operation, path):
        return iam.permits(rights, iam.Question(f"s3:{operation}", f"arn:aws:s3:::{path[1:]}"))

    assert {may(call.operation, call.path) for call in sandbox.s3.log} == {True}
    for key in ("books.json", "machines/m/mailbox", "cache/a"):
        assert not any(
            may(operation, f"/{store[5:]}/{key}") for operation in ("GetObject", "PutObject")
        )
