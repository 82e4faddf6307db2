"""Which machines are held after a failed job, and what ends a hold."""

import json
import re

import pytest

from provisioner.model import Quota, Refusal
from provisioner.sandbox import Boot
from provisioner.sandbox.github import refuse
from tests.rig.scene import job, shards
from tests.rig.steps import AMI, entry, leftovers, shared

pytestmark = pytest.mark.slow

HOLDING = entry(hold_on_failure="30m", aws_instance_profile="shell")
FAILS = {"takes_s": 5, "result": "failure"}


@pytest.fixture(autouse=True)
def priced(scene, sandbox):
    sandbox.ec2.prices["g5.xlarge", "on-demand"] = 6
    scene.steps.env["GITHUB_STEP_SUMMARY"] = str(scene.steps.summary)


@pytest.fixture
def finish(scene, steps, sandbox):
    """Starts machines for a run, lets its jobs end on them, and returns its variables."""

    def finish(*specs, run_id=123, listed=HOLDING, **details):
        env = {"GITHUB_RUN_ID": str(run_id)}
        sandbox.machines.default = Boot()
        steps.started(listed | {"count": len(specs)}, env=env)
        scene.submit(*specs, run_id=run_id, **details)
        sandbox.clock.sleep(6)
        sandbox.tick()
        return env

    return finish


def running(sandbox, after_s=0):
    sandbox.clock.sleep(after_s)
    sandbox.tick()
    return [machine.id for machine in sandbox.ec2.running]


def test_stop_spares_it_though_it_is_named_and_says_how_when_and_what_for(steps, sandbox, finish):
    finish(job(**FAILS))
    [name] = running(sandbox)
    result = steps.stop(HOLDING, ec2_instance_id=name)
    assert (result.status, running(sandbox)) == (0, [name])
    assert (
        f"provisioner shell {name} --repository acme/kernels --region us-east-1" in result.summary
    )
    assert re.search(r"until 20\d\d-.* UTC, which costs at most &#36;3", result.summary)
    assert "it is held after a failure" in steps.reap().log
    assert (running(sandbox, 1700), running(sandbox, 200)) == ([name], [])


@pytest.mark.parametrize("mode", ["stop", "reap"])
def test_one_that_does_not_end_itself_is_ended_when_its_time_is_up(
    scene, steps, sandbox, finish, mode
):
    scene.queue.on_finish = lambda runner: None
    finish(job(**FAILS))
    assert len(running(sandbox, 1801)) == 1
    steps.run(mode, [HOLDING])
    assert leftovers(sandbox) == []


def test_it_never_passes_the_deadline(steps, sandbox, finish):
    finish(job(**FAILS), listed=HOLDING | {"max-lifetime": "10m"})
    assert "at most $0.9" in steps.stop(HOLDING).warnings


@pytest.mark.parametrize("why", ["success", "cancelled", "a fork", "a spot notice", "no answer"])
def test_nothing_else_is_held(scene, steps, sandbox, finish, why):
    scene.queue.on_finish = lambda runner: None
    result = why if why in ("success", "cancelled") else "failure"
    listed = HOLDING | {"aws-spot": "only"}
    finish(job(takes_s=5, result=result), is_fork=why == "a fork", listed=listed)
    if why == "a spot notice":
        notice = "provisioner: ended: the provider is taking this spot machine back\n"
        sandbox.ec2.running[0].console = notice
    if why == "no answer":
        sandbox.github.fault("jobs", refuse(502, "Bad Gateway"), times=None)
    stopped = steps.stop(HOLDING)
    assert (leftovers(sandbox), "is held" in stopped.log) == ([], False)
    assert stopped.outputs["interrupted"] == json.dumps(why == "a spot notice")


def test_a_red_matrix_holds_two_and_a_later_run_none(steps, sandbox, finish):
    finish(*shards(5, "gpu-123", **FAILS), listed=HOLDING | {"runs-on": "gpu-123"})
    assert steps.stop(label="gpu-123").log.count("is not held: its entry already holds 2") == 3
    first = running(sandbox)
    env = finish(job("a", "gpu-124", **FAILS), run_id=124, listed=HOLDING | {"runs-on": "gpu-124"})
    steps.stop(label="gpu-124", env=env)
    assert (len(first), running(sandbox)) == (2, first)


def test_a_person_lists_it_and_ends_it_sooner(steps, sandbox, finish, cli, env):
    finish(job(**FAILS))
    [name] = running(sandbox)
    [listed] = json.loads(cli("list", "--json").stdout)
    assert (listed["held-seconds-left"], "held" in cli("list").stdout) == (
        pytest.approx(1800, abs=9),
        True,
    )
    env["GITHUB_RUN_ID"] = "123"
    cli("stop", name, "--yes")
    assert running(sandbox) == [name]
    env["GITHUB_RUN_ID"] = ""
    assert (cli("stop", name, "--yes").exit_code, running(sandbox)) == (0, [])


