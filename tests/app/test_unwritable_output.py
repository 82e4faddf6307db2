"""Whatever cannot be written, no machine is left running that nobody knows of."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from provisioner.app.action import run_action
from provisioner.app.prepare import Process
from provisioner.runtime.log import Log
from tests.rig.needs import ROOT
from tests.rig.steps import entry, leftovers

LIST = json.dumps(entry())


def test_outputs_that_cannot_be_written_roll_the_start_back(steps, sandbox, tmp_path):
    output = tmp_path / "link"
    output.symlink_to(tmp_path / "room")

    def fill_the_disk(call, proceed):
        output.unlink()
        output.symlink_to("/dev/full")
        return proceed()

    sandbox.github.fault("get_runner", fill_the_disk)
    result = steps.start(entry(), env={"GITHUB_OUTPUT": str(output)})
    assert result.status == 1
    assert "No space left on device" in result.error
    assert "Nothing was left running" in result.error
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []


def command(sandbox, *words, full):
    env = {"GH_TOKEN": sandbox.github.token, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    with Path("/dev/full").open("w") as device:
        return subprocess.run(
            [sys.executable, "-m", "provisioner", *words, "--runs-on-list", LIST],
            env=os.environ | env,
            cwd=ROOT,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, full: device},
        )


@pytest.mark.slow
@pytest.mark.parametrize("form", [["--json"], []])
@pytest.mark.moto
def test_a_result_that_cannot_be_printed_rolls_the_start_back(sandbox, form):
    result = command(sandbox, "start", *form, full="stdout")
    assert result.returncode == 1
    assert result.stderr.endswith("Nothing was left running.\n")
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []


@pytest.mark.slow
@pytest.mark.moto
def test_a_log_that_cannot_be_written_changes_no_result(sandbox):
    assert command(sandbox, "start", full="stderr").returncode == 0
    assert command(sandbox, "stop", "--yes", full="stderr").returncode == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("is_closed", [True, False])
def test_stop_ends_its_machines_with_no_log_at_all(steps, sandbox, is_closed):
    steps.started(entry())
    stream = io.StringIO()
    stream.close()
    # Python sets sys.stdout to None if a process begins without that file.
    log = Log(stream if is_closed else None)
    inputs = {"PROVISIONER_INPUTS": json.dumps({"mode": "stop", **sandbox.secrets})}
    run_action(Process(environ=sandbox.environ | inputs, log=log, clock=sandbox.clock))
    assert leftovers(sandbox) == []
