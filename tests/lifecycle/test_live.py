"""doctor --live: it asks, starts the cheapest machine, reports, and leaves nothing."""

import json
import re
import signal

import pytest
import yaml

from provisioner.sandbox import Boot, ec2
from tests.rig.needs import ROOT
from tests.rig.steps import AMI, BriskClock, Hang, entry, google, leftovers
from tests.rig.terminal import in_terminal

pytestmark = [pytest.mark.slow, pytest.mark.moto]

CONSOLE = """provisioner: step deadline at 10.0
provisioner: step gpu at 11.5
provisioner: gpu: wanted 1 x A10G, found 1 x NVIDIA A10G; driver 580.95
provisioner: finished gpu at 14.0
provisioner: step runner at 15.0
"""
TWO_TYPES = entry(aws_type=["g5.4xlarge", "g5.xlarge"], runs_on=["gpu", "big"], count=3)


@pytest.fixture(autouse=True)
def _priced(sandbox):
    sandbox.ec2.account.prices |= {"g5.xlarge": 1.2, "g5.4xlarge": 3.6}
    sandbox.machines.default = Boot(console=CONSOLE)


@pytest.fixture
def live(steps):
    steps.env["GITHUB_STEP_SUMMARY"] = str(steps.summary)
    return lambda *entries, **inputs: steps.run("doctor", entries, live="true", **inputs)


def test_it_starts_one_of_the_cheapest_and_reports_the_boot_and_the_cost(live, sandbox):
    sandbox.machines.default = Boot(console=CONSOLE, online_after_s=120)
    result = live(TWO_TYPES)
    assert result.status == 0, result.log
    assert [instance.record.instance_type for instance in sandbox.ec2.instances] == ["g5.xlarge"]
    assert leftovers(sandbox) == []
    assert "up to g5.4xlarge on-demand in us-east-1, at $3.60 an hour" in result.log
    for found in ("online after 2m", "deadline 1.5s, gpu 2.5s", "NVIDIA A10G, with driver 580.95"):
        assert found in result.log
        assert found in result.summary
    assert "gpu, live: cost: about $0.04 for 2m" in result.log


def test_no_job_can_ask_for_its_runner_and_it_would_not_outlive_a_kill_for_long(live, sandbox):
    live(TWO_TYPES)
    [registered] = sandbox.github.calls("mint")
    [label] = json.loads(registered.body)["labels"]
    assert label.startswith("gpu-123-1-")
    [instance] = sandbox.ec2.instances
    assert f"DEADLINE={int(instance.launched_at) + 15 * 60}" in instance.script


@pytest.mark.usefixtures("default_image")
@pytest.mark.parametrize(
    ("listed", "lifetime"),
    [({"gpu": "T4:8"}, "35m"), (entry(boot_timeout="2m"), "10m"), (entry(max_lifetime="8m"), "8m")],
)
def test_its_life_allows_for_the_boot_and_is_within_the_entrys(live, listed, lifetime):
    assert f"ends itself after {lifetime}." in live(listed, dry_run="true").log


def test_a_runner_for_many_jobs_is_proved_and_removed_too(live, sandbox):
    result = live(ec2_instance_type="g5.xlarge", ec2_image_id=AMI)
    assert "is ended, and its runner is removed" in result.log
    assert (len(sandbox.ec2.instances), leftovers(sandbox)) == (1, [])


def test_each_entry_is_proved_in_turn_unless_a_label_picks_one(live, sandbox):
    entries = (entry(), google(runs_on="other"))
    assert "other, live: stop" in live(*entries, label="OTHER").log
    assert (len(sandbox.ec2.instances), len(sandbox.gce.vms)) == (0, 1)
    assert live(*entries).status == 0
    assert (len(sandbox.ec2.instances), len(sandbox.gce.vms)) == (1, 2)
    assert leftovers(sandbox) == []
    assert "Give the label of an entry: gpu, other" in live(*entries, label="l4").error


def test_nothing_is_launched_after_a_failed_check_in_a_dry_run_or_with_no_entry(live, sandbox):
    assert "the live check starts g5.xlarge" in live(entry(), dry_run="true").log
    assert "no entry names one" in live({"aws-region": "us-east-1"}).error
    sandbox.ec2.account.quotas["L-DB2E81BA"] = 0
    assert "nothing is launched while a check fails" in live(entry()).log
    assert sandbox.ec2.instances == []


def test_machines_that_do_not_boot_fail_it_and_are_counted_in_the_cost(live, sandbox):
    console = "provisioner: FAILED gpu: nvidia-smi found no GPU\n"
    sandbox.machines.default = Boot(online_after_s=None, dies_after_s=30, console=console)
    result = live(entry())
    assert "Checks that failed: gpu, live: launch" in result.error
    assert "nvidia-smi found no GPU" in result.log
    assert "about $0.06" in result.log
    assert leftovers(sandbox) == []