@pytest.mark.parametrize("style", ["dispatcher", "companion"])
def test_serve_holds_two_and_leaves_them_to_end_themselves(scene, steps, sandbox, style):
    specs = [*shards(4, **FAILS), job("passes", takes_s=5)]
    if style == "companion":
        result = scene.companion(*specs, entries=[HOLDING])
    else:
        scene.submit(*specs)
        result = scene.dispatcher(HOLDING)
    held = running(sandbox)
    assert (len(held), len(sandbox.ec2.instances), scene.elapsed_s < 200) == (2, 5, True)
    assert all(f"provisioner shell {name}" in result.summary for name in held)
    scene.dispatcher(HOLDING)
    steps.reap()
    assert (running(sandbox), running(sandbox, 1900)) == (held, [])


def test_one_that_took_another_runs_job_is_still_known_to_be_held(scene, steps, sandbox):
    scene.submit(job(takes_s=5), run_id=7001)
    scene.submit(job(**FAILS), run_id=7002)
    scene.when(lambda: sandbox.ec2.running, lambda: scene.queue.cancel(7001, by_force=False))
    scene.dispatcher(HOLDING | {"max-machines": 1})
    assert [m.lease.served_run.id for m in sandbox.ec2.running] == ["7001"]
    assert "it is held after a failure" in steps.reap().log


@pytest.mark.parametrize("repository", ["acme/kernels", "acme/r0"])
def test_a_queued_job_that_needs_the_room_ends_the_oldest(scene, sandbox, repository):
    scene.add_repositories(1)
    scene.submit(job("first", **FAILS), job("second", takes_s=30, result="failure"))
    listed, every = HOLDING | {"max-machines": 2}, {"workflows": "", "repositories": "all"}
    scene.dispatcher(listed, **every)
    newest = scene.github.jobs[1].runner_name
    run = scene.submit(job(takes_s=5), repository=repository)
    assert "a queued job needs its room" in scene.dispatcher(listed, **every).log
    assert (scene.conclusion(run), scene.peak) == ("success", 2)
    assert [machine.lease.runner for machine in sandbox.ec2.running] == [newest]


@pytest.mark.parametrize("mode", ["start", "serve"])
def test_so_does_one_that_needs_its_quota(scene, steps, sandbox, finish, mode):
    def keep_the_quota():
        quota = Quota(used_by=lambda machine: 1)
        full = Refusal(reason="Full.", remedy="", permanent=False, quota=quota, rules_out=bool)
        sandbox.ec2.refusals = {"g5.xlarge": full} if sandbox.ec2.running else {}

    finish(job(**FAILS))
    scene.when(keep_the_quota, None)
    if mode == "serve":
        scene.submit(job(takes_s=5))
    result = scene.dispatcher() if mode == "serve" else steps.start(entry())
    assert (result.status, [m.running for m in sandbox.ec2.instances]) == (
        0,
        [False, mode == "start"],
    )


def test_a_job_that_lost_its_spot_machine_is_run_again_and_not_held(scene, sandbox):
    run = scene.submit(job(takes_s=100))
    scene.when(
        scene.is_running(run),
        lambda: sandbox.machines.give_notice(scene.queue.job(run, "test").runner_name),
    )
    result = scene.dispatcher(HOLDING | {"aws-spot": True})
    assert (scene.conclusion(run), "is held" in result.log, leftovers(sandbox)) == (
        "success",
        False,
        [],
    )


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("30m", 1800),
        ("1 hour 30 mins", 5400),
        ("45 Minutes", 2700),
        (" 1H ", 3600),
        ("none", 0),
        ("false", 0),
        ("0", 0),
        ("", 0),
        ("90", 90),
    ],
)
def test_the_input_is_the_default_for_each_entry(steps, sandbox, typed, seconds):
    sandbox.machines.default = Boot()
    steps.started(entry(), entry(runs_on="b", hold_on_failure="none"), hold_on_failure=typed)
    assert {m.lease.label: m.lease.hold_s for m in sandbox.ec2.running} == {"gpu": seconds, "b": 0}


@pytest.mark.parametrize(
    ("entries", "inputs", "said"),
    [
        ([entry(hold_on_failure=True)], {}, "such as 90s, 15m"),
        ([entry(hold_on_failure=30)], {}, "Give a unit, such as 30m"),
        ([shared()], {"hold_on_failure": "5m"}, "and 'share' are both set"),
        ([HOLDING | {"one-job": False}], {}, "'one-job' is false"),
        (
            [],
            {"ec2_instance_type": "g5.xlarge", "ec2_image_id": AMI, "hold_on_failure": "5m"},
            "use-jit",
        ),
    ],
)
def test_a_mistake_is_named_before_any_launch(steps, sandbox, entries, inputs, said):
    result = steps.start(*entries, **inputs)
    assert (result.status, said in result.error, sandbox.ec2.instances) == (2, True, [])


def test_a_start_that_a_fork_caused_asks_for_no_hold(steps, sandbox, tmp_path):
    event = {"repository": {"id": 1}, "pull_request": {"head": {"repo": {"id": 2}}}}
    (path := tmp_path / "event.json").write_text(json.dumps(event))
    sandbox.machines.default = Boot()
    steps.started(HOLDING, env={"GITHUB_EVENT_PATH": str(path)})
    [machine] = sandbox.ec2.running
    assert (machine.lease.hold_s, "HOLD_S=" in machine.script) == (0, False)
