"""The reaper: what it ends, what it spares, and its reason for each."""

import re

import pytest

from provisioner.sandbox import Boot, ec2, github
from provisioner.sandbox.github_state import Run
from provisioner.sandbox.service import lose_request
from tests.rig.steps import SCOPE, WEST, Hang, entry, in_region, leftovers, runner_of


@pytest.fixture
def launch(steps, sandbox):
    """Starts a machine for a run in the given state; None is a run that GitHub does not know."""

    def launch(run_id, status, repository="acme/kernels", attempt=1, inputs=None, **keys):
        env = {"GITHUB_RUN_ID": str(run_id), "GITHUB_REPOSITORY": repository}
        env["GITHUB_RUN_ATTEMPT"] = str(attempt)
        steps.started(entry(runs_on=f"gpu-{run_id}", **keys), env=env, **(inputs or {}))
        if status:
            sandbox.github.runs[run_id] = Run(repository=repository, status=status, attempt=attempt)
        return sandbox.ec2.instances[-1]

    return launch


def reason(result, instance):
    return re.search(rf"(?:Ending|Sparing|Would end) {instance.id} \(.*?\): (.*)\.", result.log)[1]


@pytest.mark.moto
def test_a_completed_run_loses_its_machines_with_one_look_up(steps, sandbox, launch):
    instance = launch(1, "completed", count=3)
    result = steps.reap()
    assert result.status == 0
    assert result.warnings == ""
    assert leftovers(sandbox) == []
    assert reason(result, instance) == "run 1 has completed"
    assert len(sandbox.github.calls("run")) == len(sandbox.ec2.calls("TerminateInstances")) == 1


@pytest.mark.parametrize("status", ["queued", "in_progress", "waiting", "requested", "pending"])
def test_a_live_run_keeps_its_machine_even_while_it_boots(steps, sandbox, launch, status):
    instance = launch(1, status)
    runner_of(sandbox, instance).online = False
    assert reason(steps.reap(), instance) == f"run 1 is {status.replace('_', ' ')}"
    assert len(leftovers(sandbox)) == 2


@pytest.mark.parametrize("gives_attempt", [True, False])
def test_only_the_latest_attempt_counts(steps, sandbox, launch, gives_attempt):
    sandbox.github.sends_optional_fields = gives_attempt
    first = launch(1, "completed")
    second = launch(1, "in_progress", attempt=2)
    steps.reap()
    assert first.running
    sandbox.github.runs[1] = Run(status="completed", attempt=1)  # This is a stale read.
    assert "attempt 2 of run 1 is newer" in reason(steps.reap(), second)
    assert second.running
    sandbox.github.runs[1].attempt = 2
    steps.reap()
    assert leftovers(sandbox) == []


def test_a_lease_ends_five_minutes_after_it_expires_even_in_a_job(steps, sandbox, launch, clock):
    instance = launch(1, "in_progress", max_lifetime="1h")
    sandbox.github.begin_job(runner_of(sandbox, instance), 1)
    clock.sleep(3600 + 290)
    steps.reap()
    assert instance.running
    clock.sleep(20)
    result = steps.reap()
    assert result.status == 0
    assert instance.running is False
    assert reason(result, instance).startswith("its lease expired 5m")


@pytest.mark.moto
def test_a_stopped_machine_is_ended(steps, sandbox, launch):
    instance = launch(1, "in_progress")
    sandbox.ec2.moto().stop_instances([instance.id])
    assert reason(steps.reap(), instance) == "it is stopped"
    assert leftovers(sandbox) == []


def test_a_busy_runner_outlives_its_run(steps, sandbox, launch):
    instance = launch(1, "completed")
    sandbox.github.begin_job(runner_of(sandbox, instance), 2)
    assert "its runner is busy" in reason(steps.reap(), instance)
    assert instance.running


