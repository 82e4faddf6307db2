"""Whatever becomes of its machines, what a job can cost has a limit."""

import pytest

from provisioner.sandbox import Boot
from tests.rig.killing import kill_serve_when
from tests.rig.scene import job, shards
from tests.rig.steps import entry, leftovers

pytestmark = pytest.mark.slow

BROKEN = Boot(online_after_s=None, dies_after_s=20)
TAKEN_BACK = Boot(
    online_after_s=None, dies_after_s=20, state_reason="Server.SpotInstanceTermination"
)
NEVER_ASSIGNED = {"matrix": "m", "max_parallel": 0}


def test_a_machine_that_expires_without_a_job_is_a_bad_one(scene, sandbox):
    sandbox.machines.default = Boot(online_after_s=400)
    run = scene.submit(job(**NEVER_ASSIGNED))
    result = scene.dispatcher(entry(max_lifetime="15m"))
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("cancelled", 3)
    assert "reached its deadline before it had a job" in result.warnings
    assert leftovers(sandbox) == []


def test_a_broken_image_costs_forty_shards_one_wave(scene, sandbox):
    sandbox.machines.default = BROKEN
    run = scene.submit(*shards(40))
    result = scene.dispatcher()
    assert scene.conclusion(run) == "cancelled"
    assert 8 <= len(sandbox.ec2.instances) <= 10
    assert "machines in a row did not become a runner for 'gpu'" in result.warnings
    assert leftovers(sandbox) == []


def test_start_has_that_bound_too(steps, sandbox):
    sandbox.machines.default = BROKEN
    result = steps.start(entry(count=12))
    assert (result.status, leftovers(sandbox)) == (1, [])
    assert 12 <= len(sandbox.ec2.instances) <= 14


def test_the_bad_machines_of_a_wave_that_had_good_ones_are_only_replaced(steps, sandbox):
    sandbox.machines.next = [Boot(online_after_s=5)] * 2 + [BROKEN] * 6
    steps.started(entry(count=8))
    assert (len(sandbox.ec2.instances), len(sandbox.ec2.running)) == (14, 8)


def test_after_three_bad_machines_one_is_tried_alone_and_then_the_rest_follow(scene, sandbox):
    sandbox.machines.next = [BROKEN] * 4
    run = scene.submit(*shards(4))
    scene.dispatcher()
    times = [machine.launched_at for machine in sandbox.ec2.instances]
    assert (scene.conclusion(run), len(times)) == ("success", 8)
    assert times[-1] - times[4] >= 40


def test_a_run_that_comes_after_the_image_is_mended_is_served(scene, sandbox):
    sandbox.machines.next = [BROKEN] * 8
    first = scene.submit(*shards(8))
    scene.when(lambda: sandbox.github.calls("cancel"), lambda: scene.submit(job(), run_id=77))
    scene.at(45, lambda: setattr(sandbox.machines, "next", []))
    scene.dispatcher()
    assert (scene.conclusion(first), scene.conclusion(77)) == ("cancelled", "success")


@pytest.mark.parametrize("mode", ["serve", "start"])
def test_spot_machines_that_are_taken_back_while_they_boot_stop_at_six(scene, steps, sandbox, mode):
    sandbox.machines.default, listed = TAKEN_BACK, entry(aws_spot="only", capacity_wait="3h")
    scene.submit(job())
    result = scene.dispatcher(listed) if mode == "serve" else steps.start(listed)
    assert (len(sandbox.ec2.instances), leftovers(sandbox)) == (6, [])
    assert "the most for one job" in result.log
    assert "Allow on-demand machines" in result.log


def test_runners_that_turn_busy_and_vanish_stop_at_six(scene, sandbox):
    def online():
        return [runner for runner in sandbox.github.runners.values() if runner.online]

    def take_the_next():
        for runner in online():
            runner.busy = True
        scene.at(scene.elapsed_s + 10, vanish)

    def vanish():
        sandbox.github.runners.clear()
        sandbox.ec2.running[-1].end(Boot.state_reason)
        scene.when(online, take_the_next)

    scene.when(online, take_the_next)
    run = scene.submit(job(**NEVER_ASSIGNED))
    scene.dispatcher()
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("cancelled", 6)


def test_machines_that_run_other_runs_jobs_do_not_count_against_a_job(scene, sandbox):
    scene.submit(*shards(7, takes_s=40), workflow="Unwatched")
    run = scene.submit(job())
    scene.dispatcher()
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("success", 8)


@pytest.mark.moto
def test_a_launch_that_is_refused_after_all_does_not_begin_the_wait_again(scene, sandbox):
    shortage = "Server.InsufficientInstanceCapacity"
    sandbox.machines.default = Boot(online_after_s=None, dies_after_s=2, state_reason=shortage)
    run = scene.submit(job())
    result = scene.dispatcher(capacity_wait="2m")
    assert (scene.conclusion(run), scene.elapsed_s < 420) == ("cancelled", True)
    assert "within 2m" in result.warnings


def test_the_wait_ends_for_more_jobs_than_max_machines(scene, sandbox):
    sandbox.ec2.sell_out()
    run = scene.submit(*shards(2))
    scene.dispatcher(entry(max_machines=1, capacity_wait="2m"))
    assert (scene.conclusion(run), scene.elapsed_s < 300) == ("cancelled", True)


def test_two_dispatchers_launch_at_most_one_machine_too_many_for_each_job(scene, sandbox):
    sandbox.machines.default = Boot(online_after_s=120)
    run = scene.submit(*shards(2))
    results = scene.two_dispatchers()
    assert [(result.status, result.warnings) for result in results] == [(0, "")] * 2
    assert (scene.conclusion(run), leftovers(sandbox)) == ("success", [])
    assert len(sandbox.ec2.instances) <= 4


@pytest.mark.parametrize("unlisted_for_s", [0, 15])
def test_a_serve_that_follows_a_killed_one_launches_no_twin(
    scene, sandbox, monkeypatch, unlisted_for_s
):
    sandbox.machines.default = Boot(online_after_s=40, unlisted_for_s=unlisted_for_s)
    run = scene.submit(job())
    with kill_serve_when(sandbox, monkeypatch, lambda: sandbox.ec2.running):
        scene.dispatcher()
    scene.dispatcher()
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("success", 1)
