"""Which entry a job gets, and what is said of a job that gets none."""

import json

import pytest

from provisioner.lifecycle.labels import EntryChooser
from provisioner.model import Request
from tests.rig.scene import FROM_THE_FILE, job
from tests.rig.steps import SCOPE, entry, leftovers

ENTRIES = ["multi-gpu gpu", "gpu", "aws_*", "aws_cuda-*", "aws_cuda-9", "self-hosted l4", "u*"]


@pytest.mark.parametrize(
    ("asked", "chosen"),
    [
        ("gpu", "gpu"),
        ("GPU Multi-GPU", "multi-gpu gpu"),
        ("multi-gpu", "multi-gpu gpu"),
        ("self-hosted", None),
        ("self-hosted Linux X64", None),
        ("self-hosted l4-77", "self-hosted l4"),
        ("Linux arm64 gpu-77-2", "gpu"),
        ("l4-78", None),
        ("aws_cuda-123-1", "aws_cuda-*"),
        ("aws_cuda-9", "aws_cuda-9"),
        ("aws_rocm", "aws_*"),
        ("aws_rocm gpu", None),
        ("ubuntu-latest", None),
        ("ubuntu-24.04-arm", None),
        ("ubuntu-24.04-gpu", "u*"),
    ],
)
def test_the_closest_entry_wins(asked, chosen):
    chooser = EntryChooser([Request(labels=tuple(each.split()), sources=()) for each in ENTRIES])
    fitting = chooser.fitting(asked.split(), "77")
    assert (" ".join(fitting[0].labels) if fitting else None) == chosen


@pytest.mark.parametrize(
    ("labels", "is_fork"),
    [(["self-hosted", "l4-77"], False), (["aws_cuda-123-1"], False), (["aws_cuda-123-1"], True)],
)
def test_the_jobs_of_real_workflows_are_served_unchanged(scene, sandbox, labels, is_fork):
    scene.commit(entry(runs_on="l4"), entry(runs_on="aws_cuda-*", allow_forks=is_fork))
    scene.submit(job("test", *labels), run_id=77, is_fork=is_fork)
    assert scene.dispatcher(**FROM_THE_FILE).warnings == ""
    assert (scene.conclusion(77), leftovers(sandbox)) == ("success", [])


@pytest.mark.parametrize(
    ("labels", "has_ours"), [(["self-hosted", "l4", "gpu"], True), (["l44"], False)]
)
@pytest.mark.slow
def test_a_job_that_nothing_fits_is_named_and_never_cancelled(scene, sandbox, labels, has_ours):
    run = scene.submit(job("test", *labels), job("refused", "h100"), is_fork=True)
    result = scene.dispatcher(entry(runs_on="h100"), entry(runs_on="l4"))
    assert (result.status, scene.conclusion(run), scene.elapsed_s <= 300) == (0, "queued", True)
    assert f"[{', '.join(labels)}], so run {run} waits with 'test'" in result.warnings
    assert "The nearest entry has [l4]" in result.warnings
    assert [status["state"] for _, status in sandbox.github.statuses] == ["error"] * has_ours


@pytest.mark.slow
def test_a_job_that_waits_for_someone_elses_runner_is_not_named(scene, sandbox):
    theirs = sandbox.github.add_runner("theirs", SCOPE, ["mac"], online=True, busy=True)
    run = scene.submit(job("build", "mac"), job(needs=["build"]))
    scene.at(330, lambda: setattr(theirs, "busy", False))
    assert (scene.dispatcher().warnings, scene.conclusion(run)) == ("", "success")


@pytest.mark.slow
def test_an_idle_runner_that_never_takes_the_job_is_not_counted_on_for_ever(scene, sandbox):
    theirs = sandbox.github.add_runner("theirs", SCOPE, ["gpu"], online=True, group_id=2)
    sandbox.github.queue.shut_out.add(theirs.group_id)
    run = scene.submit(job(), job("next", needs=["test"]))
    scene.dispatcher()
    assert (scene.conclusion(run), scene.waited_s(run) < 240) == ("success", True)
    assert scene.waited_s(run, "next") < 60


