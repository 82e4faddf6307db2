"""The command, as a person uses it."""

import json
import re
import subprocess

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from provisioner.sandbox import Boot, ec2
from tests.rig import needs
from tests.rig.steps import WEST, entry, in_region, leftovers
from tests.rig.terminal import in_terminal

LIST = json.dumps([entry()])


def test_start_and_stop_print_json(cli, sandbox):
    [runner] = json.loads(cli("start", "-f", "-", "--json", input=LIST).stdout)
    [instance] = sandbox.ec2.running
    assert runner["id"] == instance.id
    assert instance.tags["provisioner:run"] == "manual"
    stopped = json.loads(cli("stop", instance.id, "--yes", "--json").stdout)
    assert [machine["id"] for machine in stopped["ended"]] == [instance.id]
    assert stopped["registrations"] == [runner["runner"]]
    assert leftovers(sandbox) == []


def test_a_run_alone_selects_all_of_its_machines(cli, sandbox, tmp_path):
    (tmp_path / "list").write_text(json.dumps([entry(), entry(runs_on="b")]), encoding="utf-16")
    assert cli("start", "-f", str(tmp_path / "list"), "--run", "77").exit_code == 0
    cli("start", "--runs-on-list", LIST)
    assert cli("stop", "--run", "77", "--yes").exit_code == 0
    assert [instance.tags["provisioner:run"] for instance in sandbox.ec2.running] == ["manual"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["start"], "nothing to start"),
        (["start", "-f", "/nowhere"], "No such file"),
        (["start", "-f", "-", "--runs-on-list", LIST], "Give one"),
        (["start", "--runs-on-list", LIST, "--max-lifetime", "long"], "--max-lifetime is 'long'"),
        (["stop", "--yes"], "Nothing is selected"),
        (["stop", "--yes", "gpu"], "an instance id such as"),
        (["stop", "--label", "gpu"], "Add --yes"),
        (["stop", "--all", "--label", "gpu", "--yes"], "--all selects every machine"),
        (["list", "--profile", "missing"], "Check --profile"),
        (["reap", "--region", "mars"], "a region such as"),
        (["doctor", "--runs-on-list", '{"aws-ami": "ami-1"}'], "'aws-type' is missing"),
    ],
)
def test_bad_usage_exits_2_before_any_call(cli, sandbox, arguments, said):
    result = cli(*arguments)
    assert result.exit_code == 2
    assert sandbox.ec2.log == []
    assert said in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "status", "running"), [(b"n\n", 1, 1), (b"y\n", 0, 0)])
@pytest.mark.moto
def test_in_a_terminal_stop_shows_the_machines_and_asks(cli, env, sandbox, answer, status, running):
    cli("start", "--runs-on-list", LIST)
    exit_code, shown = in_terminal(env, "stop", "--label", "gpu", on_prompt=lambda: answer)
    assert sandbox.ec2.instances[0].id in shown.partition("Go ahead?")[0]
    assert exit_code == status
    assert len(sandbox.ec2.running) == running


def test_a_bug_rolls_back_and_shows_no_traceback(cli, sandbox, monkeypatch):
    monkeypatch.setattr("provisioner.lifecycle.start.watch.Watcher.check", lambda self: 1 / 0)
    result = cli("start", "--runs-on-list", LIST)
    assert result.exit_code == 1
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []
    assert "Unexpected ZeroDivisionError" in result.stderr


@pytest.mark.slow
def test_the_demo_falls_back_and_leaves_nothing_whatever_the_environment():
    hostile = {"AWS_PROFILE": "missing", "AWS_REGION": "eu-west-1", "http_proxy": "127.0.0.1:9"}
    result = CliRunner(env=hostile).invoke(main, ["demo"])
    assert result.exit_code == 0, result.output
    assert result.output.startswith("This is a simulation")
    assert "g5.2xlarge on-demand in us-east-1 was refused" in result.output
    assert "(g5.4xlarge on-demand" in result.output
    assert "machines running: 0, runners registered: 0" in result.output
    assert re.findall(r"^  shard (\d): (\w+)", result.output, re.M) == [
        *((shard, "failure" if shard == "2" else "success") for shard in "12345"),
        ("2", "success"),
    ]
    assert "waits for one of the leased machines to end" in result.output
    assert re.findall(r"Machines launched: (\d)", result.output) == ["8", "1"]
    assert result.output.count("would have needed") == 1


