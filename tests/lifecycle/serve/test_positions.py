"""Serve as a companion, a dispatcher and a standing command, and how each begins and leaves."""

import json
import signal

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from provisioner.lifecycle.serve import giving_up, loop
from provisioner.runtime.clock import SystemClock
from provisioner.runtime.signals import Interrupt
from provisioner.sandbox import Boot
from provisioner.sandbox.github import refuse
from tests.rig.scene import OWN_JOB, job, shards
from tests.rig.steps import SCOPE, entry, leftovers, runner_of, until


def test_a_dispatcher_leaves_a_run_to_its_companion_until_that_has_died(scene, sandbox):
    run, early = scene.submit(OWN_JOB, job()), []
    companion = scene.queue.job(run, OWN_JOB.name)
    sandbox.github.add_runner(f"provisioner-companion-{run}-{companion.id}", SCOPE, ["x"])
    scene.submit(job("keeps the dispatcher", "ubuntu-latest", takes_s=120))
    scene.at(100, lambda: early.extend(sandbox.ec2.instances))
    scene.at(101, lambda: scene.queue.finish(companion, "failure"))
    scene.dispatcher()
    assert (early, scene.queue.job(run, "test").conclusion) == ([], "success")
    assert leftovers(sandbox) == []


def test_a_companion_marks_itself_for_dispatchers_while_it_runs(scene, sandbox):
    seen = []
    scene.when(scene.is_running(123), lambda: seen.extend(leftovers(sandbox)))
    scene.companion(job())
    assert f"provisioner-companion-123-{scene.queue.job(123, OWN_JOB.name).id}" in seen
    assert leftovers(sandbox) == []


def test_all_workflows_never_includes_the_dispatchers_own(scene, sandbox):
    scene.submit(job(), workflow="Serve")
    run = scene.submit(job("docs", "gpu-5"), workflow="Docs", run_id=5)
    scene.dispatcher(workflows="all")
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("success", 1)


@pytest.mark.parametrize(
    ("specs", "least_s", "most_s"),
    [([], 20, 30), ([job("build", "ubuntu-latest", takes_s=100)], 120, 130)],
)
def test_it_leaves_20_s_after_the_last_job(scene, specs, least_s, most_s):
    scene.submit(*specs)
    scene.dispatcher()
    assert least_s <= scene.elapsed_s <= most_s


def test_a_job_that_has_queued_for_a_day_gets_nothing(scene, sandbox):
    run = scene.submit(job())
    scene.queue.job(run, "test").created_at -= 86400
    sandbox.github.runs[run].updated_at -= 86400
    scene.dispatcher()
    assert (sandbox.ec2.instances, scene.elapsed_s < 60) == ([], True)


def test_a_dispatcher_hands_over_and_its_successor_takes_its_machines(scene, sandbox, monkeypatch):
    monkeypatch.setattr(loop, "_HAND_OVER_AFTER_S", 20)
    run = scene.submit(job())
    assert scene.dispatcher().status == 0
    assert sandbox.github.dispatches == [(scene.queue.workflow_id("Serve"), "refs/heads/main")]
    assert len(sandbox.ec2.running) == 1
    monkeypatch.setattr(loop, "_HAND_OVER_AFTER_S", 3600)
    assert "took over" in scene.dispatcher().log
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("success", 1)
    assert leftovers(sandbox) == []


def test_a_standing_serve_outlasts_an_outage_and_an_empty_queue(scene, sandbox, steps, monkeypatch):
    monkeypatch.setattr(loop, "_REFRESH_AFTER_S", 300)
    scene.queue.workflow_id("CI")
    outage = refuse(503, "Unavailable")
    sandbox.github.fault("*", outage, times=None, when=lambda _: scene.elapsed_s < 100)
    scene.at(250, lambda: scene.submit(job(), run_id=77))
    result = steps.run("serve", [entry()], workflows="CI", forever="on", env={"GITHUB_RUN_ID": ""})
    assert (result.status, scene.conclusion(77)) == (0, "success")
    assert "cannot begin yet" in result.warnings
    assert leftovers(sandbox) == []


def test_the_list_is_read_from_the_repository_by_default(scene, sandbox):
    listed = json.dumps([entry()]).encode()
    sandbox.github.files[sandbox.repository, ".github/runners.yml", "abc"] = listed
    run = scene.submit(job())
    scene.dispatcher(runs_on_list="", env={"GITHUB_SHA": "abc"})
    assert scene.conclusion(run) == "success"


