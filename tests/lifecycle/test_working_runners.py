"""GitHub's view of a runner is a hint, and one read never ends a machine that may be working."""

import signal
import threading

import pytest

from provisioner.sandbox import Boot, github
from provisioner.sandbox.github_state import Job, Run
from tests.rig.steps import Hang, entry, leftovers, runner_of, until

THIS_JOB = Job(run_id=123, status="in_progress", runner_name="GitHub Actions 7")
NO_PERMISSION = github.refuse(403, "Resource not accessible by integration")


def give_a_job(sandbox, runner, run_id, *, listed_as=None):
    job = sandbox.github.begin_job(runner, run_id)
    sandbox.github.runs.setdefault(run_id, Run())
    for name, value in (listed_as or {}).items():
        setattr(runner, name, value)
    return job


def on_coming_online(sandbox, react, *, runners=1):
    """Calls react for each of the first runners, before start can see that it is online."""
    met = []

    def look(call, proceed):
        sandbox.tick()
        for runner in list(sandbox.github.runners.values()):
            if runner.online and runner.id not in met and len(met) < runners:
                met.append(runner.id)
                react(runner)
        return proceed()

    sandbox.github.fault("*", look, times=None)


@pytest.mark.parametrize("listed_as", [{"online": False}, {"online": False, "busy": False}])
@pytest.mark.parametrize("one_job", [True, False])
def test_a_runner_with_our_job_is_up_however_it_is_listed(steps, sandbox, listed_as, one_job):
    on_coming_online(sandbox, lambda runner: give_a_job(sandbox, runner, 123, listed_as=listed_as))
    steps.started(entry(boot_timeout="30s", one_job=one_job))
    assert [instance.running for instance in sandbox.ec2.instances] == [True]


def test_a_runner_that_was_online_survives_being_listed_offline_for_a_while(steps, sandbox, clock):
    sandbox.machines.next = [Boot(), Boot(online_after_s=100)]
    began = clock.now()

    def flicker(call, proceed):
        sandbox.tick()
        if len(sandbox.ec2.instances) == 2:
            runner_of(sandbox, sandbox.ec2.instances[0]).online = not 90 < call.at - began < 130
        return proceed()

    sandbox.github.fault("*", flicker, times=None)
    steps.started(entry(count=2, boot_timeout="110s"))
    assert [instance.running for instance in sandbox.ec2.instances] == [True, True]


@pytest.mark.parametrize("listed_as", [{}, {"online": False}, {"online": False, "busy": False}])
def test_a_runner_that_another_runs_job_takes_is_left_to_it_and_replaced(steps, sandbox, listed_as):
    on_coming_online(sandbox, lambda runner: give_a_job(sandbox, runner, 999, listed_as=listed_as))
    result = steps.started(entry(boot_timeout="30s"))
    taken, ours = sandbox.ec2.running
    assert result.outputs["ec2-instance-id"] == ours.id
    assert f"Spared {taken.id}" in result.warnings
    assert "'common-labels'" in result.warnings

    assert steps.stop(entry()).status == 0
    assert leftovers(sandbox) == [taken.id, taken.tags["Name"]]


def test_a_queue_of_other_jobs_cannot_take_machines_without_end(steps, sandbox):
    on_coming_online(sandbox, lambda runner: give_a_job(sandbox, runner, 999), runners=99)
    result = steps.start(entry())
    assert result.status == 1
    assert "took 3 runners in a row" in result.error
    assert result.error.count("Spared") == len(sandbox.ec2.running) == 3


def test_a_runner_for_many_jobs_is_not_replaced_because_it_is_busy(steps, sandbox):
    on_coming_online(sandbox, lambda runner: give_a_job(sandbox, runner, 999))
    steps.started(entry(one_job=False))
    assert len(sandbox.ec2.instances) == 1


@pytest.mark.slow
@pytest.mark.parametrize("github_hangs", [False, True])
@pytest.mark.moto
def test_a_cancelled_start_spares_a_runner_with_another_runs_job(steps, sandbox, github_hangs):
    sandbox.machines.next = [Boot(), Boot(online_after_s=None)]
    on_coming_online(sandbox, lambda runner: give_a_job(sandbox, runner, 999))
    process = steps.spawn("start", entry(count=2))
    until(lambda: sandbox.github.calls("jobs"))
    hang = Hang()
    if github_hangs:
        sandbox.github.faults.clear()
        sandbox.github.fault("*", hang, times=None)
    process.send_signal(signal.SIGINT)
    result = steps.finish(process)
    hang.release.set()
    taken = sandbox.ec2.instances[0]
    assert sandbox.ec2.running == [taken]
    assert f"Spared {taken.id}" in result.error
    assert runner_of(sandbox, taken)


