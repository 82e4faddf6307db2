"""Stop does not succeed while a machine of its selection runs, wherever that machine is."""

import json
import shlex

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from provisioner.model.lease import Run
from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot, ec2, github
from provisioner.sandbox.github_state import Job
from provisioner.sandbox.service import lose_request
from tests.rig.steps import AMI, WEST, WEST_AMI, entry, google, in_region, leftovers

NO_TOKEN = {"gh-personal-access-token": "", "workflow-token": ""}
SECOND_ATTEMPT = {"GITHUB_RUN_ATTEMPT": "2"}


def cli(sandbox, *words):
    env = {"GH_TOKEN": sandbox.github.token, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    return CliRunner(env=env | {"GITHUB_RUN_ID": ""}).invoke(main, words)


def forget_optional_fields(sandbox):
    """Makes every lease look like one of the first release."""
    for instance in sandbox.ec2.instances:
        optional = dict.fromkeys(["provisioner:one-job", "provisioner:regions"])
        sandbox.ec2.moto(instance.region).delete_tags([instance.id], optional)


@pytest.mark.parametrize("second", [entry(runs_on=None), google(runs_on=None)], ids=["ec2", "gce"])
@pytest.mark.parametrize("output", ["label", "ec2-instance-id"])
def test_an_entry_with_no_label_ends_though_an_output_names_only_another(
    steps, sandbox, second, output
):
    outputs = steps.started(entry(), second).outputs
    assert steps.stop(entry(), second, **{output: outputs[output]}).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("given_as", ["ec2-instance-id", "runs-on-list"])
def test_the_output_runners_is_all_that_stop_needs(steps, sandbox, given_as):
    outputs = steps.started(entry(**WEST), google(runs_on=None)).outputs
    assert steps.stop(**{given_as: outputs["runners"]}, **NO_TOKEN).status == 0
    assert sandbox.ec2.running == sandbox.gce.existing == []


def test_the_outputs_of_several_regions_are_accepted_together(steps, sandbox):
    outputs = steps.started(entry(runs_on="007"), entry(runs_on="b", **WEST)).outputs
    given = {"label": outputs["label"], "ec2-instance-id": outputs["ec2-instance-id"]}
    assert steps.stop(**given, aws_region=outputs["region"]).status == 0
    assert leftovers(sandbox) == []


def test_a_machine_with_no_registration_yet_is_found_in_the_second_region(steps, sandbox):
    sandbox.ec2.sell_out(region="us-east-1")
    zones = [{"imageId": AMI}, {"imageId": WEST_AMI, "region": "us-west-2"}]
    steps.started(
        ec2_instance_type="g5.xlarge", label="gpu", availability_zones_config=json.dumps(zones)
    )
    sandbox.github.runners.clear()  # This is how it looks if start is killed during the boot.
    assert "Machines ended: 1" in steps.stop(label="gpu").log
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("is_released_lease", [False, True])
@pytest.mark.moto
def test_a_dead_machine_at_home_does_not_hide_its_replacement(steps, sandbox, is_released_lease):
    sandbox.machines.next = [Boot(online_after_s=None, dies_after_s=2)]
    steps.started(entry(fallback=[WEST]))
    assert [instance.region for instance in sandbox.ec2.running] == ["us-west-2"]
    if is_released_lease:
        forget_optional_fields(sandbox)
    assert steps.stop(label="gpu", **NO_TOKEN).status == 0
    assert sandbox.ec2.running == []


def start_in_two_regions(steps, sandbox):
    shortage = ec2.refuse("InsufficientInstanceCapacity", status=500)
    at_home = []

    def is_second_at_home(call):
        at_home.extend([call] if in_region("us-east-1")(call) else [])
        return call in at_home[1:]

    sandbox.ec2.fault("RunInstances", shortage, times=None, when=is_second_at_home)
    steps.started(entry(count=2, one_job=False, fallback=[WEST]))
    assert {instance.region for instance in sandbox.ec2.running} == {"us-east-1", "us-west-2"}
    sandbox.github.runners.clear()


@pytest.mark.moto
def test_a_live_machine_at_home_leads_to_the_others_of_its_start(steps, sandbox):
    start_in_two_regions(steps, sandbox)
    assert steps.stop(label="gpu").status == 0
    assert leftovers(sandbox) == []
    assert sandbox.ec2.calls("DescribeRegions") == []


@pytest.mark.moto
def test_a_region_that_a_lease_names_must_be_searched(steps, sandbox):
    start_in_two_regions(steps, sandbox)
    sandbox.ec2.fault("DescribeInstances", lose_request, times=None, when=in_region("us-west-2"))
    result = steps.stop(label="gpu")
    assert result.status == 1
    assert "may still be running in us-west-2" in result.error


@pytest.mark.parametrize(("is_released_lease", "status"), [(False, 0), (True, 1)])
@pytest.mark.moto
def test_a_far_region_that_is_down_fails_stop_only_if_the_machine_could_be_there(
    steps, sandbox, is_released_lease, status
):
    steps.started(entry())
    if is_released_lease:
        forget_optional_fields(sandbox)
    sandbox.ec2.running[0].end("Client.InstanceInitiatedShutdown")
    sandbox.ec2.fault("DescribeInstances", lose_request, times=None, when=in_region("eu-west-1"))
    assert steps.stop(label="gpu").status == status


@pytest.mark.parametrize("operation", ["TerminateInstances", "DescribeInstances"])
@pytest.mark.moto
def test_a_registration_stays_while_its_machine_may_run(steps, sandbox, operation):
    steps.started(entry(**WEST))
    sandbox.github.runners[1].online = False
    refusal = ec2.refuse("RequestExpired")
    sandbox.ec2.fault(operation, refusal, times=None, when=in_region("us-west-2"))
    assert steps.stop(label="gpu").status == 1
    assert len(leftovers(sandbox)) == 2
    sandbox.ec2.faults.clear()
    assert steps.stop(label="gpu").status == 0
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_rollback_keeps_the_registration_of_a_machine_that_it_could_not_end(steps, sandbox):
    sandbox.ec2.fault("TerminateInstances", ec2.refuse("OperationNotPermitted"), times=None)
    sandbox.machines.next = [Boot(online_after_s=None)]
    sandbox.machines.default = Boot(online_after_s=None, dies_after_s=5)
    assert steps.start(entry(**WEST, count=2)).status == 1
    assert len(leftovers(sandbox)) == 2


def test_an_unlisted_machine_with_no_registration_is_found_by_listing_again(steps, sandbox):
    sandbox.machines.default = Boot(unlisted_for_s=5)
    steps.started(entry(one_job=False))
    sandbox.github.runners.clear()
    assert steps.stop(entry()).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("label", "earlier"),
    [
        ("cuda-123-3", ["cuda-123-1", "cuda-123-2"]),
        ("123_3-lane-3", ["123_1-lane-3", "123_2-lane-3"]),
        ("gpu1233", ["gpu1231", "gpu1232"]),
        ("gpu-123-fp16-3", ["gpu-123-fp16-1", "gpu-123-fp16-2"]),
        ("cuda-123-1-lane-3", []),
        ("cuda-123-33", []),
        ("cuda-9123-3", []),
        ("lane-3", []),
    ],
)
def test_only_a_label_with_the_run_id_and_this_attempt_has_earlier_forms(label, earlier):
    assert [form for form, _ in Run("123", 3).earlier_labels(label)] == earlier