@pytest.mark.parametrize("written", ["ci", "CI, Docs", "[CI]", "- CI\n- Docs", "Docs\nCI\n", "ALL"])
def test_workflows_as_people_write_them(scene, written):
    scene.queue.workflow_id("Docs")
    run = scene.submit(job(takes_s=1))
    scene.dispatcher(workflows=written)
    assert scene.conclusion(run) == "success"


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"workflows": "CI, Tests"}, "'Tests', which is no workflow of acme/kernels. Give 'all'"),
        ({"runs_on_list": ""}, ".github/runners.yml"),
        ({"runs_on_list": "[]"}, "has no entry to serve"),
        ({"runs_on_list": "[{gpu: L4}]"}, "'runs-on'"),
        ({"runs_on_list": "[{runs-on: a, gpu: L4, max-machines: 0}]"}, "'max-machines'"),
        ({"runs_on_list": "[{runs-on: '*', gpu: L4}]"}, "does not tell its jobs apart"),
        ({"runs_on_list": "[{runs-on: [self-hosted, X64], gpu: L4}]"}, "a label of their own"),
        ({"mirror_result": "perhaps"}, "'mirror-result'"),
    ],
)
def test_bad_input_fails_at_once(scene, sandbox, inputs, said):
    scene.submit(job())
    result = scene.dispatcher(**inputs)
    assert (result.status, sandbox.ec2.instances, scene.elapsed_s) == (2, [], 0)
    assert said in result.error


@pytest.mark.parametrize("position", ["companion", "dispatcher"])
def test_a_token_that_cannot_read_jobs_fails_at_once(scene, sandbox, position):
    for operation in ("runs", "run", "jobs"):
        sandbox.github.fault(operation, refuse(403, "Resource not accessible"), times=None)
    result = scene.companion(job()) if position == "companion" else scene.dispatcher()
    assert (result.status, scene.elapsed_s) == (1, 0)
    assert "Actions (read)" in result.error


@pytest.mark.parametrize("arguments", [[], ["--forever"]])
def test_the_command_needs_a_workflow(sandbox, arguments):
    env = {"GITHUB_RUN_ID": None, "GITHUB_TOKEN": sandbox.github.token}
    listed = ["--runs-on-list", json.dumps([entry()])]
    result = CliRunner().invoke(main, ["serve", *listed, *arguments], env=env)
    assert (result.exit_code, "Give --workflow" in result.output) == (2, True)


@pytest.mark.moto
class TestInRealTime:
    @pytest.fixture
    def clock(self):
        return SystemClock()

    @pytest.mark.slow
    def test_a_signal_ends_only_what_was_never_online(self, scene, sandbox, steps):
        sandbox.machines.default, sandbox.machines.next = Boot(), [Boot(online_after_s=None)]
        run = scene.submit(*shards(3, takes_s=None, max_parallel=1))
        env = {"GITHUB_RUN_ID": ""}
        process = steps.spawn("serve", entry(), workflows="CI", forever="true", env=env)
        until(lambda: len(sandbox.ec2.running) == 3 and scene.is_running(run, "shard 0")())
        lists = len(sandbox.github.calls("list_runners"))
        until(lambda: len(sandbox.github.calls("list_runners")) >= lists + 3)
        never_online, *online = sandbox.ec2.running
        (busy,) = (r.name for r in (runner_of(sandbox, m) for m in online) if r.busy)
        process.send_signal(signal.SIGTERM)
        result = steps.finish(process)
        assert "interrupted by SIGTERM" in result.error
        assert (never_online.running, sandbox.ec2.running) == (False, online)
        assert [runner.name for runner in sandbox.github.runners.values()] == [busy]

    @pytest.mark.slow
    def test_a_signal_spares_a_job_that_serve_has_not_seen_begin(self, scene, sandbox, steps):
        sandbox.machines.default = Boot()
        run = scene.submit(job(takes_s=None))
        process = steps.spawn("serve", entry(), workflows="CI", env={"GITHUB_RUN_ID": ""})
        until(lambda: sandbox.tick() or scene.is_running(run)())
        process.send_signal(signal.SIGINT)
        assert "interrupted by SIGINT" in steps.finish(process).error
        assert len(sandbox.ec2.running) == 1

    @pytest.mark.slow
    def test_a_companion_forces_the_cancel_that_ends_it(self, scene, sandbox, steps, monkeypatch):
        scene.submit(OWN_JOB, job(always=True), run_id=sandbox.run_id)
        env = {"RUNNER_NAME": scene.queue.job(123, OWN_JOB.name).runner_name}
        interrupt = Interrupt()
        scene.when(lambda: sandbox.github.calls("cancel"), lambda: interrupt.fire("SIGINT"))
        monkeypatch.setattr(giving_up, "_QUIET_S", 0)
        result = steps.run(
            "serve", [entry(aws_ami="ami-00000000000000000")], env=env, interrupt=interrupt
        )
        assert "there is no machine for 'test'" in result.error
        assert (scene.conclusion(123), leftovers(sandbox)) == ("cancelled", [])
