"""Init in a real terminal and with the real gh, and its workflows under act and the linters."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from provisioner.model.spend import Books
from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import JobSpec, github, github_state
from tests.rig import needs
from tests.rig.act import Act
from tests.rig.project import ACTION, G_ON_DEMAND, commit_all
from tests.rig.steps import Hang, entry, leftovers, tried
from tests.rig.terminal import in_terminal

pytestmark = [pytest.mark.slow, pytest.mark.moto]

# A sealed box adds a public key and a tag to what it holds.
SEAL_BYTES = 48


@pytest.fixture
def clock():
    return SystemClock()


@pytest.fixture
def ask(project):
    def ask(*answers, flags=()):
        arguments = ("init", "--action", ACTION, *flags)
        return in_terminal(project.env, *arguments, answers=answers, cwd=project.root)

    return ask


@pytest.fixture
def run_workflow(project, sandbox, tmp_path):
    """GitHub would fetch the action, and show it the runners file of the pushed commit."""
    act, action = Act(sandbox, project.home), tmp_path / "action"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(needs.ROOT / "provisioner", action / "provisioner", ignore=ignored)
    shutil.copy(needs.ROOT / "action.yml", action)
    act.flags.append(f"--local-repository={ACTION}={action}")

    def run_workflow(name, *labels, event="push"):
        pushed = ("acme/kernels", ".github/runners.yml", commit_all(project.root))
        sandbox.github.files[pushed] = project.files["runners.yml"].encode()
        variables = sandbox.github.settings.variables
        sandbox.github.settings.job_context = "environment:provisioner"
        result = act(project.root, f".github/workflows/{name}", labels, variables, event=event)
        assert result.returncode == 0, result.stdout
        return result.stdout

    return run_workflow


def test_a_new_user_answers_its_questions_and_the_first_job_runs(
    project, sandbox, ask, run_workflow
):
    project.log_in_with_gh()
    sandbox.ec2.account.quotas[G_ON_DEMAND], sandbox.ec2.account.prices["g5.xlarge"] = 0, 1
    store = sandbox.s3.add_bucket()  # The stand-in for CloudFormation only names it.
    token = sandbox.github.token = "github_pat_" + "7" * 82
    status, shown = ask(
        ("Which AWS region [us-east-1]", b"\n"),
        ("[start-stop]", b"\n"),
        ("Which GPU [L4]", b"A10G:x\n"),
        ("Which GPU [L4]", b"a10g\n"),
        ("Monthly budget in US dollars, or none [", b"lots\n"),
        ("Monthly budget in US dollars, or none [", b"$1,500\n"),
        ("Ask AWS for 8? A quota is free. [Y/n]", b"\n"),
        ("Go ahead? [y/N]", lambda: b"n\n" if project.changes else b"y\n"),
        ("Paste it here", b"a-mistyped-token\n"),
        ("Paste it here", f" {token} \n".encode()),
    )
    assert status == 0, shown
    assert "That token may not manage the runners of acme/kernels (401" in shown
    assert not any(secret in shown for secret in (token, "mistyped", sandbox.github.login))
    stored = sandbox.github.settings.environments["provisioner"].secrets
    assert len(stored["RUNNER_PAT"]) == len(token) + SEAL_BYTES
    [(_, request)] = sandbox.ec2.account.quota_requests
    sandbox.ec2.account.quotas[G_ON_DEMAND] = request["DesiredValue"]
    assert ask()[1].count("in place") == 10

    [suggested] = (line for line in shown.splitlines() if "doctor --live" in line)
    script = f'provisioner() {{ {sys.executable} -m provisioner "$@"; }}; {suggested}'
    _, shown = in_terminal(
        project.env, script, command=["/bin/bash", "-c"], answers=[("[y/N]", b"n\n")], cwd="."
    )
    assert "the live check starts g5.xlarge on-demand" in shown
    sandbox.ec2.log.clear()

    assert "| the job ran" in run_workflow("gpu-tests.yml", "gpu-123-1")
    assert tried(sandbox) == [("g5.xlarge", "on-demand")]
    assert len(sandbox.ec2.calls("AssumeRoleWithWebIdentity")) == 4  # The store has its own.
    books = Books.read(sandbox.s3.read(f"http://s3/{store[5:]}/books.json"))
    assert (books.budget, books.reserved, bool(books.settled)) == (1500, {}, True)
    assert leftovers(sandbox) == []


def test_the_dispatcher_serves_the_first_job(project, sandbox, run_workflow):
    project.set_up("--style", "dispatcher")
    workflow, queue = project.parsed("gpu-tests.yml"), sandbox.github.queue
    label = workflow["jobs"]["test"]["runs-on"].replace("${{ github.run_id }}", "77")
    job = JobSpec(name="test", runs_on=[label], takes_s=0)
    queue.submit(job, workflow=workflow["name"], run_id=77)
    queue.submit(JobSpec(name="serve", takes_s=None), workflow="Serve", run_id=sandbox.run_id)
    assert project.parsed("gpu-dispatcher.yml")[True]["workflow_run"]["workflows"] == ["GPU tests"]
    run_workflow("gpu-dispatcher.yml", event="workflow_run")
    assert queue.job(77, "test").conclusion == "success"
    assert leftovers(sandbox) == []


def test_the_reaper_ends_what_a_run_left(project, steps, sandbox, run_workflow):
    project.set_up()
    steps.started(entry(), env={"GITHUB_RUN_ID": "7"})
    sandbox.github.runs[7] = github_state.Run(status="completed")
    run_workflow("gpu-reaper.yml", event="schedule")
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("style", ["start-stop", "dispatcher"])
def test_the_workflows_pass_actionlint_and_zizmor_with_no_configuration(project, style):
    project.set_up("--style", style)
    shellcheck = f"-shellcheck={needs.program('shellcheck')}"
    for name, *flags in (
        ["actionlint", shellcheck],
        ["zizmor", "--offline", "--strict-collection", "."],
    ):
        done = subprocess.run([needs.program(name), *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_no_changes_nothing(project, ask):
    flags = ("--gpu", "L4", "--style", "start-stop", "--region", "us-east-1")
    assert ask(("Monthly budget", b"\n"), ("Go ahead?", b"\n"), flags=flags)[0] == 1
    assert (project.changes, project.files) == ([], {})


def test_it_shows_how_a_file_differs_and_replaces_only_those_agreed_to(project, sandbox, ask):
    project.set_up()
    written = project.files
    for name in ("gpu-tests.yml", "gpu-reaper.yml"):
        project.write(f"workflows/{name}", written[name] + "# Mine.\n")
    sandbox.github.settings.variables["PROVISIONER_ROLE"] = "arn:aws:iam::1:role/old"
    status, shown = ask(
        ("Replace it with the role", b"y\n"),
        ("gpu-tests.yml differs", b"\n"),
        ("gpu-reaper.yml differs", b"y\n"),
        ("Go ahead?", b"y\n"),
    )
    assert (status, shown.count("\n-# Mine.")) == (0, 2)
    assert project.files == written | {"gpu-tests.yml": written["gpu-tests.yml"] + "# Mine.\n"}
    assert sandbox.github.settings.variables["PROVISIONER_ROLE"] == sandbox.ec2.account.role


def test_the_token_can_come_from_a_variable_and_the_login_is_never_stored(project, sandbox):
    project.log_in_with_gh()
    assert "settings/environments" in project.set_up().stdout
    stored = sandbox.github.settings.environments["provisioner"].secrets
    assert stored == sandbox.github.settings.secrets == {}
    project.env["RUNNER_PAT"] = sandbox.github.workflow_token
    assert "Administration: Read and write" in project.init("--yes").stderr
    project.env["RUNNER_PAT"] = sandbox.github.token + "\n"
    sandbox.github.fault("put_environments_secret", github.refuse(403, "Must have admin rights"))
    assert "gh could not store the secret RUNNER_PAT" in project.init("--yes").stderr
    project.set_up()
    assert list(stored) == ["RUNNER_PAT"]


def test_an_interrupt_says_where_it_stands(project, sandbox):
    sandbox.github.fault("update_variable", hang := Hang())
    variables = os.environ | project.env | {"PYTHONPATH": str(needs.ROOT)}
    with subprocess.Popen(
        [sys.executable, "-m", "provisioner", "init", "--yes", "--action", ACTION],
        env={name: value for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert hang.reached.wait(60)
        process.send_signal(signal.SIGINT)
        shown = " ".join(process.communicate()[0].split())
    hang.release.set()
    assert process.returncode == 1
    assert "done Create the stack" in shown
    assert "to do Store the role" in shown
