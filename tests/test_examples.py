"""The checks that the examples and init's workflows give a user to require."""

import os
import re
import subprocess

import pytest
import yaml

from provisioner.sandbox.service import Answer
from tests.rig import needs
from tests.rig.needs import ROOT
from tests.rig.project import Project

FILES = [*ROOT.glob("examples/*.yml"), ROOT / "provisioner/app/init/templates/start-stop.yml"]
# A lane is required through its caller, and the other is required through its commit status.
OTHERWISE = ("runners.yml", "lane.yml", "workflow-run.yml")


def jobs_of(path):
    return yaml.safe_load(re.sub("__(ENVIRONMENT|LOGIN)__", "", path.read_text()))["jobs"]


def run(step, env):
    return subprocess.run(["bash", "-ec", step["run"]], env=env, capture_output=True, text=True)


def can_skip_a_gpu_job(path):
    jobs = jobs_of(path)
    return any(
        jobs[name].keys() & {"needs", "if", "strategy"}
        for name in jobs.keys() & {"test", "build", "lane"}
    )


@pytest.mark.parametrize(
    "path",
    sorted(path for path in FILES if path.name not in OTHERWISE and can_skip_a_gpu_job(path)),
    ids=lambda path: path.name,
)
def test_one_check_passes_only_if_every_job_did(path):
    jobs = jobs_of(path)
    check = jobs.pop("result")
    needed = [check["needs"]] if isinstance(check["needs"], str) else check["needs"]
    assert set(needed) == jobs.keys() - {"approve", "serve"}
    assert check["if"] == "always()"
    [step] = check["steps"]
    assert step["env"] == {"RESULTS": "${{ join(needs.*.result, ' ') }}"}
    assert run(step, {"RESULTS": " ".join(["success"] * len(needed))}).returncode == 0
    for bad in ("skipped", "failure", "cancelled"):
        assert run(step, {"RESULTS": " ".join([bad] + ["success"] * (len(needed) - 1))}).returncode


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reviews", "passes"),
    [
        ([], False),
        ([("rejected", "gpu-approval"), ("approved", "docs")], False),
        ([("approved", "gpu-approval")], True),
    ],
)
def test_the_fork_example_goes_on_only_after_an_approval(sandbox, tmp_path, reviews, passes):
    needs.program("gh")
    project = Project(sandbox, tmp_path)
    project.log_in_with_gh()
    history = [
        {
            "state": state,
            "environments": [{"name": name}],
            "user": {"login": "admin"},
            "comment": "",
        }
        for state, name in reviews
    ]
    sandbox.github.fault(
        "unknown",
        lambda call, proceed: Answer.json(200, history),
        when=lambda call: call.path == "/repos/acme/kernels/actions/runs/123/approvals",
    )
    [step] = jobs_of(ROOT / "examples/fork-pull-request.yml")["approve"]["steps"]
    own = {name: value for name, value in project.env.items() if value}
    path = f"{own['PATH']}:/usr/bin:/bin"
    done = run(step, {**os.environ, **own, "PATH": path, "GH_HOST": "github.localhost"})
    assert (done.returncode == 0) == passes, done.stderr
    assert ("Approved by admin" if passes else "Nobody approved") in done.stdout