@pytest.mark.slow
def test_a_dispatcher_takes_up_a_changed_file_and_keeps_the_last_good_one(scene, sandbox):
    scene.commit(entry())
    run = scene.submit(job("new", "gpu", "l4"), job(needs=["new"]))
    scene.at(100, lambda: scene.commit(entry(), entry(runs_on=["l4", "gpu"])))
    scene.at(170, lambda: scene.commit(entry(max_machines="lots")))
    result = scene.dispatcher(**FROM_THE_FILE)
    assert (result.status, scene.conclusion(run)) == (0, "success")
    assert scene.waited_s(run, "new") < 100 + 60 + 40
    assert result.warnings.count("goes on with the entries that it last read") == 1
    assert [status["state"] for _, status in sandbox.github.statuses] == ["error", "success"]


@pytest.mark.parametrize("was_edited", [False, True])
@pytest.mark.slow
def test_the_branch_replaces_a_checked_out_file_unless_a_step_wrote_that(
    scene, tmp_path, was_edited
):
    scene.commit(entry())
    scene.commit(entry(runs_on="l4"))
    (tmp_path / ".github").mkdir()
    (tmp_path / ".github/runners.yml").write_text(json.dumps([entry()]) + " " * was_edited)
    run = scene.submit(job("test", "l4"))
    scene.dispatcher(runs_on_list="", env={"GITHUB_SHA": "abc", "GITHUB_WORKSPACE": str(tmp_path)})
    assert scene.conclusion(run) == ("queued" if was_edited else "success")


WORKFLOW = """
on: push
jobs:
  lint: {runs-on: ubuntu-latest}
  fine: {runs-on: [self-hosted, "l4-${{ github.run_id }}"]}
  chosen: {runs-on: "${{ needs.pick.outputs.label }}"}
  theirs: {runs-on: {labels: mac}}
  rows:
    runs-on: ${{ matrix.on }}
    strategy: {matrix: {on: [l4, ROW], include: [{on: windows-2025}]}}
"""
STARTS_ITS_OWN = "jobs: {up: {steps: [{with: {gpu: L4}}]}, test: {runs-on: own-label}}"


@pytest.mark.moto
@pytest.mark.parametrize("is_cloned", [True, False])
@pytest.mark.parametrize(
    ("row", "status", "said"),
    [
        ("l4", 0, "2 fit an entry"),
        ("l44", 0, "'rows' in ci.yml asks for [l44], which no entry and no runner has"),
        ("[self-hosted, l4, gpu]", 1, "The nearest entry has [l4]"),
    ],
)
def test_doctor_finds_the_mistake_beforehand(
    scene, steps, sandbox, tmp_path, is_cloned, row, status, said
):
    scene.commit(entry(runs_on="l4"))
    sandbox.github.add_runner("theirs", SCOPE, ["mac"])
    for name, text in {"ci": WORKFLOW.replace("ROW", row), "own": STARTS_ITS_OWN}.items():
        scene.queue.workflow_id(name)
        path = f".github/workflows/{name}.yml"
        if is_cloned:
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)
        else:
            sandbox.github.files[sandbox.repository, path, "abc"] = text.encode()
    env = {"GITHUB_SHA": "abc", "GITHUB_WORKSPACE": str(tmp_path)}
    result = steps.run("doctor", [], runs_on_list=".github/runners.yml", env=env)
    assert (result.status, said in result.log) == (status, True), result.log
    assert result.log.count("asks for") == (row != "l4")


@pytest.mark.slow
def test_a_job_whose_only_runner_never_takes_it_is_named_too(scene, sandbox):
    sandbox.github.add_runner("theirs", SCOPE, ["mac"], online=True, group_id=2)
    scene.queue.shut_out.add(2)
    scene.submit(job("build", "mac"))
    assert "theirs takes no job" in scene.dispatcher().warnings
    assert scene.elapsed_s <= 300
