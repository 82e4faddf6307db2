"""Whole workflows through the real action.yml, run by act against the sandbox."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from provisioner.clock import SystemClock
from tests.rig import needs
from tests.rig.steps import AMI, REAL_LIST, leftovers, tried

CHECKOUT = {"uses": "actions/checkout@v6"}
SECRETS = {
    name: f"${{{{ secrets.{name} }}}}"
    for name in ("GH_PERSONAL_ACCESS_TOKEN", "AWS_ACCESS_KEY", "AWS_SECRET_KEY")
}


@pytest.fixture
def clock():
    return SystemClock()


@pytest.fixture
def act(sandbox, tmp_path):
    needs.loopback_only()  # act opens a socket towards a public address
    program, pip = needs.program("act"), needs.offline_pip()
    repository, home = tmp_path / "repository", tmp_path / "home"
    home.mkdir()

    def act(workflow, label, *, package_at="provisioner"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(needs.ROOT / "provisioner", repository / package_at, ignore=ignored)
        if package_at != "provisioner":
            shutil.copy(needs.ROOT / "action.yml", (repository / package_at).parent)
        for name in ("boto3", "json", "pip", "sitecustomize"):
            (repository / f"{name}.py").write_text("raise SystemExit('imported the workspace')")
        (repository / "workflow.yml").write_text(workflow)
        (home / "nvidia-smi").write_text("#!/bin/sh\necho the job ran\n")
        (home / "nvidia-smi").chmod(0o755)
        secrets = sandbox.secrets | {"RUNNER_PAT": sandbox.github.token}
        secrets["GITHUB_TOKEN"] = secrets.pop("workflow-token")
        command = [program, "push", "-W", "workflow.yml", "--no-cache-server"]
        command += ["-P", "ubuntu-latest=-self-hosted", "-P", f"{label}=-self-hosted"]
        command += [f"--secret={name}" for name in secrets]
        command += [f"--env={name}={value}" for name, value in (sandbox.environ | pip).items()]
        path = os.pathsep.join([str(home), str(Path(sys.executable).parent), os.environ["PATH"]])
        return subprocess.run(
            command,
            cwd=repository,
            env={"HOME": str(home), "PATH": path, "PYTHONPATH": str(repository), **secrets},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=150,
        )

    return act


def workflow(start, stop, job):
    def job_of(mode, inputs):
        step = {"id": "gpu", "uses": "./provisioner", "with": {"mode": mode, **inputs, **SECRETS}}
        return {"runs-on": "ubuntu-latest", "steps": [CHECKOUT, step]}

    outputs = {name: f"${{{{ steps.gpu.outputs.{name} }}}}" for name in ("label", "runners")}
    jobs = {
        "start": job_of("start", start) | {"outputs": outputs},
        "test": {
            "needs": "start",
            "runs-on": "${{ needs.start.outputs.label }}",
            "env": {"RUNNERS": "${{ needs.start.outputs.runners }}"},
            "steps": [{"run": job}],
        },
        "stop": job_of("stop", stop) | {"needs": ["start", "test"], "if": "always()"},
    }
    return yaml.safe_dump({"on": "push", "jobs": jobs})


def test_the_real_input_goes_through_start_job_and_stop(act, sandbox):
    listed = {"runs-on-list": REAL_LIST}
    result = act(workflow(listed, listed, 'echo "job sees $RUNNERS"'), "aws_cuda-123-1")
    assert result.returncode == 0, result.stdout
    [instance] = sandbox.ec2.instances
    assert f'job sees [{{"id": "{instance.id}"' in result.stdout
    assert (tried(sandbox), leftovers(sandbox)) == ([("g5.2xlarge", "on-demand")], [])
    tokens = {call.headers["authorization"] for call in sandbox.github.calls("jobs")}
    assert tokens == {f"Bearer {sandbox.github.workflow_token}"}


def test_the_root_action_stops_by_label_after_a_failed_job(act, sandbox):
    stop = {"label": "${{ needs.start.outputs.label }}"}
    text = workflow({"runs-on-list": REAL_LIST}, stop, "exit 3")
    result = act(text, "aws_cuda-123-1", package_at="provisioner/provisioner")
    assert result.returncode == 1
    assert "exit status 3" in result.stdout
    assert (len(sandbox.ec2.instances), leftovers(sandbox)) == (1, [])


def test_the_readmes_workflow_runs(act, sandbox):
    readme = (needs.ROOT / "README.md").read_text()
    parameter = readme.partition("resolve:ssm:")[2].split()[0]
    sandbox.ec2.account.parameters["us-east-1", parameter] = AMI
    result = act(readme.partition("```yaml\n")[2].partition("```")[0], "cuda-123")
    assert result.returncode == 0, result.stdout
    assert "| the job ran" in result.stdout
    assert (tried(sandbox), leftovers(sandbox)) == ([("g5.2xlarge", "spot")], [])
