"""GitHub's real runner on a machine that serve launched: its job, forks, and the spot notice."""

import pytest

from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot
from provisioner.sandbox.github_state import Job, Run
from tests.rig.broker import Broker
from tests.rig.steps import entry, google, leftovers, until
from tests.rig.vm import real_runner, runner_with

pytestmark = [pytest.mark.slow, pytest.mark.moto]

STEPS = [{"run": "echo first >>/mnt/events"}, {"run": "echo last >>/mnt/events", "if": "always()"}]
# The image has a runner of its own, whose .env file sets a hook.
IMAGE = """
mkdir /opt/actions-runner && tar -xzf /mnt/runner.tgz -C /opt/actions-runner
echo 'echo hook of the image >>/mnt/events' >/opt/hook.sh && chmod 755 /opt/hook.sh
echo ACTIONS_RUNNER_HOOK_JOB_STARTED=/opt/hook.sh >/opt/actions-runner/.env
"""


@pytest.fixture
def clock():
    return SystemClock()


@pytest.fixture
def serve(steps, sandbox, vm):
    """Begins serve for one queued job, and boots the first machine that it launches."""

    def serve(**inputs):
        sandbox.machines.default = Boot(online_after_s=None)
        sandbox.github.archives["x64"] = real_runner()
        (vm.shared / "runner.tgz").write_bytes(sandbox.github.archives["x64"])
        sandbox.github.runs[9] = Run(workflow_id=sandbox.github.queue.workflow_id("CI"))
        sandbox.github.jobs.append(Job(run_id=9, labels=["gpu"], created_at=sandbox.clock.now()))
        process = steps.spawn("serve", entry(), workflows="CI", env={"GITHUB_RUN_ID": ""}, **inputs)
        until(lambda: sandbox.ec2.running)
        vm.boot(sandbox.ec2.running[0].script)
        return process

    return serve


def test_the_runner_takes_a_served_job_and_the_images_hook_still_runs(sandbox, vm, serve):
    vm.image = IMAGE
    job = Broker(sandbox).queue(
        "gpu", *STEPS, event={"pull_request": {"head": {"repo": {"id": 1}}}}
    )
    serve(runner_home_dir="/opt/actions-runner")
    job.listed = sandbox.github.jobs[0]
    assert vm.wait() == 0, vm.console
    assert job.conclusion == "succeeded", job.log
    assert vm.events[-4:] == ["hook of the image", "first", "last", "poweroff"]
    until(lambda: leftovers(sandbox) == [])


@pytest.mark.parametrize(
    "event",
    [
        {"pull_request": {"head": {"repo": {"id": 2}}}},
        {"workflow_run": {"head_repository": {"id": 2}}},
    ],
)
def test_a_forks_job_runs_no_step_whatever_hooks_the_image_sets(sandbox, vm, serve, event):
    vm.image = IMAGE
    job = Broker(sandbox).queue("gpu", *STEPS, event=event)
    serve(runner_home_dir="/opt/actions-runner")
    assert vm.wait() == 0, vm.console
    assert job.conclusion == "failed"
    assert not {"hook of the image", "first", "last"} & set(vm.events)
    assert vm.events[-1] == "poweroff"
    assert "FAILED" not in vm.console


def test_a_machine_whose_runner_was_removed_powers_off(sandbox, vm, serve):
    Broker(sandbox)
    process = serve()
    until(lambda: any(runner.online for runner in sandbox.github.runners.values()))
    process.kill()
    sandbox.github.runners.clear()
    vm.wait()
    assert vm.events[-1] == "poweroff"


def test_the_spot_notice_fails_the_job_at_once_and_says_why(steps, sandbox, vm, metadata):
    sandbox.machines.default = Boot(online_after_s=None)
    sandbox.github.archives["x64"] = real_runner()
    sandbox.ec2.on_launch = lambda instance: vm.boot(instance.script)
    vm.fake("sleep", 'exec /usr/bin/sleep "$1"', log=False)
    job = Broker(sandbox).queue("gpu", {"run": "echo began >>/mnt/events; /usr/bin/sleep 600"})
    steps.started(entry(aws_spot=True))
    until(lambda: "began" in vm.events)
    metadata.has_notice = True
    until(lambda: job.conclusion)
    assert job.conclusion == "failed"
    assert "##[error]The job failed because the provider is taking this spot machine" in job.log
    sandbox.ec2.running[0].console = vm.console
    assert steps.stop(entry()).outputs["interrupted"] == "true"


def test_a_vm_on_compute_engine_sees_its_notice(steps, sandbox, vm, metadata):
    sandbox.github.archives["x64"] = runner_with("/usr/bin/sleep 600")
    steps.started(google(gcp_spot=True))
    vm.boot(sandbox.gce.vms[0].script)
    until(lambda: len(metadata.calls("preempted")) > 1)
    assert "taking this spot machine back" not in vm.console
    metadata.has_notice = True
    until(lambda: "taking this spot machine back" in vm.console)