def test_a_console_that_cannot_be_read_does_not_keep_the_machine(live, sandbox):
    sandbox.ec2.fault("GetConsoleOutput", ec2.refuse("InternalFailure", status=400), times=None)
    result = live(entry())
    assert "not checked  gpu, live: boot steps" in result.log
    assert (result.status, leftovers(sandbox)) == (0, [])


def test_a_machine_that_cannot_be_ended_is_named_with_the_command_that_ends_it(live, sandbox):
    denied = ec2.refuse("OperationNotPermitted")
    sandbox.ec2.on_launch = lambda instance: (
        sandbox.machines.launched(instance),
        sandbox.ec2.fault("TerminateInstances", denied, times=None),
    )
    result = live(entry())
    assert result.status == 1
    assert f"--region us-east-1 --instance-ids {sandbox.ec2.running[0].id}" in result.log


def test_a_cancel_while_it_reads_the_console_stops_the_machine_and_starts_no_more(steps, sandbox):
    sandbox.ec2.fault("GetConsoleOutput", hang := Hang())
    process = steps.spawn("doctor", entry(), entry(runs_on="second"), live="true")
    assert hang.reached.wait(60)
    process.send_signal(signal.SIGINT)
    assert "interrupted by SIGINT" in steps.finish(process).error
    hang.release.set()
    assert (len(sandbox.ec2.instances), leftovers(sandbox)) == (1, [])


@pytest.mark.parametrize(("answer", "status", "launched"), [(b"\n", 1, 0), (b"y\n", 0, 1)])
def test_the_command_reads_the_runners_file_and_asks_first(
    env, sandbox, tmp_path, answer, status, launched
):
    (tmp_path / ".github").mkdir()
    (tmp_path / ".github/runners.yml").write_text(json.dumps([entry()]))
    ended, shown = in_terminal(env, "doctor", "--live", answers=[("[y/N]", answer)], cwd=tmp_path)
    assert "at $1.20 an hour" in shown.partition("Go ahead?")[0]
    assert (ended, len(sandbox.ec2.instances), leftovers(sandbox)) == (status, launched, [])


def test_a_plain_doctor_reads_the_runners_file_too_and_an_entry_with_no_label_has_a_number(
    cli, sandbox, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert "no entry" in cli("doctor").stdout
    (tmp_path / ".github").mkdir()
    (tmp_path / ".github/runners.yml").write_text(json.dumps([entry(runs_on="")]))
    assert "EC2 would accept g5.xlarge" in cli("doctor").stdout
    assert sandbox.ec2.instances == []
    assert "entry 1, live: stop" in cli("doctor", "--live", "--yes").stdout


@pytest.mark.parametrize("clock", [BriskClock()])
@pytest.mark.parametrize("listed", [{"ssh-host": "one"}, {"slurm-host": "login"}], ids=str)
def test_a_host_and_a_cluster_are_proved_with_their_real_boot_steps(live, site, sandbox, listed):
    site.cluster.start_slurm()
    result = live(listed)
    assert result.status == 0, result.log
    assert re.search(r"(?m)^ok +entry 1, live: boot steps: .*download \d", result.log), result.log
    assert "cost" not in result.log
    assert site.leftovers() + leftovers(sandbox) == []


def test_with_no_terminal_the_command_needs_yes_and_prints_one_json_list(cli, sandbox):
    arguments = ("doctor", "--live", "--json", "--runs-on-list", json.dumps(entry()))
    assert "Add --yes" in cli(*arguments).stderr
    assert sandbox.ec2.log == []
    names = [check["name"] for check in json.loads(cli(*arguments, "--yes").stdout)]
    assert {"GitHub token", "gpu, live: cost"} <= set(names)


@pytest.mark.usefixtures("default_image")
def test_the_manual_workflows_steps_prove_a_machine_and_end_one_that_was_left(steps, sandbox):
    workflow = yaml.safe_load((ROOT / ".github/workflows/live.yml").read_text())
    doctor, stop = (step["with"] for step in workflow["jobs"]["doctor"]["steps"][1:])
    filled = {"gpu": "T4", "aws-region": "us-east-1", "aws-role": "", "github-token": ""}

    def run(given):
        inputs = {name: filled.get(name, value) for name, value in given.items()}
        return steps.run(inputs.pop("mode"), [], **inputs)

    sandbox.ec2.fault(
        "TerminateInstances",
        ec2.refuse("OperationNotPermitted"),
        times=None,
        when=lambda call: "DryRun" not in call.parameters and not is_mended,
    )
    is_mended = False
    assert "live: launch: the runner on" in run(doctor).log
    assert len(sandbox.ec2.running) == 1
    is_mended = True
    assert (run(stop).status, leftovers(sandbox)) == (0, [])