def test_a_busy_runner_that_slips_between_pages_is_not_taken_for_gone(steps, sandbox, launch):
    for number in range(100):
        sandbox.github.add_runner(f"other-{number}", SCOPE, ["x"])
    instance = launch(1, "completed")
    sandbox.github.begin_job(runner_of(sandbox, instance), 2)

    def shift(call, proceed):
        del sandbox.github.runners[1]
        return proceed()

    sandbox.github.fault("list_runners", shift, when=lambda call: call.parameters["page"] == "2")
    steps.reap()
    assert instance.running


@pytest.mark.parametrize("operation", ["run", "list_runners"])
@pytest.mark.parametrize("status", [401, 403, 404, 500])
@pytest.mark.slow
def test_a_failed_look_up_is_not_read_as_finished(steps, sandbox, launch, clock, operation, status):
    instance, expired = launch(1, "completed"), launch(2, "completed", max_lifetime="1m")
    clock.sleep(400)
    sandbox.github.fault(operation, github.refuse(status, "No"), times=None)
    result = steps.reap()
    assert result.status == 0
    assert instance.running is True
    assert expired.running is False
    assert f"{status} No" in result.warnings


def test_without_a_token_it_reaps_by_expiry(steps, sandbox, launch, clock):
    instance, expired = launch(1, "completed"), launch(2, "in_progress", max_lifetime="1m")
    clock.sleep(400)
    sandbox.github.log.clear()
    result = steps.reap(gh_personal_access_token="", workflow_token="")
    assert result.status == 0
    assert instance.running is True
    assert expired.running is False
    assert sandbox.github.log == []


def test_a_machine_started_by_hand_lasts_until_it_expires(steps, sandbox, launch, clock):
    instance = launch("manual", None)
    assert "started by hand" in reason(steps.reap(), instance)
    clock.sleep(7 * 3600)
    steps.reap()
    assert leftovers(sandbox) == []


def test_other_repositories_are_reaped_only_on_request(steps, sandbox, launch, clock):
    over = launch(1, "completed", "acme/other")
    live = launch(2, "in_progress", "else/where")
    launch(3, "in_progress", "acme/other", max_lifetime="1m")
    clock.sleep(400)
    assert reason(steps.reap(), over) == "it belongs to acme/other"
    assert len(leftovers(sandbox)) == 6
    steps.reap(all_repositories="true")
    assert leftovers(sandbox) == [live.id, live.tags["Name"]]


def test_an_organizations_runners_are_judged_by_their_own_repository(steps, sandbox, launch):
    organization = {"organization": "acme"}
    launch(1, "completed", inputs=organization)
    other = launch(2, "completed", "acme/other", inputs=organization)
    orphan = sandbox.github.add_runner("provisioner-2-1-0000aaaa", "orgs/acme", ["x"])
    assert not steps.reap(**organization).warnings
    assert leftovers(sandbox) == [other.id, other.tags["Name"], orphan.name]


@pytest.mark.parametrize(
    ("tags", "said"),
    [
        ({"provisioner:schema": "3"}, "schema 3, which needs a newer provisioner"),
        ({"provisioner:expires": "soon"}, "damaged"),
        ({"provisioner:repository": "../../orgs"}, "damaged"),
    ],
)
@pytest.mark.moto
def test_a_lease_that_cannot_be_read_is_reported_and_left(
    steps, sandbox, launch, clock, tags, said
):
    instance = launch(1, "completed")
    sandbox.ec2.moto().create_tags([instance.id], tags)
    clock.sleep(7 * 3600)
    result = steps.reap(all_repositories="true")
    assert result.status == 0
    assert len(leftovers(sandbox)) == 2
    assert said in result.warnings


@pytest.mark.moto
def test_a_machine_with_no_lease_is_not_touched(steps, sandbox, launch):
    instance = launch(1, "completed")
    sandbox.ec2.moto().delete_tags([instance.id], {k: None for k in instance.tags if ":" in k})
    sandbox.ec2.moto().stop_instances([instance.id])
    steps.reap(all_repositories="true")
    assert not sandbox.ec2.calls("TerminateInstances")


