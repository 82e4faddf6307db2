"""A job that can get no machine has its run cancelled, with the reason."""

import pytest

from provisioner.sandbox import Boot
from provisioner.sandbox.ec2 import refuse
from provisioner.sandbox.service import lose_request
from tests.rig.scene import job, shards
from tests.rig.steps import SCOPE, entry, leftovers

G_ON_DEMAND = "L-DB2E81BA"


@pytest.mark.slow
@pytest.mark.moto
def test_a_sold_out_job_is_cancelled_after_the_wait_and_holds_up_no_other(scene, sandbox, steps):
    sandbox.ec2.sell_out("g5.xlarge")
    run = scene.submit(job(), job("other", "l4", takes_s=150))
    result = scene.dispatcher(
        entry(),
        entry(runs_on="l4", aws_type="g6.xlarge"),
        capacity_wait="1m",
        env={"GITHUB_STEP_SUMMARY": str(steps.summary)},
    )
    assert (result.status, scene.conclusion(run)) == (0, "cancelled")
    other = scene.queue.job(run, "other")
    assert other.conclusion == "success"
    assert other.started_at - other.created_at < 60
    assert "InsufficientInstanceCapacity" in result.summary
    ((_, status),) = sandbox.github.statuses
    assert status["target_url"].endswith(f"/actions/runs/{max(sandbox.github.runs)}")
    assert leftovers(sandbox) == []


@pytest.mark.slow
@pytest.mark.moto
def test_a_quota_makes_waves_and_is_no_failure_however_long_they_take(scene, sandbox):
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 8
    result = scene.companion(*shards(3, takes_s=70), capacity_wait="45s")
    assert (result.status, scene.conclusion(123), scene.peak) == (0, "success", 2)
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_permanent_refusal_cancels_after_a_minute_and_by_force_if_need_be(scene, sandbox):
    run = scene.submit(job(always=True))
    result = scene.dispatcher(entry(aws_ami="ami-00000000000000000"))
    assert (scene.conclusion(run), scene.elapsed_s < 150) == ("cancelled", True)
    assert len(sandbox.github.calls("cancel")) == len(sandbox.github.calls("force_cancel")) == 1
    assert result.warnings.count("there is no machine for 'test'") == 1
    assert "ami-00000000000000000" in result.warnings


def test_the_third_bad_machine_cancels_the_run_and_fails_its_companion(scene, sandbox):
    sandbox.machines.default = Boot(online_after_s=None, dies_after_s=20)
    result = scene.companion(job())
    assert (result.status, scene.conclusion(123)) == (1, "cancelled")
    assert len(sandbox.ec2.instances) == 3
    assert "there is no machine for 'test'" in result.error
    assert leftovers(sandbox) == []


@pytest.mark.slow
def test_a_runner_that_gets_no_job_for_ten_minutes_is_a_bad_machine(scene, sandbox):
    run = scene.submit(job(matrix="m", max_parallel=0))
    result = scene.dispatcher()
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("cancelled", 3)
    assert "GitHub gave it no job" in result.warnings
    assert leftovers(sandbox) == []


def test_nothing_is_cancelled_while_someone_elses_online_runner_fits(scene, sandbox):
    theirs = sandbox.github.add_runner("theirs", SCOPE, ["gpu"], online=True, busy=True)
    run = scene.submit(job())
    scene.at(100, lambda: setattr(theirs, "busy", False))
    scene.dispatcher(entry(aws_ami="ami-00000000000000000"))
    assert scene.conclusion(run) == "success"


@pytest.mark.parametrize("operation", ["*", "RunInstances"])
@pytest.mark.moto
def test_a_fault_in_our_credentials_fails_serve_and_cancels_nothing(scene, sandbox, operation):
    sandbox.ec2.fault(operation, refuse("AuthFailure", status=401), times=None)
    run = scene.submit(job())
    result = scene.dispatcher()
    assert (result.status, scene.conclusion(run)) == (1, "queued")
    assert "AuthFailure" in result.error
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("allowed", [False, True])
def test_only_an_entry_that_allows_forks_serves_one(scene, sandbox, allowed):
    run = scene.submit(job(), is_fork=True)
    result = scene.dispatcher(entry(allow_forks=allowed))
    assert scene.conclusion(run) == ("success" if allowed else "cancelled")
    assert len(sandbox.ec2.instances) == allowed
    assert ("lacks 'allow-forks: true'" in result.warnings) != allowed


def test_a_runner_that_a_fork_takes_is_no_bad_machine(scene, sandbox):
    forks = [scene.submit(job(), workflow="Unwatched", is_fork=True) for _ in range(3)]
    run = scene.submit(job())
    result = scene.dispatcher()
    assert [scene.conclusion(each) for each in (*forks, run)] == [*["failure"] * 3, "success"]
    assert result.warnings == ""
    assert leftovers(sandbox) == []


