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
    sandbox.github.runs[123].status, sandbox.github.runs[123].attempt = "queued", 2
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
