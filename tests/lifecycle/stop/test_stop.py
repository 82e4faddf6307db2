"""Stop: what it ends, what it spares, and when it fails."""

import shlex

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from provisioner.sandbox import Boot, ec2, github
from provisioner.sandbox.github_state import Job
from provisioner.sandbox.service import lose_reply, lose_request
from tests.rig.steps import SCOPE, WEST, Hang, entry, in_region, leftovers, runner_of

THIS_JOB = Job(run_id=123, status="in_progress", runner_name="GitHub Actions 7")
DENIED = ec2.refuse("UnauthorizedOperation", status=403)


def labels_running(sandbox):
    return sorted(instance.tags["Label"] for instance in sandbox.ec2.running)


@pytest.mark.parametrize("by", ["list", "label", "id", "nothing"])
@pytest.mark.moto
def test_stop_ends_the_machine_and_can_run_twice(steps, sandbox, by):
    sandbox.github.jobs.append(THIS_JOB)
    outputs = steps.started(entry()).outputs
    inputs = {
        "list": {"runs_on_list": "runs-on: gpu"},
        "label": {"label": "GPU"},
        "id": {"ec2_instance_id": outputs["ec2-instance-id"]},
        "nothing": {"label": "", "ec2_instance_id": "", "runs_on_list": ""},
    }[by]
    for _ in range(2):
        result = steps.stop(env={"GITHUB_RUN_ATTEMPT": "2"}, **inputs)
        assert result.status == 0
        assert result.warnings == ""
        assert leftovers(sandbox) == []
    assert len(sandbox.ec2.calls("TerminateInstances")) == 1


@pytest.mark.parametrize("inputs", [{"label": "gpu"}, {}])
def test_other_runs_and_repositories_under_the_label_are_spared(steps, sandbox, inputs):
    for env in ({"GITHUB_RUN_ID": "1234"}, {"GITHUB_RUN_ID": ""}, {"GITHUB_REPOSITORY": "acme/x"}):
        steps.started(entry(), env=env)
    sandbox.github.add_runner("somebody-elses", SCOPE, ["gpu"])
    others = leftovers(sandbox)
    steps.started(entry())
    assert steps.stop(**inputs).status == 0
    assert leftovers(sandbox) == others


def test_a_label_is_never_a_pattern(steps, sandbox):
    steps.started(entry(runs_on="gpu-a"), entry(runs_on="gpu-*"))
    steps.stop(label="gpu-*")
    assert labels_running(sandbox) == ["gpu-a"]


def test_a_lane_of_a_matrix_ends_only_its_own_machine(steps, sandbox):
    steps.started(entry(runs_on=["lane-1", "shared"]))
    steps.started(entry(runs_on=["lane-2", "lane-1", "shared"]))
    result = steps.stop(entry(runs_on=["lane-1", "shared"]))
    assert labels_running(sandbox) == ["lane-2"]
    assert len(sandbox.github.runners) == 1
    assert "'lane-2', which was not selected" in result.log


def test_an_empty_list_ends_nothing(steps, sandbox):
    steps.started(entry())
    assert steps.stop(runs_on_list="[]").status == 0
    assert labels_running(sandbox) == ["gpu"]


def test_a_list_without_labels_ends_the_machines_whose_labels_were_made_up(steps, sandbox):
    unlabelled = entry(runs_on=None)
    label = steps.started(unlabelled, unlabelled).outputs["label"]
    assert len(set(labels_running(sandbox))) == 2
    steps.stop(unlabelled, unlabelled, label=label)
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("status", ["queued", "in_progress", "waiting"])
def test_with_no_selector_unfinished_siblings_keep_their_runners(steps, sandbox, status):
    steps.started(entry(runs_on="done"))
    steps.started(entry(runs_on="sibling"))
    del sandbox.github.runners[1]
    minted = sandbox.github.add_runner("provisioner-123-1-0000aaaa", SCOPE, ["launching"])
    sandbox.github.jobs += [THIS_JOB, Job(run_id=123, status=status)]
    result = steps.stop()
    assert result.status == 0
    assert labels_running(sandbox) == ["sibling"]
    assert sandbox.ec2.running[0].id in result.warnings
    assert list(sandbox.github.runners) == [2, minted.id]


def test_a_sibling_on_our_runner_is_not_taken_for_the_stop_job(steps, sandbox):
    steps.started(entry())
    sandbox.github.begin_job(sandbox.github.runners[1], 123)
    steps.stop()
    assert labels_running(sandbox) == ["gpu"]


def test_a_runner_busy_with_another_runs_job_is_spared_until_it_expires(steps, sandbox, clock):
    steps.started(entry(max_lifetime="1h"))
    sandbox.github.begin_job(sandbox.github.runners[1], 999)
    result = steps.stop(entry())
    assert result.status == 0
    assert labels_running(sandbox) == ["gpu"]
    assert "busy with a job of another run" in result.warnings
    assert not sandbox.github.calls("delete_runner")

    clock.sleep(3601)
    assert steps.stop(entry()).status == 0
    assert labels_running(sandbox) == []


