"""Which jobs get a machine, how many there are, and when each goes."""

import json

import pytest

from provisioner.github.limiter import Meter
from provisioner.lifecycle.serve.read_budget import ReadBudget
from provisioner.sandbox import Boot
from provisioner.sandbox.github import refuse
from tests.rig.scene import OWN_JOB, job, shards
from tests.rig.steps import SCOPE, entry, leftovers


def minted(sandbox):
    asked = [json.loads(call.body) for call in sandbox.github.calls("mint")]
    return [each["labels"] for each in asked if "companion" not in each["name"]]


def test_a_companion_serves_its_own_run_only(scene, sandbox):
    other = scene.submit(job("theirs", "gpu-9"), run_id=9)
    result = scene.companion(job("build", "ubuntu-latest"), job(needs=["build"]))
    assert result.status == 0
    assert (scene.conclusion(123), scene.conclusion(other)) == ("success", "queued")
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []
    assert result.warnings == ""


def test_a_dispatcher_serves_every_run_of_the_named_workflows(scene, sandbox):
    first, unnamed = scene.submit(job()), scene.submit(job("docs", "gpu-x"), workflow="Docs")
    scene.at(50, lambda: scene.submit(job(), run_id=77))
    assert scene.dispatcher(entry(), entry(runs_on="gpu-x")).status == 0
    assert [scene.conclusion(run) for run in (first, 77, unnamed)] == [*["success"] * 2, "queued"]
    assert len(sandbox.ec2.instances) == 2
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("labels", "is_ours"),
    [
        (["GPU"], True),
        (["self-hosted", "Linux", "x64", "gpu"], True),
        (["cuda"], True),
        (["gpu-77-shard-1"], True),
        (["gpu-78"], False),
        (["gpu-77", "cuda"], False),
        (["self-hosted", "linux"], False),
        (["gpu", "big"], False),
    ],
)
def test_whose_job_it_is_and_the_runner_has_exactly_its_labels(scene, sandbox, labels, is_ours):
    scene.submit(job("test", *labels), run_id=77)
    scene.at(200, lambda: scene.queue.cancel(77, by_force=True))
    scene.dispatcher(entry(runs_on=["gpu", "cuda"]))
    assert minted(sandbox) == ([labels] if is_ours else [])
    assert scene.conclusion(77) == ("success" if is_ours else "cancelled")


def test_the_lease_names_no_run_so_that_stop_leaves_the_machine(scene, sandbox, steps):
    scene.submit(job(takes_s=None), run_id=77)
    scene.when(scene.is_running(77), lambda: setattr(sandbox.github, "token", "ghp_replaced"))
    scene.dispatcher()
    (machine,) = sandbox.ec2.running
    assert machine.lease.run.id == "manual"
    assert machine.lease.served_run.id == "77"
    assert steps.stop(entry(), env={"GITHUB_RUN_ID": "77"}).status == 0
    assert machine.running


def test_max_machines_makes_waves_with_the_oldest_job_first(scene, sandbox):
    older = scene.submit(*shards(3, "gpu-70", takes_s=100), run_id=70)
    scene.at(5, lambda: scene.submit(*shards(2, "gpu-60", takes_s=100), run_id=60))
    scene.dispatcher(entry(max_machines=2))
    assert (scene.conclusion(older), scene.conclusion(60), scene.peak) == ("success", "success", 2)
    assert minted(sandbox) == [["gpu-70"]] * 3 + [["gpu-60"]] * 2


def test_an_idle_runner_of_anyones_is_counted(scene, sandbox):
    sandbox.github.add_runner("theirs", SCOPE, ["gpu", "big"], online=True)
    run = scene.submit(*shards(2, max_parallel=0))
    scene.at(30, lambda: scene.queue.cancel(run, by_force=False))
    scene.dispatcher()
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == ["theirs"]


def test_a_bad_machine_is_replaced_and_affects_only_itself(scene, sandbox):
    sandbox.machines.next = [Boot(online_after_s=None, dies_after_s=20)]
    result = scene.companion(*shards(3))
    assert (result.status, scene.conclusion(123)) == (0, "success")
    assert len(sandbox.ec2.instances) == 4
    assert leftovers(sandbox) == []


def test_a_machine_whose_job_was_cancelled_is_ended_while_it_boots(scene, sandbox):
    sandbox.machines.default = Boot(online_after_s=500)
    run = scene.submit(job())
    scene.when(lambda: sandbox.ec2.running, lambda: scene.queue.cancel(run, by_force=False))
    scene.dispatcher()
    assert (leftovers(sandbox), scene.elapsed_s < 90) == ([], True)


def test_an_online_machine_loses_its_runner_first_and_is_ended_90_s_later(scene, sandbox):
    run, ended = scene.submit(job(matrix="m", max_parallel=0)), []
    scene.at(60, lambda: scene.queue.cancel(run, by_force=False))
    scene.when(
        lambda: sandbox.ec2.instances and not sandbox.ec2.running,
        lambda: ended.append(sandbox.clock.now()),
    )
    scene.dispatcher()
    (removal,) = sandbox.github.calls("delete_runner")
    assert 90 <= ended[0] - removal.at < 110


