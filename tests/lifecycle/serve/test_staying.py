"""Serve stays for what is coming, though GitHub shows it late."""

import json

import pytest

from tests.rig.scene import job
from tests.rig.steps import entry, leftovers

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("position", "after_s"), [("dispatcher", 300), ("companion", 700)])
def test_it_waits_for_an_approval_and_launches_nothing_before_it(scene, sandbox, position, after_s):
    early, gated = [], job(needs_approval=True)
    scene.at(after_s, lambda: (early.extend(sandbox.ec2.instances), scene.queue.approve(123)))
    if position == "companion":
        scene.companion(gated)
    else:
        scene.submit(gated, run_id=123)
        scene.dispatcher()
    assert (early, scene.conclusion(123), leftovers(sandbox)) == ([], "success", [])


def test_a_dispatcher_leaves_after_ten_minutes_and_serves_an_approval_days_later(scene, sandbox):
    run = scene.submit(job(needs_approval=True))
    scene.dispatcher()
    assert (sandbox.ec2.instances, 560 < scene.elapsed_s <= 600) == ([], True)
    scene.queue.job(run, "test").created_at -= 60 * 3600
    scene.queue.approve(run)
    scene.dispatcher()
    assert scene.conclusion(run) == "success"


def test_where_no_environment_holds_jobs_a_launch_does_not_wait(scene, sandbox):
    run = scene.submit(job())
    scene.dispatcher()
    assert sandbox.ec2.instances[0].launched_at - scene.queue.job(run, "test").created_at < 5


def test_it_stays_for_a_run_that_its_concurrency_group_holds(scene):
    scene.submit(job("docs", "ubuntu-latest", takes_s=200), workflow="Docs", concurrency="one")
    run = scene.submit(job(), concurrency="one")
    assert scene.conclusion(run) == "pending"
    scene.dispatcher()
    assert scene.conclusion(run) == "success"


def test_it_reads_the_run_that_woke_it_though_no_list_shows_that(scene, sandbox, tmp_path):
    run = scene.submit(job())
    for _ in range(30):
        scene.submit(job("docs", "ubuntu-latest", takes_s=0), workflow="Docs")
    (event := tmp_path / "event").write_text(json.dumps({"workflow_run": {"id": run}}))
    scene.dispatcher(env={"GITHUB_EVENT_PATH": str(event)})
    assert scene.conclusion(run) == "success"


def test_a_rerun_whose_job_waits_for_a_runner_sends_no_event(scene):
    run = scene.submit(job(result="failure"))
    scene.dispatcher()
    events = len(scene.queue.events)
    scene.queue.rerun(run, only_failed=True)
    assert (scene.conclusion(run), len(scene.queue.events)) == ("queued", events)
    scene.dispatcher()  # The schedule wakes it.
    assert scene.conclusion(run) == "failure"


def test_reap_sees_a_job_that_the_lists_by_status_do_not_show_yet(scene, steps, sandbox):
    steps.started(entry(), env={"GITHUB_RUN_ID": "7"})
    scene.submit(job("done", "ubuntu-latest", takes_s=0), run_id=7)
    sandbox.github.lists_lag_s, _ = 3600, scene.submit(job(takes_s=None))
    for runner in sandbox.github.runners.values():
        runner.busy = False
    assert (steps.reap().status, len(sandbox.ec2.running)) == (0, 1)