def test_a_runner_for_many_jobs_that_has_moved_on_to_another_run_is_spared(steps, sandbox, clock):
    steps.started(entry(one_job=False))
    runner = sandbox.github.runners[1]
    sandbox.github.finish_job(runner, sandbox.github.begin_job(runner, 123))
    clock.sleep(300)
    sandbox.github.begin_job(runner, 999)
    steps.stop(entry())
    assert labels_running(sandbox) == ["gpu"]


def test_a_busy_runner_of_this_run_is_ended_and_then_waited_out(steps, sandbox):
    steps.started(entry())
    runner = sandbox.github.runners[1]
    sandbox.github.begin_job(runner, 123)
    sandbox.github.jobs.append(Job(run_id=123, attempt=2))
    alive_at_removal = []

    def release_in_time(call, proceed):
        alive_at_removal.append(len(sandbox.ec2.running))
        runner.busy = len(alive_at_removal) < 5
        return proceed()

    sandbox.github.fault("delete_runner", release_in_time, times=None)
    assert steps.stop(entry()).status == 0
    assert alive_at_removal == [0] * 5
    assert leftovers(sandbox) == []


def test_a_runner_that_stays_busy_only_warns(steps, sandbox):
    steps.started(entry())
    sandbox.github.begin_job(sandbox.github.runners[1], 123)
    result = steps.stop(entry())
    assert result.status == 0
    assert labels_running(sandbox) == []
    assert "was not removed" in result.warnings


def test_jobs_are_read_with_the_pat_when_the_workflow_token_may_not(steps, sandbox):
    steps.started(entry())
    sandbox.github.begin_job(sandbox.github.runners[1], 999)
    sandbox.github.fault("jobs", github.refuse(403, "Resource not accessible by integration"))
    steps.stop(entry())
    assert labels_running(sandbox) == ["gpu"]


@pytest.mark.parametrize(
    "effect",
    [
        github.refuse(503, "Down"),
        github.refuse(401, "Bad credentials"),
        github.refuse(429, "Slow down", {"Retry-After": "3000"}),
        lose_request,
    ],
)
@pytest.mark.parametrize("keys", [{}, WEST])
def test_machines_are_ended_with_github_out_of_reach(steps, sandbox, effect, keys):
    steps.started(entry(**keys))
    sandbox.github.fault("*", effect, times=None)
    result = steps.stop(label="gpu")
    assert result.status == 0
    assert labels_running(sandbox) == []
    assert "Registrations were not removed" in result.warnings


@pytest.mark.slow
@pytest.mark.moto
def test_machines_are_ended_while_github_hangs(steps, sandbox):
    steps.started(entry())
    hang = Hang()
    sandbox.github.fault("*", hang, times=None)

    def let_github_go(call, proceed):
        hang.release.set()
        return proceed()

    sandbox.ec2.fault("TerminateInstances", let_github_go)
    assert "did not answer within 2 s" in steps.stop(entry()).warnings
    assert leftovers(sandbox) == []


def test_machines_are_ended_without_a_token(steps, sandbox):
    steps.started(entry())
    assert steps.stop(entry(), gh_personal_access_token="").status == 0
    assert labels_running(sandbox) == []


def test_an_entry_that_start_refused_does_not_fail_stop(steps):
    assert steps.stop(entry(aws_disk="huge", count="many")).status == 0


def test_an_unreadable_list_is_an_error_but_the_label_is_still_ended(steps, sandbox):
    steps.started(entry())
    steps.started(entry(runs_on="other"))
    result = steps.stop(runs_on_list='[{"runs-on": ', label="gpu")
    assert result.status == 2
    assert labels_running(sandbox) == ["other"]
    assert "provisioner stop --repository acme/kernels --run 123 --region all" in result.error
    assert steps.stop(runs_on_list="[{").status == 2
    assert labels_running(sandbox) == ["other"]


@pytest.mark.moto
def test_places_come_from_the_list(steps, sandbox):
    sandbox.ec2.sell_out(region="us-east-1")
    steps.started(entry(fallback=[WEST]))
    result = steps.stop({"runs-on": "gpu", "fallback": [{"aws-region": "us-west-2"}]})
    assert "Searched us-east-1, us-west-2." in result.log
    assert leftovers(sandbox) == []
    assert sandbox.ec2.calls("DescribeRegions") == []


@pytest.mark.parametrize("by", ["label", "ec2-instance-id", "all"])
def test_a_machine_in_a_region_that_was_not_named_is_found(steps, sandbox, by):
    outputs = steps.started(entry(**WEST)).outputs
    result = steps.stop(**({"aws-region": "all"} if by == "all" else {by: outputs[by]}))
    assert result.status == 0
    assert leftovers(sandbox) == []
    assert "Searched eu-west-1, us-east-1, us-west-2." in result.log


