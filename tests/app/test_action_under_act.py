"""Whole workflows through the real action.yml, run by act against the sandbox."""

import json
import re
import shutil

import pytest
import yaml

from provisioner.inputs.order import read_order
from provisioner.model.lease import Run
from provisioner.runtime.clock import SystemClock
from provisioner.runtime.text.fields import Fields
from provisioner.sandbox import JobSpec, ec2
from tests.rig import needs
from tests.rig.act import Act, stand_in
from tests.rig.steps import REAL_LIST, entry, leftovers, tried

pytestmark = [pytest.mark.slow, pytest.mark.moto]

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
    repository, run = tmp_path / "repository", Act(sandbox, tmp_path / "home")
    published = tmp_path / "published"
    run.flags.append(f"--env=GITHUB_WORKFLOW_SHA={'b' * 40}")
    run.flags.append(f"--local-repository=OWNER/REPO@SHA={published}")

    def act(workflow, *labels, package_at="provisioner", event="push", payload=None):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(needs.ROOT / "provisioner", repository / package_at, ignore=ignored)
        if package_at != "provisioner":
            shutil.copy(needs.ROOT / "action.yml", (repository / package_at).parent)
        shutil.copytree(needs.ROOT / "provisioner", published / "provisioner", ignore=ignored)
        shutil.copy(needs.ROOT / "action.yml", published)
        for name in ("boto3", "json", "pip", "sitecustomize"):
            (repository / f"{name}.py").write_text("raise SystemExit('imported the workspace')")
        (repository / "workflow.yml").write_text(workflow)
        shutil.copytree(needs.ROOT / "examples", repository / ".github/workflows")
        for script in ("run-tests.sh", "run-e2e-tests.sh"):
            stand_in(repository / script)
        variables = {"PROVISIONER_ROLE": sandbox.ec2.account.role}
        return run(repository, "workflow.yml", labels, variables, event=event, payload=payload)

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
    assert tried(sandbox) == [("g5.2xlarge", "on-demand")]
    assert leftovers(sandbox) == []
    tokens = {call.headers["authorization"] for call in sandbox.github.calls("jobs")}
    assert tokens == {f"Bearer {sandbox.github.workflow_token}"}


def test_the_root_action_stops_by_label_after_a_failed_job(act, sandbox):
    stop = {"label": "${{ needs.start.outputs.label }}"}
    text = workflow({"runs-on-list": REAL_LIST}, stop, "exit 3")
    result = act(text, "aws_cuda-123-1", package_at="provisioner/provisioner")
    assert result.returncode == 1
    assert "exit status 3" in result.stdout
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []


def example(name):
    return (needs.ROOT / "examples" / name).read_text()


def without_ref(workflow):
    """act can check out only its own commit."""
    return re.sub(', ref: "[^"]+"', "", workflow)


@pytest.mark.usefixtures("default_image")
def test_the_manuals_first_workflow_runs(act, sandbox):
    page = (needs.ROOT / "docs/workflows.md").read_text()
    text = page.partition("```yaml\n")[2].partition("```")[0]
    # GitHub would show the action the file of the pushed commit.
    sandbox.github.files["acme/kernels", ".github/runners.yml", "b" * 40] = (
        b"{gpu: A10G, aws-spot: no}"
    )
    result = act(text, "gpu-123-1")
    assert result.returncode == 0, result.stdout
    assert "| the job ran" in result.stdout
    assert tried(sandbox) == [("g5.xlarge", "on-demand")]
    assert leftovers(sandbox) == []


@pytest.mark.usefixtures("default_image")
def test_the_workflow_run_example_reports_on_the_commit_that_was_built(act, sandbox):
    built = {"head_sha": "a" * 40, "conclusion": "success"}
    built["head_repository"] = {"full_name": sandbox.repository}
    # A container needs a Docker daemon. The test with GitHub's own runner covers that key.
    text = re.sub(r"    container:\n(      .*\n)+", "", without_ref(example("workflow-run.yml")))
    result = act(text, "cuda-123-1", event="workflow_run", payload={"workflow_run": built})
    assert result.returncode == 0, result.stdout
    assert "| the job ran" in result.stdout
    assert [(sha, s["state"], s["context"]) for sha, s in sandbox.github.statuses] == [
        ("a" * 40, state, "CUDA end-to-end") for state in ("pending", "success")
    ]
    assert tried(sandbox) == [("g5.xlarge", "spot")]
    assert leftovers(sandbox) == []