def test_a_stop_that_is_re_run_alone_ends_the_earlier_attempts_machines(steps, sandbox):
    steps.started(entry(runs_on="cuda-123-1"), entry(runs_on="rocm-123-1"))
    sandbox.github.jobs += [Job(run_id=123, attempt=2, labels=["ubuntu-latest"])] * 2
    assert steps.stop(entry(runs_on="cuda-123-2"), env=SECOND_ATTEMPT).status == 0
    assert [instance.tags["Label"] for instance in sandbox.ec2.running] == ["rocm-123-1"]
    assert len(sandbox.github.runners) == 1


def test_an_earlier_attempts_machine_is_spared_while_a_job_asks_for_it(steps, sandbox):
    steps.started(entry(runs_on="shard-123-1"))
    sandbox.github.jobs.append(Job(run_id=123, attempt=2, labels=["shard-123-1"]))
    result = steps.stop(label="shard-123-2", env=SECOND_ATTEMPT)
    assert f"Spared {sandbox.ec2.running[0].id}" in result.warnings


@pytest.mark.moto
def test_the_printed_command_also_reaches_the_earlier_attempt(steps, sandbox):
    steps.started(entry(runs_on="cuda-123-1"))
    sandbox.ec2.fault("DescribeInstances", lose_request, times=None, when=in_region("us-east-1"))
    error = steps.stop(entry(runs_on="cuda-123-2"), env=SECOND_ATTEMPT).error
    sandbox.ec2.faults.clear()
    command = shlex.split(error.partition("To end it, run: provisioner ")[2].splitlines()[0])
    assert cli(sandbox, *command, "--yes").exit_code == 0
    assert leftovers(sandbox) == []


