"""`uses: OWNER/REPO@SHA` under GitHub's own runner, which is stricter than act."""

import pytest

from provisioner.boot.console import Console
from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot
from tests.boot.test_fork_guard import FORKS, STEPS
from tests.rig.broker import Broker
from tests.rig.hosted import HostedRunners
from tests.rig.steps import AMI, REAL_LIST, Hang, key_of, leftovers, tried, until
from tests.rig.vm import real_runner

pytestmark = [pytest.mark.slow, pytest.mark.moto]

LISTED = {"runs-on-list": REAL_LIST}


@pytest.fixture
def clock():
    return SystemClock()


@pytest.fixture
def broker(sandbox):
    return Broker(sandbox)


@pytest.fixture
def hosted(sandbox, broker, tmp_path):
    runners = HostedRunners(sandbox, broker, tmp_path / "hosted")
    yield runners
    runners.close()


def test_start_a_job_on_the_machine_and_stop(sandbox, broker, hosted, vm):
    sandbox.github.archives["x64"] = real_runner()
    sandbox.github.checksums_in = {"downloads"}
    sandbox.github.download_token = "a-token-for-the-download"
    sandbox.ec2.on_launch = lambda instance: vm.boot(instance.script)
    vm.fit_a_gpu()

    start = hosted.finish(hosted.begin("start", LISTED, outputs=["label", "ec2-instance-id"]))
    assert start.conclusion == "succeeded", start.log
    [instance] = sandbox.ec2.running
    assert start.results == {"label": "aws_cuda-123-1", "ec2-instance-id": instance.id}
    assert tried(sandbox) == [("g5.2xlarge", "on-demand")]
    assert instance.id in start.summary
    assert Console(vm.console).gpus == "1 x NVIDIA A10G"

    test = broker.queue(start.results["label"], {"run": 'echo "The job ran as $(id -u)."'})
    assert vm.wait() == 0, vm.console
    assert test.conclusion == "succeeded"
    assert "The job ran as 1001." in test.log
    assert vm.events[-1] == "poweroff"

    # The power-off was only written down, so the instance is still there for stop to end.
    stop = hosted.finish(hosted.begin("stop", LISTED, condition="always()"))
    assert stop.conclusion == "succeeded", stop.log
    assert f"Terminated {instance.id}" in stop.log
    assert leftovers(sandbox) == []

    # The runner masks the job's secrets. It knows nothing of the two that start learns later.
    key = key_of(sandbox.github.calls("mint")[0])
    secrets = [*sandbox.secrets.values(), *key, sandbox.github.download_token]
    uploaded = b"".join(data for job in (start, test, stop) for data in job.uploads.values())
    assert "AWS_SECRET_KEY: ***" in start.log
    assert [secret for secret in secrets if secret in uploaded.decode() + vm.console] == []

    # A fork has read the label in the log, and its job asks for the machine of a second start.
    assert hosted.finish(hosted.begin("start", LISTED)).conclusion == "succeeded"
    forks = broker.queue("aws_cuda-123-1", *STEPS, event=FORKS, run_id=9)
    assert vm.wait() == 0, vm.console
    assert forks.conclusion == "failed"
    assert not {"first", "last"} & set(vm.events)
    assert hosted.finish(hosted.begin("stop", LISTED)).conclusion == "succeeded"
    assert leftovers(sandbox) == []


def test_machulavs_inputs_give_a_runner_for_two_jobs_and_no_token(sandbox, broker, hosted, vm):
    sandbox.github.archives["x64"] = real_runner()
    sandbox.ec2.on_launch = lambda instance: vm.boot(instance.script)
    vm.fit_a_gpu()
    broker.listen_on_port_80()

    inputs = {"ec2-image-id": AMI, "ec2-instance-type": "g5.xlarge"}
    start = hosted.finish(hosted.begin("start", inputs, outputs=["label", "ec2-instance-id"]))
    assert start.conclusion == "succeeded", start.log
    assert Console(vm.console).gpus == "1 x NVIDIA A10G"
    [registration] = sandbox.github.calls("program_register")
    assert "GitHubActionsRunner" in registration.headers["user-agent"]

    # The job is root, and copies out all that the boot wrote and that any process was given.
    search = """cat /proc/[0-9]*/{environ,cmdline} >/mnt/found || true
        find /run /tmp /var/log "$RUNNER_TEMP/../.." -type f \\
          ! -path '*/bin/*' ! -path '*/externals/*' -exec cat {} + >>/mnt/found"""
    label = start.results["label"]
    first = broker.queue(label, {"run": search})
    forks = broker.queue(label, *STEPS, event=FORKS, run_id=9)
    second = broker.queue(label, {"run": 'echo "The second job ran as $(id -u)."'})
    until(lambda: second.conclusion)
    assert first.conclusion == "succeeded", first.log
    assert (forks.conclusion, second.conclusion) == ("failed", "succeeded")
    assert first.runner_id == second.runner_id
    assert "The second job ran as 0." in second.log
    assert not {"first", "last"} & set(vm.events)

    [token], [instance] = sandbox.github.registration_tokens, sandbox.ec2.running
    found = (vm.shared / "found").read_text(errors="replace")
    assert '"inverseQ"' in found
    assert token not in found + instance.script + start.log + start.summary

    stop = hosted.finish(hosted.begin("stop", start.results, condition="always()"))
    assert stop.conclusion == "succeeded", stop.log
    assert leftovers(sandbox) == []


def test_a_cancel_rolls_start_back(sandbox, hosted):
    sandbox.machines.default = Boot(online_after_s=None)
    start = hosted.begin("start", LISTED)
    until(lambda: sandbox.github.calls("get_runner"))
    start.cancel()
    hosted.finish(start)
    assert start.conclusion == "canceled"
    assert "Start was interrupted by SIGINT" in start.log
    assert "Nothing was left running" in start.log
    assert len(sandbox.ec2.instances) == 1
    assert leftovers(sandbox) == []


def test_a_cancel_does_not_cut_a_running_stop_short(steps, sandbox, hosted):
    steps.started(runs_on_list=REAL_LIST)
    slow_listing = Hang()
    sandbox.ec2.fault("DescribeInstances", slow_listing)
    stop = hosted.begin("Stop", LISTED, condition="always()")
    until(slow_listing.reached.is_set)
    stop.cancel()
    until(lambda: hosted.has_seen_the_cancellation(stop))
    slow_listing.release.set()
    hosted.finish(stop)
    assert "Machines ended: 1. Registrations removed: 1." in stop.log
    # The runner writes this when it has sent the step a signal.
    assert "The operation was canceled" not in stop.log
    assert leftovers(sandbox) == []
