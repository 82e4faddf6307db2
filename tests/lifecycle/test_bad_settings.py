"""One bad setting does not block the rest of a teardown."""

import json

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from tests.rig.steps import entry, google

PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGV4YW1wbGU ci@example.com"
HTTPS = {"GITHUB_API_URL": "https://127.0.0.1:1"}
A_HOST = {"runs-on": "gpu", "ssh-host": "gpu-1"}


@pytest.fixture(params=["stop", "reap"])
def clean_up(request, steps, clock):
    def clean_up(*entries, **options):
        if request.param == "reap":
            clock.sleep(7 * 3600)
        return steps.run(request.param, entries, **options)

    return clean_up


@pytest.mark.parametrize(
    ("more", "given", "said"),
    [
        ([A_HOST], {"ssh-key": PUBLIC_KEY}, "'ssh-key' is not a private key"),
        ([], {"github-token": "Bearer ghp_0123456789"}, "'github-token' holds a space"),
        ([], {"workflow-token": "two words"}, "'workflow-token' holds a space"),
        ([], {"organization": "another"}, "'organization' is 'another'"),
        ([], {"runner-group-id": "first"}, "'runner-group-id' is 'first'"),
        ([], {"aws-region": "us-east-1, mars"}, "'aws-region' is 'mars'"),
        ([], {"ec2-instance-id": "null"}, "'ec2-instance-id' is 'null'"),
        ([], {"env": {"GITHUB_API_URL": "api.example.com"}}, "GITHUB_API_URL is"),
        ([], {"env": {"AWS_REGION": "US East"}}, "AWS_REGION is"),
        ([{"runs-on": "b", "slurm-partition": "gpu"}], {}, "'slurm-host' is missing"),
        ([entry(fallback=[{"gcp-project": "My Project"}])], {}, "'gcp-project' is"),
    ],
)
def test_machines_end_and_then_the_step_fails(steps, sandbox, clean_up, more, given, said):
    steps.started(entry())
    result = clean_up(entry(), *more, **given)
    assert sandbox.ec2.running == []
    assert result.status == 2
    assert said in result.error
    assert "ghp_0123456789" not in result.log


@pytest.mark.parametrize(
    ("name", "value"), [("NODE_EXTRA_CA_CERTS", "/nowhere.pem"), ("https_proxy", "ftp://[")]
)
@pytest.mark.moto
def test_a_bad_route_to_github_does_not_keep_a_machine(
    steps, sandbox, clean_up, monkeypatch, name, value
):
    steps.started(entry())
    monkeypatch.setenv(name, value)
    result = clean_up(entry(), env=HTTPS)
    assert sandbox.ec2.running == []
    assert result.status == 2
    assert name in result.error
    assert steps.start(entry(), env=HTTPS).status == 2
    assert len(sandbox.ec2.instances) == 1


@pytest.mark.parametrize(("listed", "status"), [([google()], 0), ([google(), entry()], 2)])
def test_half_a_key_pair_fails_only_a_step_that_needs_aws(steps, sandbox, clean_up, listed, status):
    steps.started(google())
    result = clean_up(*listed, aws_secret_key="")
    assert sandbox.gce.existing == []
    assert result.status == status
    assert "the other half of the key pair" in (result.error if status else result.warnings)
    assert sandbox.ec2.log == []


@pytest.mark.parametrize("words", [["stop", "--yes", "--run", "123"], ["reap"]])
def test_a_stale_profile_does_not_keep_a_google_vm(steps, sandbox, words):
    steps.started(google())
    sandbox.gce.vms[0].end()
    runner = CliRunner(env={"GH_TOKEN": sandbox.github.token, "AWS_PROFILE": "gone"})
    assert runner.invoke(main, [*words, "--runs-on-list", json.dumps(google())]).exit_code == 0
    assert sandbox.gce.existing == []
    result = runner.invoke(main, [*words, "--runs-on-list", json.dumps(entry())])
    assert result.exit_code == 2
    assert "AWS_PROFILE" in result.stderr


@pytest.mark.parametrize("given", [{"label": "x" * 300}, {"ec2-instance-id": "gpu"}])
def test_a_selector_that_cannot_be_read_selects_nothing(steps, sandbox, given):
    steps.started(entry())
    assert steps.stop(**given).status == 2
    assert len(sandbox.ec2.running) == 1


def test_a_dry_run_that_cannot_be_read_ends_nothing(steps, sandbox, clean_up):
    steps.started(entry())
    assert clean_up(entry(), dry_run="perhaps").status == 2
    assert len(sandbox.ec2.running) == 1