def test_the_id_of_a_google_vm_needs_its_project(steps, sandbox):
    steps.started(google())
    steps.started(google())
    first, second = sandbox.gce.vms
    asked = cli(sandbox, "stop", first.id, "--yes")
    assert asked.exit_code == 2
    assert "{gcp-project: my-ci-123}" in asked.stderr
    assert sandbox.ec2.log == []
    where = ["--runs-on-list", "{gcp-project: acme-ci}", "--repository", "Acme/Kernels"]
    assert cli(sandbox, "stop", first.id, "--yes", *where).exit_code == 0
    assert sandbox.gce.existing == [second]


def test_a_renamed_repository_keeps_its_machines_by_its_id(steps, sandbox, clock):
    for name, number in (("acme/old-name", "41"), ("acme/another", "42")):
        env = {"GITHUB_REPOSITORY": name, "GITHUB_REPOSITORY_ID": number}
        steps.started(entry(max_lifetime="1h"), entry(runs_on="other", max_lifetime="1h"), env=env)
    steps.env["GITHUB_REPOSITORY_ID"] = "41"
    steps.stop(label="gpu")
    assert len(sandbox.ec2.running) == 3
    clock.sleep(7200)
    steps.reap(**NO_TOKEN)
    assert {i.tags["provisioner:repository"] for i in sandbox.ec2.running} == {"acme/another"}


def test_the_workflows_id_is_not_lent_to_another_repository(steps, sandbox, monkeypatch):
    monkeypatch.setattr(SystemClock, "sleep", lambda _, seconds: sandbox.clock.sleep(seconds))
    monkeypatch.setenv("GITHUB_REPOSITORY_ID", "41")
    steps.started(entry(), env={"GITHUB_REPOSITORY_ID": "41"})
    assert cli(sandbox, "stop", "--all", "--yes", "--repository", "acme/other").exit_code == 0
    assert len(sandbox.ec2.running) == 1


@pytest.mark.moto
def test_reap_follows_githubs_redirect_for_a_lease_that_has_no_id(steps, sandbox, clock):
    for name in ("acme/old-name", "acme/another"):
        steps.started(entry(max_lifetime="1h"), env={"GITHUB_REPOSITORY": name})
    moved = github.refuse(301, "Moved", {"Location": f"{sandbox.github.url}/repos/acme/kernels"})
    sandbox.github.fault("repository", moved, when=lambda call: "old-name" in call.path)
    clock.sleep(7200)
    assert steps.reap().status == 0
    assert [i.tags["provisioner:repository"] for i in sandbox.ec2.running] == ["acme/another"]
