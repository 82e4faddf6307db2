"""mode: run, on a real host and on real Slurm."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from tests.rig.gpus import build_libcuda, scripted_nvidia_smi
from tests.rig.site import HOST
from tests.rig.steps import entry, until

pytestmark = pytest.mark.slow

LONG = "echo so far >part.log; echo working; touch ~/began; setsid sleep 600 & sleep 600"


def log_in(evidence, mode="run"):
    [log] = evidence.glob(f"{mode}-login-*.log")
    return log.read_text()


@pytest.mark.parametrize("status", [0, 7])
def test_it_runs_exits_as_the_command_did_and_brings_results_back(
    steps, site, sandbox, place, evidence, status
):
    command = f"""shopt -q login_shell; mkdir -p 'out dir/deep'; cat src/*.cu >'out dir/deep/x.log'
        ln -s /etc/passwd 'out dir/link'; printf %s "$TEXT" >'out dir/text'
        echo "::error::$TEXT|$HF_TOKEN|$(id -u)"
        printf 'no newline'; (exit {status}) | cat; touch last"""
    env = "TEXT=a=b '$(c)' ü\r\n\r\nHF_TOKEN=hf_very_secret"
    result = steps.run(
        "run", [place], command=command, env_=env, collect="out dir\n**/*.log\nlast\nnone*"
    )
    assert result.status == status, result.log
    for text in (result.log, log_in(evidence)):
        assert ":error::***|***|54321\nno newline" in text
    assert (evidence / "out dir/text").read_text() == "a=b '$(c)' ü"
    assert (evidence / "out dir/deep/x.log").read_text() == "src/a b.cu"
    assert (evidence / "last").exists() == (not status)
    assert ((evidence / "out dir/link").is_symlink()) is False
    assert "matches 'none*'" in result.warnings
    assert site.leftovers() == []
    assert sandbox.github.log == []
    assert list(site.temp.iterdir()) == []


def test_the_workspace_goes_without_gits_credentials(steps, site, workspace):
    def git(*words):
        subprocess.run(["git", "-C", workspace, *words], check=True, capture_output=True)

    git("init")
    git(
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.com",
        "commit",
        "--allow-empty",
        "-m",
        "first",
    )
    git("config", "http.https://example.com/.extraheader", "AUTHORIZATION: basic hunter2")
    git("remote", "add", "origin", "https://x:hunter2@example.com/a/b")
    for name in ("gha-creds-1.json", ".git/modules/lib/config", ".git/modules/lib/HEAD"):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text("" if "HEAD" in name else "hunter2")
    result = steps.run(
        "run", [HOST], command="git log --format=%s; git remote -v; ! grep -r hunter2 ."
    )
    assert result.status == 0, result.log
    assert "first\norigin\thttps://example.com/a/b" in result.log
    only = steps.run(
        "run", [HOST], sync="src/*.cu\n./README\n.git/config", command="find . -type f | sort"
    )
    assert "step command\n./README\n./src/a b.cu\n" in only.log


def test_the_gate_comes_first(steps, site, workspace):
    listed = HOST | {"gpu": "NO9", "pre-runner-script": "export GPU_TRIES=1"}
    result = steps.run("run", [listed], command="touch ~/ran")
    assert result.status == 1
    assert "wanted 1 x NO9" in result.error
    assert site.leftovers() == []
    assert ((site.home / "ran").exists()) is False


def test_results_come_back_after_the_deadline(steps, site, place, evidence):
    result = steps.run("run", [place | {"max-lifetime": "4s"}], command=LONG, collect="*.log")
    assert result.status == 124
    assert "outran 'max-lifetime'" in result.error
    assert ((evidence / "part.log").exists()) is True
    assert "working" in log_in(evidence)
    assert site.leftovers() == []


def test_the_work_survives_a_dropped_connection(steps, site, workspace):
    def cut(call, proceed):
        until((site.home / "began").exists)
        # This finds the connection that the step opened.
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if re.search(f"{site.temp}/.*\0-M\0", (folder / "cmdline").read_text()):
                    os.kill(int(folder.name), signal.SIGKILL)
        (site.home / "go").touch()

    site.tap.fault("follow", cut)
    site.tap.fault("follow:done", lambda call, proceed: None, times=2)
    command = "seq 3; touch ~/began; until [[ -e ~/go ]]; do sleep 0.1; done; seq 4 300000"
    result = steps.run("run", [HOST], command=command)
    numbers = [int(line) for line in result.log.splitlines() if line.isdecimal()]
    assert result.status == 0
    assert numbers == list(range(1, 300001))
    assert site.logins("one") == 2


def test_cancelling_ends_the_work_and_brings_results_back(steps, site, place, evidence):
    process = steps.spawn("run", place, command=LONG, collect="*.log")
    until((site.home / "began").exists)
    process.send_signal(signal.SIGINT)
    result = steps.finish(process)
    assert result.status == 1
    assert "cancelled by SIGINT" in result.error
    assert ((evidence / "part.log").exists()) is True
    assert "working" in log_in(evidence)
    assert site.leftovers() == []
    assert list(site.temp.iterdir()) == []