@pytest.mark.usefixtures("default_image")
def test_the_sharded_example_runs_each_row_on_its_own_label(act, sandbox):
    text = example("shards.yml")
    parsed = yaml.safe_load(text)
    inputs = parsed["jobs"]["start"]["steps"][-1]["with"] | {
        "runs-on-list": parsed["env"]["RUNNERS"]
    }
    order = read_order(Fields("Input", inputs), Run("123", 1), {}, pytest.fail)
    labels = [request.name for request in order.requests]
    result = act(text, *labels, event="schedule")
    assert result.returncode == 0, result.stdout
    ran = sorted(re.findall(r"\| the job ran (.*)", result.stdout))
    assert ran == ["cpu 1/1", "default 1/2", "default 2/2", "distributed 1/1"]
    assert "test (default, 2 of 2)" in result.stdout
    minted = [json.loads(call.body)["labels"] for call in sandbox.github.calls("mint")]
    assert sorted(minted) == sorted([label] for label in labels)
    assert leftovers(sandbox) == []


@pytest.mark.usefixtures("default_image")
def test_a_lane_that_is_sold_out_does_not_take_the_others_with_it(act, sandbox):
    sold_out = ec2.refuse("InsufficientInstanceCapacity", status=500)
    is_a10g = lambda call: call.parameters["InstanceType"].startswith("g5.")  # noqa: E731
    sandbox.ec2.fault("RunInstances", sold_out, times=None, when=is_a10g)
    result = act(example("lanes.yml"), "T4-123", "A10G-123", "L4-123")
    assert result.returncode == 1
    assert "No machine could be started for 'A10G-123'" in result.stdout
    assert sorted(re.findall(r"\| the job ran (.*)", result.stdout)) == ["L4", "T4"], result.stdout
    assert len(sandbox.ec2.instances) == 2
    assert leftovers(sandbox) == []


@pytest.mark.usefixtures("default_image")
def test_the_fork_example_runs_the_forks_code_only_after_the_approval(act, sandbox, tmp_path):
    text = example("fork-pull-request.yml")
    jobs = yaml.safe_load(text)["jobs"]
    assert [name for name, job in jobs.items() if "head.sha" in str(job.get("steps"))] == ["test"]
    assert "secrets." not in str(jobs["test"])
    payload = {"pull_request": {"number": 7, "head": {"sha": "b" * 40}}}
    text = without_ref(text).replace("gpu: L4\n", "gpu: L4\n          label: known\n")
    # What the step asks of gh is tested with the real gh, in test_examples.py.
    (tmp_path / "home/gh").write_text("#!/bin/sh\necho admin\n")
    (tmp_path / "home/gh").chmod(0o755)
    result = act(text, "known", event="pull_request_target", payload=payload)
    assert result.returncode == 0, result.stdout
    order = re.findall(r"\| (Approved by admin|known: launched|the job ran)", result.stdout)
    assert order == ["Approved by admin", "known: launched", "the job ran"]
    assert leftovers(sandbox) == []


def test_the_reap_example_passes_beside_a_denied_region(act, steps, sandbox):
    steps.started(entry(), env={"GITHUB_RUN_ID": "7"})
    sandbox.ec2.moto().stop_instances([sandbox.ec2.running[0].id])  # This spares reap its wait.
    result = act(example("reap.yml"), event="schedule")
    assert result.returncode == 0, result.stdout
    assert len(sandbox.ec2.calls("TerminateInstances")) == 1


@pytest.mark.usefixtures("default_image")
def test_the_dispatcher_example_serves_a_job_from_the_runners_file(act, sandbox):
    queue = sandbox.github.queue
    run = queue.submit(JobSpec(name="test", runs_on=["l4"], takes_s=0))
    queue.submit(JobSpec(name="serve", takes_s=None), workflow="Serve", run_id=sandbox.run_id)
    first_entry = example("runners.yml").partition("  fallback")[0]
    sandbox.github.files["acme/kernels", ".github/runners.yml", "b" * 40] = first_entry.encode()
    result = act(example("serve-dispatcher.yml"), event="workflow_run")
    assert result.returncode == 0, result.stdout
    assert queue.job(run, "test").conclusion == "success"
    assert tried(sandbox) == [("g6.xlarge", "spot")]
    assert leftovers(sandbox) == []
