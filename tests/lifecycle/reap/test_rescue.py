"""Jobs that queue for a machine which will never come."""

import json

import pytest

from provisioner.sandbox import ec2, github
from provisioner.sandbox.github_state import Job, Run
from provisioner.sandbox.service import Answer, lose_reply, reply
from tests.rig.steps import SCOPE, entry, in_region, runner_of


@pytest.fixture
def queue(sandbox):
    def queue(*labels, minutes=11, **details):
        run = sandbox.github.runs.setdefault(123, Run(status="queued"))
        created_at = sandbox.clock.now() - minutes * 60
        job = Job(run_id=123, attempt=run.attempt, labels=list(labels), created_at=created_at)
        vars(job).update(details)
        sandbox.github.jobs.append(job)
        return job

    return queue


@pytest.fixture
def stranded(steps, sandbox, queue):
    """A spot machine is lost before its job arrives."""
    steps.started(entry())
    sandbox.ec2.running[0].end("Server.SpotInstanceTermination")
    return queue("self-hosted", "GPU")


def writes(sandbox):
    operations = ("cancel", "force_cancel", "rerun")
    return [call.operation for call in sandbox.github.log if call.operation in operations]


def test_a_stranded_job_is_reported(steps, sandbox, stranded):
    result = steps.reap()
    assert "of run 123 has queued for 11m" in result.warnings
    assert "no machine is behind that label" in result.warnings
    assert "would be cancelled" in steps.reap(rescue="true", dry_run="true").warnings
    assert result.status == 0
    assert writes(sandbox) == []


@pytest.mark.parametrize("own_token", [True, False])
def test_a_run_is_rescued_once(steps, sandbox, stranded, queue, own_token):
    inputs = {"rescue": "true"} | ({} if own_token else {"workflow_token": ""})
    assert "was cancelled and re-run" in steps.reap(**inputs).warnings
    assert writes(sandbox) == ["cancel", "rerun"]
    assert sandbox.github.runs[123].attempt == 2
    queue("gpu")
    assert "rescued once already" in steps.reap(**inputs).warnings
    assert writes(sandbox) == ["cancel", "rerun"]


def test_days_later_the_earlier_attempt_shows_that_the_label_is_ours(steps, sandbox, queue):
    ours = "provisioner-123-1-0123abcd"
    queue("cuda-123-1", status="completed", conclusion="failure", runner_name=ours)
    now = sandbox.clock.now()
    queue("ubuntu-latest", minutes=1, status="completed", conclusion="cancelled", completed_at=now)
    sandbox.github.runs[123].attempt = 2
    queue("cuda-123-2")
    steps.reap(rescue="true")
    assert sandbox.github.runs[123].attempt == 3


@pytest.mark.parametrize(
    ("label", "inputs", "reported"),
    [
        ("gpu-123-1-0a1b", {}, True),
        ("a-123-1-shard2-0a1b", {}, True),
        ("mine", {"label": "mine"}, True),
        ("macos-latest", {}, False),
        ("self-hosted", {}, False),
        ("runs-on=123/runner=gpu", {}, False),
    ],
)
def test_only_our_labels_count(steps, sandbox, queue, label, inputs, reported):
    sandbox.github.add_runner("provisioner-123-1-0123abcd", SCOPE, ["self-hosted", "x"])
    queue(label)
    assert ("has queued" in steps.reap(**inputs).warnings) == reported


@pytest.mark.parametrize("hope", ["young", "booting", "busy", "foreign runner"])
def test_a_job_that_can_still_be_served_is_left(steps, sandbox, stranded, hope):
    if hope == "young":
        stranded.created_at += 120
    elif hope == "foreign runner":
        sandbox.github.add_runner("lab", SCOPE, ["gpu", "self-hosted"], online=True, busy=True)
    else:
        steps.started(entry())
        runner = runner_of(sandbox, sandbox.ec2.running[0])
        runner.online = runner.busy = hope == "busy"
    assert steps.reap(rescue="true").warnings == ""
    assert writes(sandbox) == []


def test_a_shard_is_not_served_by_its_siblings_machine(steps, sandbox, queue):
    started = steps.started(entry(), test_matrix="[{runner: gpu}, {runner: gpu}]")
    lost, kept = json.loads(started.outputs["runners"])
    next(i for i in sandbox.ec2.running if i.id == lost["id"]).end("Server.SpotInstanceTermination")
    sandbox.github.runners.clear()
    queue(lost["runs-on"])
    queue(kept["runs-on"])
    warnings = steps.reap().warnings
    assert lost["runs-on"] in warnings
    assert kept["runs-on"] not in warnings


