"""Serve on shared machines: who gets a seat, and when a machine is given back."""

import itertools
import re

import pytest

from provisioner.errors import Unreachable
from provisioner.model.lease import lease_name
from provisioner.sandbox import Boot
from provisioner.sandbox.github import refuse
from tests.rig.killing import kill_serve_when
from tests.rig.scene import FROM_THE_FILE, OWN_JOB, job, shards
from tests.rig.steps import entry, google, leftovers, shared

pytestmark = pytest.mark.usefixtures("store")

ONE_SEAT = {"aws_type": "g5.xlarge"}


def machine_of(scene, run, name="test"):
    return lease_name(scene.queue.job(run, name).runner_name)


def served(scene, *entries, **inputs):
    result = scene.dispatcher(*entries, **inputs)
    assert result.status == 0, result.log
    assert leftovers(scene.sandbox) == []
    return result


def test_ten_jobs_follow_one_another_on_one_machine_each_with_its_own_runner(scene, sandbox):
    run = scene.submit(*shards(10))
    result = served(scene, shared(**ONE_SEAT, max_machines=1))
    assert scene.conclusion(run) == "success"
    assert len(sandbox.ec2.instances) == 1
    assert len({each.runner_name for each in sandbox.github.jobs if each.run_id == run}) == 10
    assert result.warnings == ""
    [mailbox] = (text for key, text in sandbox.s3.objects.items() if key.endswith("mailbox"))
    assert mailbox.count(".credentials_rsaparams") == 1


@pytest.mark.parametrize(
    ("keys", "jobs", "machines"),
    [
        ({"gpu": "A100", "aws_type": "p4d.24xlarge"}, 8, 1),
        ({"gpu": "A100:2", "aws_type": "p4d.24xlarge"}, 8, 2),
        ({"min_cpus": 24}, 4, 2),
        ({}, 9, 3),
        (ONE_SEAT, 3, 3),
        ({"gpu": None}, 3, 3),
    ],
)
def test_jobs_that_come_together_run_together_on_the_fewest_machines(
    scene, sandbox, keys, jobs, machines
):
    run = scene.submit(*shards(jobs, takes_s=300))
    served(scene, shared(**keys))
    assert len(sandbox.ec2.instances) == machines
    assert max(scene.waited_s(run, f"shard {n}") for n in range(jobs)) < 70


def test_a_fallback_with_more_seats_is_not_bought_once_for_each_job(scene, sandbox):
    sandbox.ec2.sell_out("g5.xlarge")
    scene.submit(*shards(4))
    served(scene, shared(aws_type=["g5.xlarge", "g5.12xlarge"]))
    assert len(sandbox.ec2.instances) == 1


def test_a_scarce_machine_is_kept_while_jobs_are_queued_for_it(scene, sandbox):
    def sell_out_after_it(machine):
        sandbox.machines.launched(machine)
        sandbox.ec2.sell_out()

    sandbox.ec2.on_launch = sell_out_after_it
    run = scene.submit(*shards(5, takes_s=200))
    served(scene, shared(**ONE_SEAT, capacity_wait="2m"))
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("success", 1)


@pytest.mark.parametrize(("after_s", "machines"), [(100, 1), (200, 2)])
def test_a_machine_waits_for_keep_warm_and_no_longer(scene, sandbox, after_s, machines):
    first = scene.submit(job(takes_s=30), job("lint", "ubuntu-latest", takes_s=400))
    scene.at(70 + after_s, lambda: scene.submit(job()))
    served(scene, shared(keep_warm="150s"))
    assert scene.conclusion(first) == "success"
    assert len(sandbox.ec2.instances) == machines


def test_a_machine_that_does_not_end_itself_is_ended(scene, sandbox, monkeypatch):
    run = scene.submit(job())
    scene.when(
        scene.is_running(run),
        lambda: setattr(
            sandbox.machines.seats_beside(scene.queue.job(run, "test").runner_name),
            "_keep_warm_s",
            86400,
        ),
    )
    assert "no job came within 'keep-warm'" in served(scene, shared()).log
    assert scene.elapsed_s < 300


def test_a_label_with_a_run_id_keeps_its_machine_to_that_run(scene, sandbox):
    one, two = (scene.submit(*shards(2, f"gpu-{n}"), run_id=n) for n in (9001, 9002))
    three, four = scene.submit(job()), scene.submit(job())
    other = scene.submit(job("test", "other"))
    served(scene, shared(), shared(runs_on="other"))
    assert machine_of(scene, one, "shard 0") == machine_of(scene, one, "shard 1")
    assert machine_of(scene, two, "shard 0") == machine_of(scene, two, "shard 1")
    assert machine_of(scene, three) == machine_of(scene, four) != machine_of(scene, other)
    assert len(sandbox.ec2.instances) == 4


