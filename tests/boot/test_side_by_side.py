"""The three boot steps that run at once, and what start's summary says of a boot."""

import re

import pytest

from provisioner.boot.console import Console
from provisioner.sandbox import Boot
from tests.boot.test_gate import nvidia_smi
from tests.rig import needs
from tests.rig.gpus import build_libcuda
from tests.rig.steps import entry, until

STEPS = ("docker", "gpu", "download")


@pytest.fixture
def script_steps(vm):
    """Makes each step run some bash, and then succeed."""

    def script_steps(**bash):
        needs.system_python()
        build_libcuda(vm.shared / "libcuda.so.1")
        vm.image = "mkdir -p /usr/local/lib; cp /mnt/libcuda.so.1 /usr/local/lib; ldconfig -X"
        listed = nvidia_smi("NVIDIA A10G").strip()
        vm.fake("docker", bash.get("docker", ""), log=False)
        vm.fake("nvidia-smi", f"{bash.get('gpu', '')}\necho '{listed}'", log=False)
        vm.fake("curl", f'{bash.get("download", "")}\nexec /usr/bin/curl "$@"', log=False)

    return script_steps


@pytest.mark.slow
def test_each_step_can_wait_for_the_other_two(boot, vm, script_steps, steps, sandbox):
    meet = "until [[ -e /mnt/docker && -e /mnt/gpu && -e /mnt/download ]]; do sleep 1; done"
    script_steps(**{step: f"touch /mnt/{step}; {meet}" for step in STEPS})
    boot(gpu="A10G")
    assert vm.wait() == 0, vm.console
    assert "job 1001" in vm.events
    sandbox.machines.default = Boot(console=vm.console)
    started = steps.started(entry(), env={"GITHUB_STEP_SUMMARY": str(steps.summary)})
    times = ", ".join(rf"{step} \d+\.\ds" for step in ("work", *STEPS))
    assert re.search(
        rf"\| 1 x NVIDIA A10G \| 570.86.15 \| deadline .*{times}, guard \S+ \|", started.summary
    )


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_the_step_that_hangs_holds_the_runner_back_and_is_named(boot, vm, script_steps, step):
    script_steps(**{step: "/usr/bin/sleep 600"})
    boot(gpu="A10G", boot_timeout="4s")
    until(lambda: "poweroff" in vm.events)
    assert Console(vm.console).failed_step == step
    assert Console(vm.console).progress == f"its last boot step was '{step}'"
    assert "step runner" not in vm.console


def test_a_step_beside_others_is_timed_to_its_own_end():
    markers = [
        "step docker at 20.00",
        "step pre-runner-script at 21.50",
        "step work at 30.00",
        "step docker at 30.20",
        "step gpu at 30.50",
        "step download at 30.50",
        "finished docker at 31.20",
        "finished download at 38.50",
        "awaiting gpu at 38.50",
        "finished gpu at 90.50",
        "step runner at 90.60",
    ]
    # The journal repeats each line, somewhat later.
    text = "".join(f"provisioner: {marker}\r\n" for marker in markers * 2)
    expected = {"docker": 2.5, "pre-runner-script": 8.5, "work": 0.2, "gpu": 60, "download": 8}
    assert Console(text).step_seconds == expected
