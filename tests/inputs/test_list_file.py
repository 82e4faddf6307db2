"""runs-on-list as the path of a file."""

import json

import pytest

from provisioner.sandbox import github
from tests.rig.steps import entry, leftovers

LIST = json.dumps([entry(runs_on="from-a-file")]).encode()
COMMIT = "c" * 40


@pytest.fixture(autouse=True)
def workspace(steps, tmp_path):
    folder = tmp_path / "workspace"
    (folder / ".github").mkdir(parents=True)
    steps.env |= {"GITHUB_WORKSPACE": str(folder), "GITHUB_SHA": COMMIT}
    return folder


def starts_and_stops(steps, sandbox, path):
    assert steps.started(runs_on_list=path).outputs["label"] == "from-a-file"
    for mode in ("doctor", "reap", "stop"):
        assert steps.run(mode, [], runs_on_list=path).status == 0
    return leftovers(sandbox) == []


@pytest.mark.parametrize(
    "path", [".github/runners.yml", " ./.github/runners.yml\n", "my list.JSON"]
)
@pytest.mark.moto
def test_the_workspace_is_read_first(steps, sandbox, workspace, path):
    (workspace / path.strip()).write_bytes(LIST)
    assert starts_and_stops(steps, sandbox, path)
    assert sandbox.github.calls("contents") == []


@pytest.mark.parametrize(
    ("path", "where"),
    [
        ("./.github/runners.yaml", ("acme/kernels", ".github/runners.yaml", COMMIT)),
        ("acme/infra/ci/gpu list.yml@release/v2", ("acme/infra", "ci/gpu list.yml", "release/v2")),
    ],
)
@pytest.mark.moto
def test_a_file_that_is_not_checked_out_is_read_from_github(steps, sandbox, path, where):
    sandbox.github.files[where] = LIST
    assert starts_and_stops(steps, sandbox, path)


def test_a_list_that_merely_ends_like_a_path_is_a_list(steps):
    text = "runs-on: gpu\naws-type: g5.xlarge\npre-runner-script: cat a.json"
    assert steps.started(runs_on_list=text).outputs["label"] == "gpu"


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [
        ("missing.yml", None, "'contents: read'"),
        ("../outside.yml", None, "inside the repository"),
        ("empty.yml", b" \n", "which is empty"),
        ("binary.yml", b"\xc3\x28", "is not UTF-8"),
        ("broken.yml", b"[{runs-on: ", "cannot be read"),
    ],
)
def test_a_file_that_cannot_be_read_is_bad_input(steps, sandbox, workspace, path, content, said):
    if content:
        (workspace / path).write_bytes(content)
    result = steps.start(runs_on_list=path)
    assert result.status == 2
    assert said in result.error
    assert sandbox.ec2.instances == []


def test_a_file_that_github_cannot_give_does_not_keep_a_labelled_machine(steps, sandbox):
    steps.started(entry(), entry(runs_on="other"))
    sandbox.github.fault("contents", github.refuse(503, "Down"), times=None)
    assert steps.stop(runs_on_list="runners.yml", label="gpu").status == 2
    assert [instance.tags["Label"] for instance in sandbox.ec2.running] == ["other"]