@pytest.mark.parametrize(
    "obstacle", ["job of it is running", "awaits approval", "not be searched", "not be read"]
)
@pytest.mark.moto
def test_no_rescue_without_certainty(steps, sandbox, stranded, queue, obstacle):
    if "running" in obstacle:
        queue("ubuntu-latest", status="in_progress")
    elif "approval" in obstacle:
        queue("ubuntu-latest", status="waiting")
    elif "searched" in obstacle:
        down = ec2.refuse("InternalError", status=500)
        sandbox.ec2.fault("DescribeInstances", down, times=None, when=in_region("us-west-2"))
    else:
        sandbox.github.fault("list_runners", github.refuse(403, "No"), times=None)
    warnings = steps.reap(rescue="true", aws_region="us-east-1,us-west-2").warnings
    assert obstacle in warnings.partition("The run is not rescued")[2]
    assert writes(sandbox) == []


def test_a_job_that_starts_at_the_last_moment_is_not_cancelled(steps, sandbox, stranded):
    def then_start(call, proceed):
        answer, stranded.status = proceed(), "in_progress"
        return answer

    sandbox.github.fault("jobs", then_start)
    assert "moved on" in steps.reap(rescue="true").warnings
    assert writes(sandbox) == []


def test_a_re_run_whose_reply_is_lost_counts(steps, sandbox, stranded):
    sandbox.github.fault("rerun", lose_reply)
    assert steps.reap(rescue="true").status == 0
    assert sandbox.github.runs[123].attempt == 2


def test_a_rescue_that_fails_says_what_to_do(steps, sandbox, stranded):
    sandbox.github.fault("cancel", github.refuse(403, "Not accessible"), times=2)
    assert "Add 'actions: write'" in steps.reap(rescue="true").error
    stranded.always = True
    sandbox.github.fault("force_cancel", reply(Answer.json(202, {})), times=None)
    result = steps.reap(rescue="true")
    assert result.status == 1
    assert "It was cancelled; re-run all its jobs at" in result.error


def test_a_job_that_survives_the_cancel_is_forced_but_not_while_stop_runs(
    steps, sandbox, clock, stranded, queue
):
    stranded.always = True
    stop = queue("ubuntu-latest", minutes=0, always=True)
    stop_ends_at = clock.now() + 200

    def run_stop(call, proceed):
        if sandbox.github.calls("cancel") and stop.conclusion == "success":
            stop.status = "in_progress" if clock.now() < stop_ends_at else "completed"
        return proceed()

    sandbox.github.fault("jobs", run_stop, times=None)
    assert "repeats the jobs that had succeeded" in steps.reap(rescue="true").warnings
    assert writes(sandbox) == ["cancel", "force_cancel", "rerun"]
    assert stop.conclusion == "success"
    assert stranded.conclusion == "cancelled"


@pytest.mark.parametrize(("is_refused", "actor"), [(False, "acme"), (True, "github-actions[bot]")])
def test_the_re_run_prefers_the_token_whose_events_start_workflows(
    steps, sandbox, stranded, is_refused, actor
):
    if is_refused:
        sandbox.github.fault("rerun", github.refuse(403, "Resource not accessible"))
    assert steps.reap(rescue="true").status == 0
    assert sandbox.github.runs[123].attempt == 2
    assert sandbox.github.runs[123].triggered_by == actor


@pytest.mark.parametrize(("label", "asked"), [("cuda-123-1", "self-hosted"), ("cuda", "cuda")])
@pytest.mark.parametrize("status", ["in_progress", "completed"])
def test_a_job_whose_runner_a_fork_used_up_is_named_with_no_machine_left_to_see(
    steps, sandbox, clock, label, asked, status
):
    github = sandbox.github
    github.runs |= {123: Run(), 9: Run(is_fork=True, status=status, conclusion="failure")}
    waiting = {"run_id": 123, "created_at": clock.now()}
    github.jobs += [Job(**waiting, labels=[label]), Job(**waiting, labels=["somebody-elses"])]
    clock.sleep(7200)
    assert steps.reap().warnings == ""
    used_up = {"runner_name": "provisioner-123-1-0123abcd", "conclusion": "failure"}
    github.jobs.append(Job(run_id=9, labels=[asked], status="completed", **used_up))
    [warning] = steps.reap().warnings.splitlines()
    assert f"for {label!r}, and no machine is behind that label" in warning