def test_a_runs_own_machine_is_not_kept_warm_once_the_run_is_over(scene):
    scene.submit(job("test", "gpu-9001"), run_id=9001)
    served(scene, shared(keep_warm="1h"))
    assert scene.elapsed_s < 200


def test_a_companion_does_not_stay_for_keep_warm_and_leaves_nothing(scene, sandbox):
    result = scene.companion(
        job("one"), job("two", needs=["one"]), entries=[shared(keep_warm="1h")]
    )
    assert result.status == 0
    assert (len(sandbox.ec2.instances), leftovers(sandbox)) == (1, [])
    assert scene.elapsed_s < 300


def test_a_machine_of_an_entry_that_has_changed_gets_no_more_jobs(scene, sandbox):
    scene.commit(shared())
    scene.submit(job(takes_s=400))
    scene.at(60, lambda: scene.commit(shared(pre_runner_script="echo mended")))
    scene.at(150, lambda: scene.submit(job()))
    served(scene, **FROM_THE_FILE)
    assert len(sandbox.ec2.instances) == 2


def test_younger_jobs_do_not_keep_a_machine_from_one_that_cannot_use_it(scene, sandbox):
    scene.submit(job())
    scene.at(10, lambda: scene.submit(job("test", "gpu-9001"), run_id=9001))
    scene.at(20, lambda: scene.submit(*shards(20)))
    served(scene, shared(**ONE_SEAT, max_machines=1))
    assert scene.waited_s(9001) < 200


def test_a_machine_takes_jobs_only_in_the_first_half_of_its_life(scene, sandbox):
    run = scene.submit(*shards(4, takes_s=350))
    served(scene, shared(**ONE_SEAT, max_machines=1, max_lifetime="20m"))
    assert scene.conclusion(run) == "success"
    assert len(sandbox.ec2.instances) == 2


def test_a_machine_that_outlives_its_deadline_is_ended_even_in_a_job(scene, sandbox):
    run = scene.submit(job(takes_s=None))
    scene.when(lambda: scene.elapsed_s > 400, lambda: scene.queue.cancel(run, by_force=True))
    scene.at(340, lambda: running.extend(sandbox.ec2.running))
    running = []
    served(scene, shared(max_lifetime="5m"))
    assert (len(sandbox.ec2.instances), running) == (1, [])


def test_a_failed_job_and_a_cancelled_one_end_nobody_elses(scene, sandbox):
    failing, cancelled = scene.submit(job(result="failure")), scene.submit(job(takes_s=900))
    long, later = scene.submit(job(takes_s=400)), []
    scene.at(120, lambda: scene.queue.cancel(cancelled, by_force=False))
    scene.at(200, lambda: later.append(scene.submit(*shards(3))))
    served(scene, shared())
    ends = [scene.conclusion(run) for run in (failing, cancelled, long, *later)]
    assert ends == ["failure", "cancelled", "success", "success"]
    assert len(sandbox.ec2.instances) == 1


def test_a_runner_that_is_not_taken_up_is_placed_again_and_is_no_bad_machine(scene, sandbox):
    first, later = scene.submit(job(takes_s=600)), []

    def drain_it():
        sandbox.machines.seats_beside(scene.queue.job(first, "test").runner_name).is_draining = True
        later.append(scene.submit(job()))

    scene.when(scene.is_running(first), drain_it)
    result = served(scene, shared())
    assert (scene.conclusion(first), len(sandbox.ec2.instances)) == ("success", 2)
    assert 70 < scene.waited_s(later[0]) < 110
    assert "did not take its next runner up" in result.log
    assert result.warnings == ""


def test_a_broken_image_costs_no_more_machines_than_without_share(scene, sandbox):
    sandbox.machines.default = Boot(
        online_after_s=None, console="provisioner: FAILED gpu: found no GPU"
    )
    run = scene.submit(*shards(4))
    result = scene.dispatcher(shared())
    assert (scene.conclusion(run), leftovers(sandbox)) == ("cancelled", [])
    assert 3 <= len(sandbox.ec2.instances) <= 6
    assert "its boot failed at step 'gpu'" in result.warnings


def test_a_spot_loss_runs_every_job_of_the_machine_again_on_demand(scene, sandbox):
    runs = [scene.submit(job(takes_s=200), branch=name) for name in "abc"]
    scene.at(
        100, lambda: sandbox.machines.give_notice(scene.queue.job(runs[0], "test").runner_name)
    )
    served(scene, shared(aws_spot=True))
    assert [(scene.conclusion(r), sandbox.github.runs[r].attempt) for r in runs] == [
        ("success", 2)
    ] * 3
    assert [market for _, market in sandbox.ec2.tried] == ["spot", "on-demand"]