def test_an_id_a_label_and_all_reach_any_run_of_this_repository_only(cli, steps, sandbox):
    for run, label in (("1", "a"), ("2", "b"), ("3", "b"), ("4", "c"), ("", "d")):
        steps.started(entry(runs_on=label), env={"GITHUB_RUN_ID": run})
    steps.started(entry(runs_on="b"), env={"GITHUB_REPOSITORY": "acme/other"})
    first, *_, foreign = sandbox.ec2.instances
    left = []
    for selector in ([first.id], ["--label", "b", "--run", "2"], ["--label", "b"], ["--all"]):
        assert cli("stop", *selector, "--yes").exit_code == 0
        left.append("".join(instance.tags["Label"] for instance in sandbox.ec2.running))
    assert left == ["bbcdb", "bcdb", "cdb", "b"]
    assert leftovers(sandbox) == [foreign.id, foreign.tags["Name"]]


@pytest.mark.moto
def test_a_machine_with_no_lease_is_refused(cli, sandbox):
    cli("start", "--runs-on-list", LIST)
    [instance] = sandbox.ec2.running
    sandbox.ec2.moto().delete_tags([instance.id], dict.fromkeys(instance.tags))
    result = cli("stop", instance.id, "--yes", "--force")
    assert result.exit_code == 1
    assert instance.running is True
    assert "it has no lease" in result.stderr


def test_only_force_ends_a_runner_that_is_busy_for_another_run(cli, sandbox):
    cli("start", "--runs-on-list", LIST)

    def release(call, proceed):
        sandbox.github.runners[1].busy = False
        return proceed()

    sandbox.github.begin_job(sandbox.github.runners[1], 999)
    sandbox.github.fault("delete_runner", release)
    assert "--force" in cli("stop", "--all", "--yes").stderr
    assert len(sandbox.ec2.running) == 1
    cli("stop", "--all", "--yes", "--force")
    assert leftovers(sandbox) == []


@pytest.mark.slow
@pytest.mark.moto
def test_a_machine_launched_while_the_question_stands_is_kept(env, steps, sandbox):
    steps.started(entry(runs_on="shown"))

    def launch_then_agree():
        steps.started(entry(runs_on="late"))
        return b"y\n"

    assert in_terminal(env, "stop", "--all", on_prompt=launch_then_agree)[0] == 0
    assert [instance.tags["Label"] for instance in sandbox.ec2.running] == ["late"]
    assert len(sandbox.github.runners) == 1


@pytest.mark.slow
@pytest.mark.moto
def test_a_terminal_gets_progress_and_a_log_gets_plain_lines(cli, env, sandbox, clock):
    def pass_time(call, proceed):
        answer = proceed()
        clock.sleep(10)
        return answer

    assert "\x1b" not in cli("start", "--runs-on-list", LIST).output
    sandbox.machines.default = Boot(online_after_s=5)
    sandbox.github.fault("get_runner", pass_time)
    status, shown = in_terminal(env, "start", "--runs-on-list", LIST)
    assert status == 0
    assert "Waiting for 1 of 1 runners" in shown
    assert "\x1b[" in shown