@pytest.mark.parametrize("mode", ["stop", "reap"])
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_job_that_names_the_runner_counts_against_idle(steps, sandbox, mode, is_listed):
    steps.started(entry(one_job=False))
    runner = sandbox.github.runners[1]
    sandbox.github.finish_job(runner, sandbox.github.begin_job(runner, 123))
    job = give_a_job(sandbox, runner, 999, listed_as={"busy": False})
    sandbox.github.runs[123] = Run(status="completed")
    if not is_listed and mode == "reap":
        sandbox.github.runners.clear()
    assert "999" in steps.run(mode, [entry()]).log
    assert len(sandbox.ec2.running) == 1
    job.status = sandbox.github.runs[999].status = "completed"
    steps.run(mode, [entry()])
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("operation", "status"), [("delete_runner", 422), ("delete_runner", 502), ("runs", 502)]
)
def test_reap_ends_an_unexpired_machine_only_once_it_is_shown_idle(
    steps, sandbox, clock, operation, status
):
    steps.started(entry())
    sandbox.github.runs[123] = Run(status="completed")
    sandbox.github.fault(operation, github.refuse(status, "No"), times=None)
    assert steps.reap().status == 0
    assert len(leftovers(sandbox)) == 2
    clock.sleep(7 * 3600)
    steps.reap()
    assert sandbox.ec2.running == []


def test_with_slow_jobs_what_is_certain_ends_first_and_the_sibling_is_spared(
    steps, sandbox, monkeypatch
):
    monkeypatch.setattr("provisioner.lifecycle.ending.retire.ANSWER_WITHIN_S", 0.3)
    steps.started(entry(runs_on="done"))
    steps.started(entry(runs_on="sibling"))
    steps.started(entry(runs_on="booting", one_job=False))
    done, sibling, booting = sandbox.ec2.running
    del sandbox.github.runners[1], sandbox.github.runners[3]
    sandbox.github.jobs += [Job(run_id=123, status="completed")] * 248 + [THIS_JOB]
    give_a_job(sandbox, sandbox.github.runners[2], 123, listed_as={"busy": False})
    answered_first = threading.Event()

    def after_the_first_has_ended(call, proceed):
        until(lambda: not done.running)
        answered_first.set()
        return proceed()

    sandbox.github.fault("jobs", after_the_first_has_ended)
    result = steps.stop()
    assert answered_first.is_set()
    assert sandbox.ec2.running == [sibling, booting]
    assert result.status == 0


@pytest.mark.parametrize("given", [{}, {"label": "gpu"}])
def test_without_the_jobs_a_busy_runner_is_not_ended_on_a_guess(steps, sandbox, given):
    steps.started(entry(count=2))
    busy = sandbox.ec2.running[0]
    give_a_job(sandbox, runner_of(sandbox, busy), 123)
    sandbox.github.fault("jobs", NO_PERMISSION, times=None)
    result = steps.stop(**given)
    assert sandbox.ec2.running == [busy]
    assert f"Spared {busy.id}" in result.warnings
    assert "actions: read" in result.warnings


def test_without_the_jobs_a_runner_that_is_soon_idle_is_ended(steps, sandbox, clock):
    steps.started(entry(one_job=False))
    runner, idle_at = sandbox.github.runners[1], clock.now() + 15

    def lag(call, proceed):
        runner.busy = call.at < idle_at
        return proceed()

    sandbox.github.fault("jobs", NO_PERMISSION, times=None)
    sandbox.github.fault("*", lag, times=None)
    assert steps.stop(entry()).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(("one_job", "is_spared"), [(False, True), (True, False)])
def test_the_lease_says_whether_a_busy_runner_can_have_moved_on(
    steps, sandbox, clock, one_job, is_spared
):
    steps.started(entry(one_job=one_job))
    job = sandbox.github.begin_job(sandbox.github.runners[1], 123)
    job.status, job.completed_at = "completed", clock.now()
    clock.sleep(300)
    steps.stop(entry())
    assert bool(sandbox.ec2.running) == is_spared
    assert not any(b"ephemeral" in call.answer.body for call in sandbox.github.log)