def test_registrations_that_keep_vanishing_do_not_launch_for_ever(scene, sandbox):
    def drop_the_next():
        sandbox.github.runners.clear()
        scene.when(lambda: sandbox.ec2.running and sandbox.github.runners, drop_the_next)

    drop_the_next()
    run = scene.submit(job())
    result = scene.dispatcher()
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("cancelled", 6)
    assert "lost its runner" in result.warnings


@pytest.mark.slow
@pytest.mark.moto
def test_the_oldest_job_is_first_when_a_quota_is_freed(scene, sandbox):
    sandbox.ec2.account.quotas[G_ON_DEMAND], sandbox.ec2.shutdown_s = 4, 0
    sandbox.machines.default = Boot(online_after_s=15)
    runs = [74, 73, 72, 71]
    for place, run in enumerate(runs):
        scene.at(4 * place, lambda r=run: scene.submit(job("t", f"gpu-{r}", takes_s=5), run_id=r))
    scene.dispatcher()
    names = [machine.tags["provisioner:runner"] for machine in sandbox.ec2.instances]
    assert [int(name.split("-")[1]) for name in names] == runs


@pytest.mark.slow
def test_a_run_is_not_cancelled_between_two_of_its_hosted_jobs(scene, sandbox):
    hosted = (
        job("build", "ubuntu-latest", takes_s=90),
        job("unit", "ubuntu-latest", needs=["build"]),
    )
    run = scene.submit(job(), *hosted, is_fork=True)
    result = scene.dispatcher()
    unit, (cancel,) = scene.queue.job(run, "unit"), sandbox.github.calls("cancel")
    assert (unit.conclusion, cancel.at - unit.completed_at >= 60) == ("success", True)
    assert "The run is not cancelled while it has other jobs" in result.log


@pytest.mark.moto
@pytest.mark.parametrize(("spot", "quota"), [(False, G_ON_DEMAND), ("only", "L-3819A6DF")])
@pytest.mark.slow
def test_a_permanent_refusal_is_asked_again_for_the_next_run(scene, sandbox, spot, quota):
    def mend():
        sandbox.ec2.account.quotas[quota] = 8
        scene.submit(job(takes_s=1), run_id=77)

    sandbox.ec2.account.quotas[quota], sandbox.machines.default = 0, Boot()
    first = scene.submit(job())
    scene.when(lambda: sandbox.github.calls("cancel"), mend)
    scene.dispatcher(entry(aws_spot=spot))
    assert (scene.conclusion(first), scene.conclusion(77)) == ("cancelled", "success")


def test_a_label_that_github_refuses_cancels_only_its_own_run(scene, sandbox):
    odd, run = scene.submit(job("odd", "gpu-70-" + "x" * 300), run_id=70), scene.submit(job())
    result = scene.dispatcher(entry(max_machines=1, capacity_wait="0"))
    assert (scene.conclusion(odd), scene.conclusion(run)) == ("cancelled", "success")
    assert "GitHub refused a runner with the labels" in result.warnings


@pytest.mark.slow
@pytest.mark.parametrize("first", ["l4", "ubuntu-latest"])
def test_max_parallel_across_entries_blames_no_machine(scene, sandbox, first):
    held = {"matrix": "m", "max_parallel": 1}
    run = scene.submit(job("first", first, takes_s=1000, **held), job("second", "h100", **held))
    result = scene.dispatcher(entry(runs_on="l4"), entry(runs_on="h100"))
    assert (scene.conclusion(run), result.warnings) == ("success", "")
    assert sum(machine.lease.label == "h100" for machine in sandbox.ec2.instances) == 2


def test_each_workflow_has_its_own_status_which_a_served_rerun_turns_green(scene, sandbox):
    sandbox.ec2.sell_out()
    run, _ = scene.submit(job()), scene.submit(job(), workflow="Docs")
    scene.dispatcher(workflows="all", capacity_wait="0")
    sandbox.ec2.restock()
    scene.queue.rerun(run, only_failed=False)
    scene.dispatcher(workflows="all")
    latest = {status["context"]: status["state"] for _, status in sandbox.github.statuses}
    assert latest == {"provisioner / 1.yml": "success", "provisioner / 2.yml": "error"}


def test_a_cancel_that_failed_is_repeated_without_force(scene, sandbox):
    sandbox.github.fault("cancel", lose_request, times=4)
    run = scene.submit(job(), is_fork=True)
    scene.dispatcher()
    assert (scene.conclusion(run), sandbox.github.calls("force_cancel")) == ("cancelled", [])