def test_with_the_store_down_no_job_is_ended_and_the_next_follows_once_it_is_back(scene, sandbox):
    first, later = scene.submit(job(takes_s=300)), []
    scene.at(60, lambda: setattr(sandbox.s3, "error", Unreachable("S3 cannot be reached.")))
    scene.at(70, lambda: later.append(scene.submit(job())))
    scene.at(150, lambda: setattr(sandbox.s3, "error", None))
    result = served(scene, shared())
    assert [scene.conclusion(run) for run in (first, *later)] == ["success"] * 2
    assert "could not be sent another runner. S3 cannot be reached." in result.warnings


def test_a_registration_that_github_keeps_refusing_is_not_asked_for_each_round(scene, sandbox):
    first = scene.submit(job(takes_s=600))

    def spoil():
        sandbox.github.fault("mint", refuse(422, "No such label"), times=None)
        scene.submit(job())

    scene.when(scene.is_running(first), spoil)
    scene.dispatcher(shared())
    assert len(sandbox.github.calls("mint")) < 5
    assert (scene.conclusion(first), leftovers(sandbox)) == ("success", [])


def test_a_new_serve_takes_a_shared_machine_over_with_its_jobs(scene, sandbox, monkeypatch):
    run = scene.submit(*shards(12, takes_s=100))
    with kill_serve_when(sandbox, monkeypatch, lambda: scene.elapsed_s > 60):
        scene.dispatcher(shared(max_machines=1))
    for each in (each for each in sandbox.github.jobs if each.name == OWN_JOB.name):
        scene.queue.finish(each, "failure")
    result = served(scene, shared(max_machines=1))
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("success", 1)
    assert "did not take" not in result.log


def test_two_serves_share_one_mailbox_and_end_no_job(scene, sandbox):
    run = scene.submit(*shards(10))
    assert [result.status for result in scene.two_dispatchers(shared(max_machines=1))] == [0, 0]
    assert (scene.conclusion(run), leftovers(sandbox)) == ("success", [])


@pytest.mark.slow
def test_on_compute_engine_runners_come_through_the_metadata_with_no_store(scene, sandbox):
    run, changes = scene.submit(*shards(6)), itertools.count()

    def come_first(call, proceed):
        sandbox.gce.vms[0].body["metadata"]["items"].append(
            {"key": "other", "value": str(next(changes))}
        )
        return proceed()

    sandbox.gce.fault("set_metadata", come_first)
    served(scene, google(gcp_type="g2-standard-48", gpu="L4", share=True, max_machines=1), store="")
    [vm] = sandbox.gce.vms
    assert scene.conclusion(run) == "success"
    assert {"other", "provisioner-lease", "startup-script"} <= vm.metadata.keys()
    assert sandbox.gce.calls("set_metadata")[0].answer.status == 412


def summary_after(scene, listed, jobs):
    scene.sandbox.machines.default = Boot(online_after_s=180)
    scene.submit(*jobs)
    return served(scene, listed, env={"GITHUB_STEP_SUMMARY": str(scene.steps.summary)}).summary


@pytest.mark.parametrize(
    ("keys", "jobs"),
    [
        ({**ONE_SEAT, "max_machines": 1}, shards(6, takes_s=180)),
        ({"gpu": "A100", "aws_type": "p4d.24xlarge"}, shards(8, takes_s=600)),
    ],
)
def test_the_saving_that_a_summary_promises_is_what_share_then_saves(scene, keys, jobs):
    pattern = r"(\d+)% of the paid GPU time was inside jobs: (\d+) of (\d+) GPU"
    without = summary_after(scene, shared(**keys, share=False), jobs)
    with_share = summary_after(scene, shared(**keys), jobs)
    (_, used, paid), (percent, used_then, paid_then) = (
        map(int, re.search(pattern, text).groups()) for text in (without, with_share)
    )
    assert used == used_then == pytest.approx(sum(each.takes_s for each in jobs) / 60, abs=1)
    assert percent == pytest.approx(100 * used / paid_then, abs=3)
    promised = int(re.search(r"and so saved (\d+)%", without)[1])
    assert promised == pytest.approx(100 - 100 * paid_then / paid, abs=5)
    assert "would have needed" not in with_share


def test_no_saving_is_named_where_sharing_would_save_little(scene):
    summary = summary_after(scene, entry(), shards(3, takes_s=1800))
    assert "of the paid GPU time was inside jobs" in summary
    assert "would have needed" not in summary
