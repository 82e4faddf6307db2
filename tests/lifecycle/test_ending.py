"""Every caller ends machines by one rule, so each spares a runner that takes a job as it goes."""

from itertools import pairwise

import pytest

from provisioner.github.client import GitHub
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.sandbox import Boot, github
from provisioner.sandbox.github_state import Run
from tests.rig.killing import kill_serve_when
from tests.rig.scene import job
from tests.rig.steps import entry, leftovers


def stop_by_label(scene, race):
    scene.steps.started(entry())
    race()
    return scene.steps.stop(label="gpu")


def stop_with_no_selector(scene, race):
    scene.steps.started(entry(one_job=False))
    race()
    return scene.steps.stop()


def rollback(scene, race):
    race()
    scene.sandbox.machines.next = [Boot(), *[Boot(online_after_s=None, dies_after_s=9)] * 3]
    return scene.steps.start(entry(count=2))


def start_that_replaces_a_late_machine(scene, race):
    race()
    scene.sandbox.machines.next = [Boot(online_after_s=None), Boot()]
    return scene.steps.started(entry(boot_timeout="30s"))


def reap_of_a_finished_run(scene, race):
    scene.steps.started(entry())
    scene.github.runs[123] = Run(status="completed")
    race()
    return scene.steps.reap()


def reap_of_a_served_machine(scene, race):
    run = scene.submit(job(max_parallel=0))
    with kill_serve_when(scene.sandbox, pytest.MonkeyPatch(), lambda: scene.elapsed_s > 60):
        scene.dispatcher()
    scene.queue.cancel(run, by_force=False)
    race()
    return scene.steps.reap()


def serve(scene, race):
    race()
    run = scene.submit(job(max_parallel=0))
    scene.at(60, lambda: scene.queue.cancel(run, by_force=False))
    with kill_serve_when(scene.sandbox, pytest.MonkeyPatch(), lambda: scene.elapsed_s > 600):
        return scene.dispatcher()


WAITING = [reap_of_a_finished_run, reap_of_a_served_machine, serve]
HURRIED = [stop_by_label, stop_with_no_selector, rollback, start_that_replaces_a_late_machine]


def race_of(scene, outcome, listed_after_s=0):
    """Returns what arms the race: a job takes the first machine's runner as that is removed."""

    def is_the_first(call):
        runner = scene.github.runners.get(int(call.path.rpartition("/")[2]))
        return runner and runner.name == scene.sandbox.ec2.instances[0].lease.runner

    def take(call, proceed):
        runner = scene.github.runners[int(call.path.rpartition("/")[2])]
        scene.github.runs[999] = Run(workflow_id=99)
        taker = scene.github.begin_job(runner, 999)
        runner.busy, taker.runner_name = outcome == "refused", None
        scene.at(
            scene.elapsed_s + listed_after_s, lambda: setattr(taker, "runner_name", runner.name)
        )
        return proceed()

    return lambda: scene.github.fault("delete_runner", take, when=is_the_first)


@pytest.mark.parametrize("outcome", ["refused", "removed"])
@pytest.mark.parametrize("caller", [*HURRIED, *WAITING])
def test_a_runner_that_takes_a_job_as_it_is_removed_keeps_its_machine(scene, caller, outcome):
    caller(scene, race_of(scene, outcome))
    assert 999 in scene.github.runs
    assert scene.sandbox.ec2.instances[0].running


@pytest.mark.parametrize("caller", WAITING)
def test_a_job_that_is_listed_a_minute_late_is_waited_for(scene, caller):
    caller(scene, race_of(scene, "removed", listed_after_s=60))
    assert 999 in scene.github.runs
    assert scene.sandbox.ec2.instances[0].running


@pytest.mark.parametrize("caller", [*HURRIED, *WAITING])
def test_with_no_such_job_the_machine_goes_and_only_reap_and_serve_wait(scene, caller, monkeypatch):
    phases, become = {}, MachineRecord.become

    def watch(record, phase, at):
        become(record, phase, at)
        phases.setdefault(record.machine.id, {}).setdefault(record.phase, at)

    monkeypatch.setattr(MachineRecord, "become", watch)
    caller(scene, lambda: None)
    first = scene.sandbox.ec2.instances[0]
    assert not first.running
    *_, ((before, drained_at), (last, ended_at)) = pairwise(phases[first.id].items())
    assert (before, last) == (Phase.DRAINING, Phase.ENDED)
    assert ended_at - drained_at >= 90 if caller in WAITING else ended_at - drained_at < 10


def test_stop_ends_a_machine_whose_runner_github_will_not_remove(steps, sandbox):
    steps.started(entry())
    sandbox.github.fault("delete_runner", github.refuse(502, "Bad Gateway"), times=4)
    assert steps.stop(entry()).status == 0
    assert leftovers(sandbox) == []


def test_a_bug_in_reading_github_keeps_no_machine_running(steps, sandbox, monkeypatch):
    monkeypatch.setattr(GitHub, "look_up", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="This is a bug"):
        steps.start(entry())
    assert (len(sandbox.ec2.instances), leftovers(sandbox)) == (1, [])