def test_stop_collects_after_a_controller_that_was_killed(steps, site, place, evidence):
    steps.inputs["env"] = "WANDB_KEY=hunter2"
    command = f'echo "key $WANDB_KEY"; {LONG}'
    process = steps.spawn("run", place, command=command, collect="*.log")
    until((site.home / "began").exists)
    process.kill()
    until(lambda: not list(site.temp.iterdir()))  # The keys are removed even so.
    result = steps.stop(place)
    assert result.status == 0
    assert result.warnings == ""
    assert site.leftovers() == []
    assert ((evidence / "part.log").exists()) is True
    assert "key ***\nworking" in log_in(evidence, "stop")


@pytest.mark.parametrize("env", ["", "WANDB_KEY=\nOTHER=a-long-value"])
def test_a_stop_that_does_not_know_the_secrets_gets_no_log(steps, site, evidence, env):
    steps.inputs["env"] = "WANDB_KEY=hunter2\nOTHER=a-long-value\nSEED=7"
    process = steps.spawn("run", HOST, command=f'echo "key $WANDB_KEY"; {LONG}', collect="*.log")
    until((site.home / "began").exists)
    process.kill()
    steps.inputs["env"] = env
    result = steps.stop(HOST)
    assert (result.status, site.leftovers()) == (0, [])
    assert "WANDB_KEY. Give stop run's 'env'" in log_in(evidence, "stop")
    written = [path.read_text() for path in evidence.iterdir()]
    assert "so far\n" in written
    assert "hunter2" not in "".join(written) + result.log


def test_files_that_cannot_be_fetched_are_kept_from_reap_for_stop(steps, site, evidence):
    site.tap.fault("collected", lambda call, proceed: None, times=4)
    assert "its folder is left" in steps.run("run", [HOST], command="touch x", collect="x").warnings
    assert steps.reap(HOST).status == steps.stop(HOST).status == 0
    assert ((evidence / "x").exists()) is True
    assert site.leftovers() == []


def test_the_command_line(site, workspace, tmp_path, monkeypatch):
    (tmp_path / "known").write_text(site.known_hosts())
    lines = f"IdentityFile {site.top}/key\nUserKnownHostsFile {tmp_path}/known\n"
    (tmp_path / "config").write_text(lines + site.config())
    monkeypatch.chdir(workspace)
    words = [
        "run",
        "--runs-on-list",
        "ssh-host: two",
        "--ssh-config",
        tmp_path / "config",
        "--json",
    ]
    words += ["--env-file", "-", "--", "bash", "-c", 'cat "$0"; exit $CODE', "src/a b.cu"]
    result = CliRunner().invoke(main, list(map(str, words)), input="CODE=5", env=site.env)
    assert result.exit_code == 5
    assert json.loads(result.stdout)["status"] == 5
    assert "\nsrc/a b.cu\n" in result.stderr


@pytest.mark.parametrize(
    ("entries", "inputs", "said"),
    [
        ([HOST | {"fallback": entry(runs_on=None)}], {}, "has a cloud source (us-east-1)"),
        ([HOST, HOST], {}, "takes one entry"),
        ([HOST], {"command": " "}, "'command' is empty"),
        ([HOST], {"sync": "../secrets"}, "inside the workspace"),
        ([HOST], {"sync": "nothing-*"}, "match something"),
        ([HOST], {"collect": "/etc/passwd"}, "inside the workspace"),
        ([HOST], {"collect": "x"}, "Set 'evidence-dir'"),
        ([HOST], {"env_": "A=1\nhunter2"}, "no KEY=value on line 2"),
    ],
)
def test_bad_input_is_named_before_a_connection(steps, entries, inputs, said):
    result = steps.run("run", entries, **{"command": "true"} | inputs)
    assert result.status == 2
    assert said in result.error
    assert "hunter2" not in result.log


def test_the_gpu_report_covers_the_whole_command(steps, site, workspace):
    load, tools = site.home / "load", site.home / "tools"
    load.write_text("0 70000\n80 20480\n")
    script = site.with_gpus("", build_libcuda) + " CUDA_VISIBLE_DEVICES=1"
    (tools / "nvidia-smi").write_text(f"#!/bin/sh\n{scripted_nvidia_smi(load, 'H100')}")
    result = steps.run(
        "run",
        [{**HOST, "gpu": "H100", "pre-runner-script": script}],
        command="until [[ -s ../state/samples ]]; do sleep 0.1; done; exit 3",
        env={"GITHUB_STEP_SUMMARY": str(steps.summary)},
    )
    finding = r"The GPU was idle for 0 of \d+ seconds. Its memory peaked at 20 of 80 GB."
    assert result.status == 3
    assert re.search(finding, result.log)
    assert re.search(rf"\n\n    Use    ▇+ 0 to 100%\n    Memory ▃+ .*\n\n{finding}", result.summary)
    assert site.leftovers() == []
