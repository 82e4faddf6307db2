"""Spot losses, and "Re-run failed jobs"."""

import pytest

from tests.rig.scene import job
from tests.rig.steps import entry, leftovers

EITHER = entry(aws_spot=True)


def markets(sandbox):
    return [machine.seen_as.market.value for machine in sandbox.ec2.instances]


def lose_its_machine(scene, run, *, with_notice=True):
    def lose():
        name = scene.queue.job(run, "test").runner_name
        if with_notice:
            scene.sandbox.machines.give_notice(name)
        else:
            (machine,) = (m for m in scene.sandbox.ec2.running if m.lease.runner == name)
            machine.end("Server.SpotInstanceTermination")

    scene.when(scene.is_running(run), lose)


@pytest.mark.slow
@pytest.mark.parametrize("with_notice", [True, False])
def test_a_spot_loss_is_run_again_on_demand(scene, sandbox, with_notice):
    run = scene.submit(job(), job("fine", "ubuntu-latest"))
    lose_its_machine(scene, run, with_notice=with_notice)
    assert scene.dispatcher(EITHER).status == 0
    assert (scene.conclusion(run), sandbox.github.runs[run].attempt) == ("success", 2)
    assert markets(sandbox) == ["spot", "on-demand"]
    assert leftovers(sandbox) == []


def test_a_spot_only_entry_stays_so_and_is_run_again_only_once(scene, sandbox):
    run = scene.submit(job())
    lose_its_machine(scene, run)
    scene.when(lambda: sandbox.github.runs[run].attempt == 2, lambda: lose_its_machine(scene, run))
    scene.dispatcher(entry(aws_spot="only"))
    assert (scene.conclusion(run), sandbox.github.runs[run].attempt) == ("failure", 2)
    assert markets(sandbox) == ["spot", "spot"]


@pytest.mark.parametrize("why", ["another job failed", "a newer run"])
def test_a_spot_loss_is_not_run_again(scene, sandbox, why):
    outcome = "success" if why == "a newer run" else "failure"
    run = scene.submit(job(), job("lint", "ubuntu-latest", result=outcome))
    if why == "a newer run":
        scene.submit(job("lint", "ubuntu-latest"))
    lose_its_machine(scene, run)
    scene.dispatcher(EITHER)
    assert (scene.conclusion(run), sandbox.github.runs[run].attempt) == ("failure", 1)


def test_a_companion_fails_with_its_run_so_that_a_rerun_has_it_too(scene, sandbox):
    lose_its_machine(scene, 123)
    result = scene.companion(job(), entries=[EITHER])
    assert result.status == 1
    assert "fails on purpose, because 'test' did not succeed" in result.error
    assert scene.conclusion(123) == "failure"
    scene.queue.rerun(123, only_failed=True)
    assert scene.companion(entries=[EITHER]).status == 0
    assert (scene.conclusion(123), markets(sandbox)) == ("success", ["spot", "on-demand"])


def test_mirror_result_can_be_turned_off(scene):
    assert scene.companion(job(result="failure"), mirror_result="false").status == 0


@pytest.mark.parametrize("is_lost", [True, False])
def test_stop_says_whether_a_machine_was_taken_back(steps, sandbox, is_lost):
    steps.started(EITHER)
    if is_lost:
        sandbox.ec2.running[0].end("Server.SpotInstanceTermination")
    assert steps.stop(EITHER).outputs["interrupted"] == str(is_lost).lower()


@pytest.mark.slow
def test_a_summary_job_that_fails_with_a_lost_one_prevents_no_rerun(scene, sandbox):
    summary = job(
        "summary", "ubuntu-latest", needs=["test"], always=True, result="failure", takes_s=5
    )
    run = scene.submit(job(), summary)
    lose_its_machine(scene, run)
    scene.dispatcher(EITHER)
    assert (sandbox.github.runs[run].attempt, scene.queue.job(run, "test").conclusion) == (
        2,
        "success",
    )


@pytest.mark.slow
def test_a_lost_job_that_is_recorded_as_cancelled_is_run_again(scene, sandbox):
    run = scene.submit(job())
    lose_its_machine(scene, run)
    first = scene.queue.job(run, "test")
    scene.when(scene.is_running(run), lambda: setattr(first, "conclusion", "cancelled"))
    scene.dispatcher(EITHER)
    assert (first.conclusion, sandbox.github.runs[run].attempt) == ("cancelled", 2)


@pytest.mark.parametrize("is_private", [False, True])
@pytest.mark.slow
def test_only_in_a_public_repository_a_dispatcher_waits_for_a_rerun(scene, sandbox, is_private):
    sandbox.github.private, run = is_private, scene.submit(job(result="failure"))
    scene.at(200, lambda: scene.queue.rerun(run, only_failed=True))
    scene.dispatcher()
    assert len(sandbox.ec2.instances) == (1 if is_private else 2)
    assert sandbox.clock.now() - scene.queue.job(run, "test").completed_at <= 600
