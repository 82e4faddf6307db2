"""What reap does with the machines and runners of a serve that has died."""

import pytest

from provisioner.sandbox.github import refuse
from tests.rig.killing import kill_serve_when
from tests.rig.scene import job, shards
from tests.rig.steps import SCOPE, entry, leftovers


@pytest.fixture
def abandon(scene, sandbox, monkeypatch):
    def abandon(*specs, **keys):
        run = scene.submit(*specs)
        with kill_serve_when(sandbox, monkeypatch, lambda: scene.elapsed_s > 60):
            scene.dispatcher(entry(**keys))
        sandbox.clock.sleep(1800)
        return run

    return abandon


def test_a_machine_with_nothing_to_do_is_ended(scene, sandbox, steps, abandon):
    run = abandon(job(max_parallel=0))
    assert steps.reap(entry()).status == 0
    assert len(sandbox.ec2.running) == 1, "A job is still queued for it."
    scene.queue.cancel(run, by_force=False)
    assert "has nothing to do" in steps.reap(entry()).log
    assert leftovers(sandbox) == []


def test_a_working_machine_stays_and_its_labels_are_not_rescued(scene, sandbox, steps, abandon):
    run = abandon(*shards(2, takes_s=None), max_machines=1)
    next(iter(sandbox.github.runners.values())).busy = False
    assert steps.reap(entry(), rescue="true").status == 0
    assert (len(sandbox.ec2.running), scene.conclusion(run)) == (1, "in_progress")


def test_nothing_is_ended_while_the_jobs_cannot_be_read(scene, sandbox, steps, abandon):
    scene.queue.cancel(abandon(job(max_parallel=0)), by_force=False)
    sandbox.github.fault("runs", refuse(502, "Bad Gateway"), times=None)
    steps.reap(entry())
    assert len(sandbox.ec2.running) == 1


def test_the_marker_of_a_companion_goes_with_its_run(scene, sandbox, steps):
    run = scene.submit(job("serve", "ubuntu-latest", takes_s=None))
    sandbox.github.add_runner(f"provisioner-companion-{run}-1", SCOPE, ["provisioner-companion"])
    steps.reap(entry())
    assert len(sandbox.github.runners) == 1
    scene.queue.cancel(run, by_force=False)
    steps.reap(entry())
    assert leftovers(sandbox) == []
