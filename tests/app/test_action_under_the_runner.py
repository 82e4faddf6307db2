"""`uses: OWNER/REPO@SHA` under GitHub's own runner, which is stricter than act."""

import json

import pytest

from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot
from tests.rig.broker import Broker
from tests.rig.hosted import HostedRunners
from tests.rig.steps import REAL_LIST, Hang, leftovers, tried, until
from tests.rig.vm import real_runner

pytestmark = pytest.mark.slow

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

    start = hosted.finish(hosted.begin("start", LISTED, outputs=["label", "ec2-instance-id"]))
    assert start.conclusion == "succeeded", start.log
    [instance] = sandbox.ec2.running
    assert start.results == {"label": "aws_cuda-123-1", "ec2-instance-id": instance.id}
    assert tried(sandbox) == [("g5.2xlarge", "on-demand")]
    assert instance.id in start.summary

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
    config = json.loads(sandbox.github.calls("mint")[0].answer.body)["encoded_jit_config"]
    secrets = [*sandbox.secrets.values(), config[:60], config[-60:], sandbox.github.download_token]
    uploaded = b"".join(data for job in (start, test, stop) for data in job.uploads.values())
    assert "AWS_SECRET_KEY: ***" in start.log
    assert [secret for secret in secrets if secret in uploaded.decode() + vm.console] == []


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
