"""A shell in a real terminal, through real sshd, Slurm and Kubernetes, after a real failure."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from provisioner.runtime.clock import SystemClock
from provisioner.sandbox.github_state import Run
from tests.rig.broker import Broker
from tests.rig.site import CLUSTER, HOST
from tests.rig.steps import until
from tests.rig.terminal import COMMAND, in_terminal
from tests.rig.vm import real_runner

pytestmark = pytest.mark.slow

FAILS = {"run": "echo evidence >left; exit 1"}


@pytest.fixture
def clock():
    return SystemClock()


@dataclass
class Lent:
    entry: dict
    flags: list  # These give a person's command its login, and say where to look.
    is_running: object
    uid: int = 54321


@pytest.fixture(params=["host", "slurm", "pod"])
def lent(request, sandbox, steps, env, tmp_path):
    (login := tmp_path / "login").touch(0o600)
    if request.param == "pod":
        pods = request.getfixturevalue("pods")
        pods.add_node()
        login.write_text(pods.inputs["kubeconfig"])
        env["KUBECONFIG"] = str(login)
        lent = Lent(pods.entry | {"gpu": "H100:2"}, [], lambda: pods.running, 0)
    else:
        site = request.getfixturevalue("site")
        (tmp_path / "known").write_text(site.known_hosts())
        keys = "".join(f"  IdentityFile {site.top / name}\n" for name in ("key", "gateway-key"))
        login.write_text(f"{site.config()}{keys}  UserKnownHostsFile {tmp_path / 'known'}\n")
        lent = Lent(HOST, ["--ssh-config", str(login)], site.processes)
        if request.param == "slurm":
            site.cluster.start_slurm()
            lent.entry, lent.is_running = CLUSTER | {"slurm-gres": "gpu:2"}, site.cluster.jobs
    lent.entry = lent.entry | {"runs-on": "gpu", "pre-runner-script": "export LOADED=cuda"}
    lent.flags += ["--runs-on-list", json.dumps(lent.entry)]
    sandbox.github.runs[123] = Run()
    (tmp_path / "sent").mkdir()
    steps.env["GITHUB_WORKSPACE"] = str(tmp_path / "sent")
    return lent


@pytest.fixture
def by_hand(lent, env):
    def by_hand(name, *words):
        command = [*COMMAND, name, *lent.flags, *words]
        return subprocess.run(
            command, env=os.environ | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    return by_hand


def test_a_real_runners_failed_job_leaves_a_shell_until_a_person_ends_it(
    steps, sandbox, lent, env, by_hand
):
    sandbox.github.faults.clear()
    sandbox.github.archives["x64"] = real_runner()
    leaves_a_token = {"run": "mkdir .git; echo 'extraheader = AUTHORIZATION: a' >.git/config"}
    job = Broker(sandbox).queue("gpu", leaves_a_token, FAILS)
    [runner] = json.loads(steps.started(lent.entry, hold_on_failure="10m").outputs["runners"])
    until(lambda: "held for 600 s" in by_hand("logs", runner["id"]).stdout)
    assert (job.conclusion, "may be held" in job.log) == ("failed", True)
    assert f"provisioner shell {runner['id']}" in steps.stop(lent.entry).warnings

    typed = (
        b'echo "is $(id -u) $(cat left .git/config) $LOADED $(test -t 0 && echo tty)"'
        b' "$(ls -a ../../.. | grep -c -e credentials -e ^.runner) $CUDA_VISIBLE_DEVICES."'
        b"; exit 7\n"
    )
    prompt = "$ " if lent.uid else "# "
    status, shown = in_terminal(env, "shell", *lent.flags, answers=[(prompt, typed)])
    cards = "0,1" * ("slurm-host" in lent.entry)
    assert (status, f"is {lent.uid} evidence cuda tty 0 {cards}." in shown) == (7, True), shown
    words = ["bash", "-c", 'printf "%s|" "$@"', "-", "a b", "$HOME", "'"]
    done = by_hand("shell", runner["id"], "--", *words)
    assert (done.returncode, done.stdout.endswith("a b|$HOME|'|")) == (0, True), done.stderr

    assert by_hand("stop", runner["id"], "--yes").returncode == 0
    until(lambda: not lent.is_running())


def test_a_failed_command_is_held_with_its_results_fetched_and_then_ends_with_its_shell(
    steps, lent, by_hand, tmp_path
):
    began, folder = time.monotonic(), Path(tmp_path, "evidence")
    given = {"collect": "left", "evidence_dir": str(folder), "hold_on_failure": "20s"}
    result = steps.run("run", [lent.entry], command="echo evidence >left; exit 3", **given)
    assert (result.status, (folder / "left").read_text()) == (3, "evidence\n")
    assert json.loads((folder / "run.json").read_text())["machines"][0]["held-until"]
    assert "is held after a failure" in steps.stop(lent.entry).warnings
    done = by_hand("shell", "--", "bash", "-c", "cat left; exec sleep 300")
    assert (done.stdout.endswith("evidence\n"), 20 < time.monotonic() - began < 80) == (True, True)
    until(lambda: not lent.is_running())


@pytest.mark.parametrize("lent", ["host"], indirect=True)
def test_the_next_command_takes_a_host_that_is_only_held(steps, lent, site):
    assert steps.run("run", [lent.entry], command="false", hold_on_failure="10m").status == 1
    assert lent.is_running()
    result = steps.run("run", [lent.entry], command="true", hold_on_failure="10m")
    assert (result.status, "a queued job needs its room" in result.log) == (0, True)
    assert site.leftovers() == []


@pytest.mark.parametrize("lent", ["slurm"], indirect=True)
def test_only_two_failed_commands_are_held(steps, lent):
    listed = lent.entry | {"slurm-gres": "gpu:1", "min-cpus": 1, "hold-on-failure": "10m"}
    logs = [steps.run("run", [listed], command="false").log for _ in range(3)]
    assert (["is not held" in log for log in logs], len(lent.is_running())) == (
        [False, False, True],
        2,
    )