def test_list_shows_a_row_for_each_live_machine(cli, env, steps, sandbox, clock):
    env["COLUMNS"] = "200"
    steps.started(entry(runs_on="ended"), entry(aws_spot=True, max_lifetime="2h30s", **WEST))
    steps.stop(label="ended")
    steps.started(entry(), env={"GITHUB_REPOSITORY": "acme/other"})
    [west] = (instance for instance in sandbox.ec2.running if instance.region == "us-west-2")
    header, row = (
        re.split("  +", line) for line in cli("list", "--region", "all").stdout.splitlines()
    )
    shown = dict(zip(header, row, strict=True))
    assert re.fullmatch(r"\d+s", shown.pop("AGE"))
    assert shown.pop("TIME LEFT") in ("2h", "1h59m")
    assert shown == {
        "ID": west.id,
        "TYPE": "g5.xlarge",
        "MARKET": "spot",
        "REGION": "us-west-2",
        "LABEL": "gpu",
        "RUN": "123/1",
        "STATE": "running",
        "USD/HOUR": "unknown",
        "USD SO FAR": "unknown",
    }
    assert "No machine of acme/kernels in us-east-1" in cli("list").stderr
    everything = json.loads(cli("list", "--region", "all", "--all-repositories", "--json").stdout)
    assert sorted(machine["repository"] for machine in everything) == ["acme/kernels", "acme/other"]


@pytest.mark.moto
def test_list_shows_what_it_found_and_fails_if_a_region_did_not_answer(cli, steps, sandbox):
    steps.started(entry())
    sandbox.ec2.fault("*", ec2.refuse("AuthFailure"), when=in_region("us-west-2"))
    result = cli("list", "--region", "us-east-1,us-west-2")
    assert result.exit_code == 1
    assert sandbox.ec2.running[0].id in result.stdout
    assert "us-west-2 could not be searched" in result.stderr


@pytest.mark.slow
@pytest.mark.moto
def test_reap_doctor_and_a_dry_start_print_json(cli, sandbox):
    cli("start", "--runs-on-list", LIST)
    [verdict] = json.loads(cli("reap", "--json").stdout)["verdicts"]
    assert verdict["id"] == sandbox.ec2.running[0].id
    assert verdict["verdict"] == "spare"
    checks = json.loads(cli("doctor", "--json", "--runs-on-list", LIST).stdout)
    assert {check["status"] for check in checks} == {"ok"}
    [plan] = json.loads(cli("start", "--json", "--dry-run", "--runs-on-list", LIST).stdout)
    assert [offer["type"] for offer in plan["offers"]] == ["g5.xlarge"]
    assert json.loads(cli("demo", "--json").stdout)["left"] == 0


@pytest.mark.moto
def test_a_profile_gives_the_credentials_and_the_region(sandbox, tmp_path):
    (tmp_path / "config").write_text(
        "[profile ci]\nregion=eu-west-1\naws_access_key_id=CIKEY\naws_secret_access_key=s\n"
    )
    runner = CliRunner(env={"AWS_CONFIG_FILE": str(tmp_path / "config")})
    assert runner.invoke(main, ["list", "--profile", "ci"]).exit_code == 0
    [call] = sandbox.ec2.log
    assert re.search("CIKEY/[0-9]+/eu-west-1/", call.headers["authorization"])


@pytest.mark.parametrize(
    "url",
    [
        "git@github.com:acme/clone.git",
        "https://me:secret@github.com/acme/clone/",
        "ssh://git@h:22/acme/clone",
    ],
)
def test_the_repository_defaults_to_the_git_remote(cli, env, tmp_path, monkeypatch, url):
    env["GITHUB_REPOSITORY"] = None
    monkeypatch.chdir(tmp_path)
    subprocess.run([needs.program("git"), "init", "-q"], check=True)
    assert "The repository is not known" in cli("list").stderr
    assert cli("list", "--all-repositories").exit_code == 0
    subprocess.run(["git", "remote", "add", "origin", url], check=True)
    assert "No machine of acme/clone in" in cli("list").stderr


def test_every_command_has_examples_and_completes():
    for name in main.commands:
        assert "Examples:" in CliRunner().invoke(main, [name, "--help"]).output
    asking = {"_PROVISIONER_COMPLETE": "bash_complete", "COMP_WORDS": "provisioner reap --d"}
    result = CliRunner(env=asking | {"COMP_CWORD": "2"}).invoke(main, prog_name="provisioner")
    assert result.output.split() == ["plain,--dry-run"]