@pytest.mark.slow
def test_a_job_that_turns_up_on_a_removed_runner_keeps_its_machine(scene, sandbox):
    run, survived = scene.submit(job(matrix="m", max_parallel=0)), []
    scene.at(60, lambda: scene.queue.cancel(run, by_force=False))

    def reveal_a_job_of_another_workflow():
        late = scene.queue.job(scene.submit(OWN_JOB, workflow="Other"), OWN_JOB.name)
        late.runner_name = sandbox.ec2.running[0].lease.runner
        scene.at(600, lambda: survived.extend(sandbox.ec2.running))
        scene.at(610, lambda: scene.queue.finish(late, "success"))

    scene.when(lambda: sandbox.github.calls("delete_runner"), reveal_a_job_of_another_workflow)
    scene.dispatcher()
    assert len(survived) == 1
    assert leftovers(sandbox) == []


@pytest.mark.slow
def test_a_working_runner_that_is_listed_as_idle_is_left_alone(scene, sandbox):
    run = scene.submit(job(takes_s=900))

    def misreport():
        for runner in sandbox.github.runners.values():
            runner.busy = False

    scene.when(scene.is_running(run), misreport)
    scene.dispatcher()
    assert scene.conclusion(run) == "success"
    assert sandbox.github.calls("delete_runner") == []


@pytest.mark.slow
def test_jobs_that_max_parallel_holds_get_a_machine_as_each_one_ends(scene, sandbox):
    counts = []
    scene.at(560, lambda: counts.append(len(sandbox.ec2.running)))
    result = scene.companion(*shards(3, max_parallel=1, takes_s=600))
    assert (scene.conclusion(123), counts) == ("success", [1])
    assert len(sandbox.ec2.instances) == 5
    assert "'max-machines' would cost less" in result.log


@pytest.mark.parametrize("operation", ["jobs", "runs", "list_runners"])
def test_an_outage_is_not_read_as_an_empty_queue(scene, sandbox, operation):
    sandbox.machines.default = Boot(online_after_s=200)
    run, outage = scene.submit(job()), refuse(502, "Bad Gateway")

    def break_down():
        sandbox.github.fault(operation, outage, times=None, when=lambda _: scene.elapsed_s < 400)

    scene.when(lambda: sandbox.ec2.running, break_down)
    result = scene.dispatcher()
    assert (result.status, scene.conclusion(run)) == (0, "success")
    assert len(sandbox.ec2.instances) == 1
    assert result.log.count("could not be read") == (2 if operation == "runs" else 1)


def test_each_change_is_one_line_and_each_job_is_one_row(scene, sandbox, steps, tmp_path):
    result = scene.companion(
        job("a | b"),
        job("fails", result="failure", needs=["a | b"]),
        env={"GITHUB_STEP_SUMMARY": str(steps.summary)},
        evidence_dir=str(tmp_path / "evidence"),
    )
    for change in ("queued", "in progress on", "success on"):
        assert result.log.count(f"The job 'a | b' of run 123: {change}") == 1
    (path,) = (tmp_path / "evidence").glob("*.json")
    rows = json.loads(path.read_text())["jobs"]
    assert [(row["name"], row["result"]) for row in rows] == [
        ("a | b", "success"),
        ("fails", "failure"),
    ]
    assert [row["machine"] for row in rows] == [machine.id for machine in sandbox.ec2.instances]
    assert all(40 <= row["queued-seconds"] <= 50 for row in rows)
    assert "| Run | Job | Label | Queued for | Machine | Result | USD |" in result.summary


def test_runners_can_be_an_organizations(scene, sandbox):
    run, scopes = scene.submit(job()), set()
    runners = sandbox.github.runners
    scene.when(scene.is_running(run), lambda: scopes.update(r.scope for r in runners.values()))
    assert scene.dispatcher(organization="acme").status == 0
    assert (scene.conclusion(run), scopes, leftovers(sandbox)) == ("success", {"orgs/acme"}, [])


def test_a_job_for_another_architecture_gets_no_machine(scene, sandbox):
    run = scene.submit(job("arm", "gpu", "ARM64"), job("intel", "gpu", "X64"))
    scene.at(200, lambda: scene.queue.cancel(run, by_force=False))
    assert scene.dispatcher().log.count("has no machine of the architecture") == 1
    assert minted(sandbox) == [["gpu", "X64"]]


def test_serve_reads_less_once_half_of_the_hourly_limit_is_gone(clock):
    def reads_in_ten_minutes(remaining):
        meter = Meter(remaining=remaining, resets_at=clock.now() + 3000)
        budget = ReadBudget(meter, clock)
        meter.reads = spent = budget.left()
        for _ in range(150):
            clock.sleep(4)
            meter.reads += max(0, budget.left())
        return meter.reads - spent

    ample, under_half, nearly_gone = map(reads_in_ten_minutes, (5000, 2400, 100))
    assert 5000 / 6 > ample > under_half > 100 > nearly_gone


def test_one_failed_read_of_the_environments_delays_a_launch_by_one_round(scene, sandbox):
    sandbox.github.fault("environments", refuse(502, "Bad Gateway"))
    run = scene.submit(job(takes_s=5))
    scene.dispatcher()
    assert sandbox.ec2.instances[0].launched_at - scene.queue.job(run, "test").created_at < 10
