"""A runner for many jobs is registered beside start, so that no token goes to its machine."""

import platform

import pytest

from provisioner.sandbox.github import refuse
from provisioner.sandbox.github_registration import archive_of
from provisioner.sandbox.github_state import Group
from provisioner.sandbox.service import Answer, lose_reply, reply
from tests.rig.steps import entry, leftovers

pytestmark = pytest.mark.slow

MANY = entry(one_job=False)


@pytest.fixture(autouse=True)
def temp(tmp_path, monkeypatch, sandbox):
    """Whatever the start does, it must leave neither the program nor a key here."""
    (folder := tmp_path / "temp").mkdir()
    monkeypatch.setenv("RUNNER_TEMP", str(folder))
    yield
    assert list(folder.iterdir()) == []


def test_each_machine_gets_its_own_runners_files_and_no_token(steps, sandbox):
    result = steps.started(MANY | {"count": 3})
    runners = list(sandbox.github.runners.values())
    assert [(runner.online, runner.ephemeral) for runner in runners] == [(True, False)] * 3
    assert runners[0].labels == ["gpu", "self-hosted", "Linux", "X64"]
    assert len(sandbox.github.calls("archive")) == 1
    shown = result.log + "".join(instance.script for instance in sandbox.ec2.running)
    assert [token in shown for token in sandbox.github.registration_tokens] == [False] * 3
    assert steps.stop(label="gpu").status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ({"common-labels": False}, ["gpu"]),
        (
            {"aws-type": "g5g.xlarge", "aws-ami": "ami-arm"},
            ["gpu", "self-hosted", "Linux", "ARM64"],
        ),
    ],
)
@pytest.mark.moto
def test_the_labels_are_the_machines_and_not_this_computers(steps, sandbox, keys, labels):
    sandbox.ec2.add_image("ami-arm", architecture="arm64")
    steps.started(MANY | keys)
    assert [runner.labels for runner in sandbox.github.runners.values()] == [labels]


def test_it_joins_the_organizations_group(steps, sandbox):
    sandbox.github.groups[7] = Group(name="GPU runners")
    steps.started(MANY, organization="acme", runner_group_id="7")
    assert [(r.scope, r.group_id) for r in sandbox.github.runners.values()] == [("orgs/acme", 7)]


def test_a_lost_reply_leaves_one_runner(steps, sandbox):
    sandbox.github.fault("program_register", lose_reply)
    steps.started(MANY)
    assert len(sandbox.github.calls("program_register")) == 2
    assert [runner.online for runner in sandbox.github.runners.values()] == [True]


def test_a_lasting_refusal_is_quoted(steps, sandbox):
    sandbox.github.fault("program_login", refuse(404, "Not Found"), times=None)
    assert "could not register the runner (Http response code: NotFound" in steps.start(MANY).error
    assert len(sandbox.github.calls("program_login")) == 8
    assert sandbox.ec2.instances == []


def test_the_program_gets_none_of_the_steps_secrets(steps, sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-for-the-program")
    script = f'#!/bin/sh\n{{ env; echo "$@"; }} >{tmp_path}/seen; exit 1'
    sandbox.github.archives = dict.fromkeys(
        ("x64", "arm64"), archive_of({"bin/Runner.Listener": script})
    )
    steps.start(MANY)
    *variables, arguments = (tmp_path / "seen").read_text().splitlines()
    token = list(sandbox.github.registration_tokens)[-1]
    assert f"ACTIONS_RUNNER_INPUT_TOKEN={token}" in variables
    assert "not-for-the-program" not in "".join(variables)
    assert arguments == "configure --unattended --no-default-labels"


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda github, _: github.checksums_in.clear(), "download of it with a checksum"),
        (lambda github, _: github.archives.update(x64=b"x", arm64=b"x"), "not be unpacked"),
        (lambda _, patch: patch.setattr(platform, "system", lambda: "Darwin"), "is Darwin"),
    ],
)
def test_without_the_program_nothing_is_launched(steps, sandbox, monkeypatch, spoil, said):
    spoil(sandbox.github, monkeypatch)
    error = steps.start(entry(runs_on="other"), MANY).error
    assert said in error
    assert "'use-jit: true'" in error
    assert sandbox.ec2.instances == []


def test_a_download_with_another_checksum_is_never_run(steps, sandbox):
    other = archive_of({"bin/Runner.Listener": "#!/bin/sh\n"})
    sandbox.github.fault("archive", reply(Answer(200, other)), times=None)
    assert "does not match its checksum" in steps.start(MANY).error
    assert (sandbox.github.registration_tokens, sandbox.ec2.instances) == ({}, [])


def test_a_download_that_fails_in_passing_is_repeated(steps, sandbox):
    sandbox.github.fault("archive", reply(Answer(503)), times=2)
    steps.started(MANY)
    assert len(sandbox.github.calls("archive")) == 3
