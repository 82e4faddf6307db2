"""The command, as a person uses it."""

import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner

from provisioner.cli import main
from tests.rig.needs import ROOT
from tests.rig.steps import entry, leftovers

LIST = json.dumps([entry()])


@pytest.fixture
def env(sandbox):
    credentials = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    return {"GH_TOKEN": sandbox.github.token, "GITHUB_RUN_ID": "", **credentials}


@pytest.fixture
def cli(env):
    return lambda *arguments, **options: CliRunner(env=env).invoke(main, arguments, **options)


def test_start_and_stop_print_json(cli, sandbox):
    [runner] = json.loads(cli("start", "-f", "-", "--json", input=LIST).stdout)
    [instance] = sandbox.ec2.running
    assert (runner["id"], instance.tags["provisioner:run"]) == (instance.id, "manual")
    stopped = json.loads(cli("stop", instance.id, "--yes", "--json").stdout)
    assert [machine["id"] for machine in stopped["ended"]] == [instance.id]
    assert (stopped["registrations"], leftovers(sandbox)) == ([runner["runner"]], [])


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
        (["start", "--runs-on-list", LIST, "--max-lifetime", "long"], "'max-lifetime' is 'long'"),
        (["stop", "--yes"], "Nothing is selected"),
        (["stop", "--yes", "gpu"], "an instance id such as"),
        (["stop", "--label", "gpu"], "Add --yes"),
    ],
)
def test_bad_usage_exits_2_before_any_call(cli, sandbox, arguments, said):
    result = cli(*arguments)
    assert (result.exit_code, sandbox.ec2.log) == (2, [])
    assert said in result.stderr


@pytest.mark.parametrize(("answer", "status", "running"), [(b"n\n", 1, 1), (b"y\n", 0, 0)])
def test_in_a_terminal_stop_shows_the_machines_and_asks(cli, env, sandbox, answer, status, running):
    cli("start", "--runs-on-list", LIST)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [sys.executable, "-m", "provisioner", "stop", "--label", "gpu"]
    result = subprocess.run(
        command, stdin=terminal, env=os.environ | env, cwd=ROOT, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert sandbox.ec2.instances[0].id in result.stderr.partition("End the selected")[0]
    assert (result.returncode, len(sandbox.ec2.running)) == (status, running)


def test_a_bug_rolls_back_and_shows_no_traceback(cli, sandbox, monkeypatch):
    monkeypatch.setattr("provisioner.launch.watch.Watcher.check", lambda self: 1 / 0)
    result = cli("start", "--runs-on-list", LIST)
    assert (result.exit_code, len(sandbox.ec2.instances), leftovers(sandbox)) == (1, 1, [])
    assert "Unexpected ZeroDivisionError" in result.stderr


def test_the_demo_falls_back_and_leaves_nothing_whatever_the_environment():
    hostile = {"AWS_PROFILE": "missing", "AWS_REGION": "eu-west-1", "http_proxy": "127.0.0.1:9"}
    result = CliRunner(env=hostile).invoke(main, ["demo"])
    assert result.exit_code == 0, result.output
    assert result.output.startswith("This is a simulation")
    assert "g5.2xlarge on-demand in us-east-1 was refused" in result.output
    assert "(g5.4xlarge on-demand" in result.output
    assert "machines running: 0, runners registered: 0" in result.output