def test_only_our_offline_registrations_of_finished_runs_are_removed(steps, sandbox):
    sandbox.github.runs |= {1: Run(status="completed"), 2: Run()}
    sandbox.github.add_runner("provisioner-1-1-0000aaaa", SCOPE, ["x"])
    kept = ["provisioner-2-1-0000bbbb", "provisioner-404-1-0000cccc", "provisioner-lab-1"]
    kept += ["provisioner-manual-1-0000dddd", "provisioner-1-1-0000eeee"]
    for name in kept:
        sandbox.github.add_runner(name, SCOPE, ["x"], online=name == kept[-1])
    assert "it has no machine, and run 1 has completed" in steps.reap().log
    assert leftovers(sandbox) == kept


@pytest.mark.parametrize(
    "inputs",
    [
        {"aws_region": "all"},
        {"aws_region": "us-east-1, us-west-2"},
        {"runs_on_list": "aws-region: us-west-2"},
    ],
)
def test_regions_are_one_a_list_or_all(steps, sandbox, launch, inputs):
    launch(1, "completed")
    west = launch(1, "completed", **WEST)
    steps.reap(aws_region="us-east-1")
    assert leftovers(sandbox) == [west.id, west.tags["Name"]]
    assert steps.reap(**inputs).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_failing_region_fails_the_command_after_the_others_are_reaped(steps, sandbox, launch):
    east = launch(1, "completed")
    launch(1, "completed", **WEST)
    runner_of(sandbox, east).online = False
    sandbox.ec2.fault("DescribeInstances", lose_request, times=None, when=in_region("us-east-1"))
    result = steps.reap(aws_region="all")
    assert result.status == 1
    assert leftovers(sandbox) == [east.id, east.tags["Name"]]
    assert "us-east-1 could not be searched" in result.error


@pytest.mark.moto
def test_a_hung_region_does_not_hold_up_an_expired_machine(steps, sandbox, launch, clock):
    instance = launch(1, "in_progress", max_lifetime="1m", **WEST)
    clock.sleep(400)
    hang, released_by_termination = Hang(), []

    def release(call, proceed):
        released_by_termination.append(hang.reached.wait(30) and not hang.release.is_set())
        hang.release.set()
        return proceed()

    sandbox.ec2.fault("DescribeInstances", hang, when=in_region("us-east-1"))
    sandbox.ec2.fault("TerminateInstances", release)
    steps.reap(aws_region="all")
    east = [call for call in sandbox.ec2.calls("DescribeInstances") if in_region("us-east-1")(call)]
    assert instance.running is False
    assert released_by_termination == [True]
    assert len(east) == 1


@pytest.mark.moto
def test_a_machine_that_cannot_be_ended_fails_and_keeps_its_registration(steps, sandbox, launch):
    stuck = launch(1, "in_progress", count=5, max_lifetime="1h")
    sandbox.clock.sleep(7200)
    named = lambda call: stuck.id in call.parameters.values()  # noqa: E731
    sandbox.ec2.fault(
        "TerminateInstances", ec2.refuse("OperationNotPermitted"), times=None, when=named
    )
    result = steps.reap()
    assert result.status == 1
    assert leftovers(sandbox) == [stuck.id, stuck.tags["Name"]]
    assert f"--instance-ids {stuck.id}" in result.error


def test_a_dry_run_gives_the_same_verdicts_and_changes_nothing(steps, sandbox, launch):
    sandbox.machines.next = [Boot(dies_after_s=100)]
    launch(1, "completed")
    launch(2, "completed")
    launch(3, "in_progress")
    launch(4, None)
    sandbox.clock.sleep(100)
    sandbox.tick()
    before = leftovers(sandbox)

    def verdicts(result):
        lines = result.log.replace("Would end", "Ending").splitlines()
        return sorted(line for line in lines if line.startswith(("Ending", "Sparing")))

    dry = verdicts(steps.reap(dry_run="true"))
    assert leftovers(sandbox) == before
    assert dry == verdicts(steps.reap())
    assert len(dry) == 5
    assert len(leftovers(sandbox)) == len(before) - 3
