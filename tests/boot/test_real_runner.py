"""The user data that start really sent, and GitHub's real runner program."""

import pytest
import yaml

from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot
from tests.rig.broker import Broker
from tests.rig.needs import ROOT
from tests.rig.steps import REAL_LIST, entry, key_of, leftovers, until
from tests.rig.vm import DOCKER, real_runner

pytestmark = [pytest.mark.slow, pytest.mark.moto]


@pytest.fixture
def clock():
    return SystemClock()


@pytest.fixture
def vm(sandbox, vm):
    """Boots what is launched."""
    sandbox.machines.default = Boot(online_after_s=None)
    sandbox.github.archives["x64"] = real_runner()
    sandbox.ec2.on_launch = lambda instance: vm.boot(instance.script)
    return vm


def test_the_runner_takes_a_job_as_user_1001_and_the_machine_powers_off(steps, sandbox, vm):
    script = (
        'echo "job $(id -u) $USER $HOME $(id -Gn | grep -ow docker)" >>/mnt/events\n'
        "env >/mnt/env\n"
        "cat /proc/[0-9]*/cmdline >/mnt/commands || true\n"
    )
    job = Broker(sandbox).queue("aws_cuda-123-1", {"run": script})
    steps.started(runs_on_list=REAL_LIST)
    assert vm.wait() == 0, vm.console

    assert job.conclusion == "succeeded"
    assert vm.events[-2:] == ["job 1001 runner /home/runner docker", "poweroff"]
    key = key_of(sandbox.github.calls("mint")[0])[0]
    assert key in sandbox.ec2.running[0].script
    assert "Runner.Worker" in vm.read("commands")
    assert key not in vm.console + vm.read("env") + vm.read("commands")
    assert steps.stop(runs_on_list=REAL_LIST).status == 0
    assert leftovers(sandbox) == []


def test_a_job_longer_than_the_idle_timeout_is_not_cut_short(steps, sandbox, vm):
    job = Broker(sandbox).queue("gpu", {"run": "/usr/bin/sleep 12"})
    steps.started(entry(idle_timeout="10s"))
    assert vm.wait() == 0, vm.console
    assert job.conclusion == "succeeded", vm.console
    assert "idle-timeout" not in vm.console


def test_the_runner_takes_a_job_in_a_slurm_allocation(steps, sandbox, site):
    site.cluster.start_slurm()
    sandbox.github.faults.clear()
    sandbox.github.archives["x64"] = real_runner()
    script = 'echo "$(id -u) $SLURM_JOB_PARTITION $CUDA_VISIBLE_DEVICES" >~/job'
    job = Broker(sandbox).queue("gpu", {"run": script})
    listed = {"runs-on": "gpu", "slurm-host": "login", "slurm-gres": "gpu:2"}
    steps.started(listed)
    until(lambda: not site.cluster.jobs())
    assert job.conclusion == "succeeded"
    assert (site.home / "job").read_text() == "54321 a 0,1\n"
    assert steps.stop(listed).status == 0
    assert leftovers(sandbox) == []
    assert site.leftovers() == []


def test_the_container_of_the_cuda_example_gets_the_gpus(steps, sandbox, vm):
    example = yaml.safe_load((ROOT / "examples/workflow-run.yml").read_text())["jobs"]["test"]
    vm.fake("docker", DOCKER)
    job = Broker(sandbox).queue("gpu", example["steps"][-1], container=example["container"])
    steps.started(entry())
    assert vm.wait() == 0, job.log
    assert job.conclusion == "succeeded", job.log
    [created] = (event for event in vm.events if event.startswith("docker create"))
    assert "--gpus all --user 1001" in created
    assert any(event.startswith("docker exec") for event in vm.events)