@pytest.mark.parametrize("keys", [{}, WEST])
def test_a_machine_that_is_not_listed_yet_is_found_by_listing_again(steps, sandbox, keys):
    sandbox.machines.default = Boot(unlisted_for_s=5)
    steps.started(entry(**keys))
    assert steps.stop(label="gpu").status == 0
    assert leftovers(sandbox) == []


def test_an_online_runner_without_a_machine_fails_and_is_kept(steps, sandbox):
    sandbox.github.add_runner("provisioner-123-1-0000aaaa", SCOPE, ["gpu"], online=True)
    result = steps.stop(entry())
    assert result.status == 1
    assert len(sandbox.github.runners) == 1
    assert "is online, but its machine is not in eu-west-1, us-east-1, us-west-2" in result.error


@pytest.mark.moto
def test_an_offline_runner_without_a_machine_is_removed(steps, sandbox):
    sandbox.github.add_runner("provisioner-123-1-0000aaaa", SCOPE, ["gpu"])
    sandbox.ec2.fault("*", DENIED, times=None, when=in_region("eu-west-1"))
    assert steps.stop(entry()).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_ids_of_another_run_or_without_a_lease_are_left(steps, sandbox):
    for run in ("122", "123", "123"):
        steps.started(entry(), env={"GITHUB_RUN_ID": run})
    other, bare, newer = sandbox.ec2.running
    sandbox.ec2.moto().delete_tags([bare.id], dict.fromkeys(bare.tags))
    sandbox.ec2.moto().create_tags([newer.id], {"provisioner:schema": "3"})
    result = steps.stop(ec2_instance_id=f"{other.id}, {bare.id}, {newer.id}")
    assert len(sandbox.ec2.running) == 3
    assert "is of run 122/1 of acme/kernels" in result.warnings
    assert "it has no lease" in result.warnings
    assert "schema 3, which needs a newer provisioner" in result.warnings


@pytest.mark.moto
def test_a_stopped_machine_is_terminated(steps, sandbox):
    steps.started(entry())
    sandbox.ec2.moto().stop_instances([sandbox.ec2.running[0].id])
    steps.stop(entry())
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("operation", ["DescribeInstances", "TerminateInstances"])
@pytest.mark.parametrize("effect", [lose_reply, ec2.refuse("RequestLimitExceeded", status=503)])
@pytest.mark.moto
def test_passing_errors_of_ec2_are_retried(steps, sandbox, operation, effect):
    steps.started(entry())
    sandbox.ec2.fault(operation, effect, times=3)
    assert steps.stop(entry()).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_one_machine_that_cannot_be_ended_does_not_save_the_rest(steps, sandbox):
    steps.started(entry(count=3))
    stuck = sandbox.ec2.running[1]
    refusal = ec2.refuse("OperationNotPermitted", "Termination is disabled.")
    named = lambda call: stuck.id in call.parameters.values()  # noqa: E731
    sandbox.ec2.fault("TerminateInstances", refusal, times=None, when=named)
    result = steps.stop(entry())
    assert result.status == 1
    assert sandbox.ec2.running == [stuck]
    assert (
        f"aws ec2 terminate-instances --region us-east-1 --instance-ids {stuck.id}" in result.error
    )


@pytest.mark.moto
def test_a_region_that_cannot_be_listed_fails_and_the_printed_command_works(steps, sandbox):
    entries = entry(runs_on="it's; $(odd)"), entry(runs_on="west", **WEST)
    steps.started(*entries)
    sandbox.ec2.fault("DescribeInstances", lose_request, times=None, when=in_region("us-east-1"))
    result = steps.stop(*entries)
    [instance] = sandbox.ec2.running
    assert result.status == 1
    assert instance.region == "us-east-1"
    assert runner_of(sandbox, instance)

    sandbox.ec2.faults.clear()
    command = shlex.split(result.error.partition("To end it, run: provisioner ")[2].splitlines()[0])
    env = {"GH_TOKEN": sandbox.github.token, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    env |= {"GITHUB_RUN_ID": None, "GITHUB_REPOSITORY": None}
    assert CliRunner(env=env).invoke(main, [*command, "--yes"]).exit_code == 0
    assert leftovers(sandbox) == []


def test_a_dry_run_names_what_it_would_end_and_changes_nothing(steps, sandbox):
    steps.started(entry())
    result = steps.stop(entry(), dry_run="true")
    assert f"Would end {sandbox.ec2.running[0].id}" in result.log
    assert result.status == 0
    assert len(leftovers(sandbox)) == 2


def test_with_github_down_a_machine_that_is_not_listed_yet_is_still_found(steps, sandbox):
    sandbox.machines.default = Boot(unlisted_for_s=5)
    steps.started(entry())
    sandbox.github.fault("*", github.refuse(401, "Bad credentials"), times=None)
    assert steps.stop(label="gpu").status == 0
    assert labels_running(sandbox) == []
