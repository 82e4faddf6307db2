"""The GPU gate, against stand-ins that print what the real tools print."""

import re
import shutil
import subprocess
import sys

import pytest

from provisioner.backends.common_keys import GPU
from provisioner.boot.console import Console
from provisioner.boot.render import gate_arguments, script_text
from provisioner.model.gpu import AnyGpu, Gpu
from provisioner.runtime.text.fields import Fields
from tests.rig import needs
from tests.rig.gpus import build_libcuda
from tests.rig.steps import entry, google
from tests.rig.vm import runner_with

pytestmark = pytest.mark.slow

TOOLS = ("bash", "awk", "grep", "sed", "sort", "uniq", "paste", "timeout", "cat", "cp")
FAILS = "failed|Unable|infoROM"  # A stand-in exits with an error when it prints one of these.
NO_DRIVER = (
    "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. "
    "Make sure that the latest NVIDIA driver is installed and running.\n"
)


def nvidia_smi(name, count=1, mib=81559):
    return "".join(f"{name}, GPU-{n}a1b2c3d-0000, {mib}, 570.86.15\n" for n in range(count))


def rocminfo(name, count=1, target="gfx942", chip=0x74A1):
    agents = [("AMD EPYC 9654 96-Core Processor",) * 2 + ("CPU",), *[(target, name, "GPU")] * count]
    return "ROCk module version 6.8.5 is loaded\n" + "".join(
        f"*******\nAgent {number}   \n*******\n  Name:                    {own:35}\n"
        f"  Marketing Name:          {marketed:35}\n  Vendor Name:             AMD\n"
        f"  Chip ID:                 {chip}({chip:#x})\n"
        f"  Device Type:             {kind:35}\n  ISA Info:\n    ISA 1\n"
        f"      Name:                    amdgcn-amd-amdhsa--{target}:sramecc+:xnack-\n"
        for number, (own, marketed, kind) in enumerate(agents, 1)
    )


def amd_smi(name, count=1, chip=0x74A1):
    card = f"    ASIC:\n        MARKET_NAME: {name}\n        VENDOR_ID: 0x1002\n"
    card += f"        DEVICE_ID: {chip:#x}\n        SUBSYSTEM_ID: 0x74a1\n\n"
    return "".join(f"GPU: {n}\n{card}" for n in range(count))


def rocm_smi(name):
    card = f"GPU[0]\t\t: Card Series: \t\t{name}\nGPU[0]\t\t: Card Model: \t\t0x74a1\n"
    return f"===== Product Info =====\n{card}"


@pytest.fixture
def gate(tmp_path):
    """Returns the status, the verdict and the number of waits. Only stand-ins can be found."""
    for tool in TOOLS:
        (tmp_path / tool).symlink_to(shutil.which(tool))
    (tmp_path / "python3").symlink_to(sys._base_executable)
    (tmp_path / "waits").touch()
    (tmp_path / "libcuda.so.1").touch()

    def script(name, body):
        (tmp_path / name).write_text(f"#!/bin/bash\ncd {tmp_path}\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def gate(wanted, *, cuda=None, meanwhile="", env=None, in_a_cloud=False, **outputs):
        for tool, text in outputs.items():
            (tmp_path / f"{tool}.out").write_text(text)
            script(tool.replace("_", "-"), f"cat {tool}.out; ! grep -qE '{FAILS}' {tool}.out")
        if cuda is not None:
            build_libcuda(tmp_path / "libcuda.so.1", **cuda)
        script("sleep", f"echo >>waits; {meanwhile}")
        gpu = GPU.read(Fields("Input", {"gpu": wanted})) if isinstance(wanted, str) else wanted
        text = script_text("gpu.sh", frozenset(["pod", *["host"] * in_a_cloud]))
        text = text.replace(":/opt/rocm/bin", "")  # A real driver must stay out of reach.
        text = re.sub("/proc/driver/nvidia|/dev/kfd", f"{tmp_path}/loaded", text)
        result = subprocess.run(
            ["bash", "-c", text, "-", *gate_arguments(gpu).split()],
            env={
                "GPU_TRIES": "4",
                "PATH": str(tmp_path),
                "LD_LIBRARY_PATH": str(tmp_path),
                **(env or {}),
            },
            capture_output=True,
            text=True,
        )
        assert not result.stderr
        return result.returncode, result.stdout.strip(), len((tmp_path / "waits").read_text())

    return gate


@pytest.mark.parametrize(
    ("wanted", "name", "count"),
    [
        ("a10g", "NVIDIA A10G", 1),
        ("H100:2", "NVIDIA H100 80GB HBM3", 8),
        ("A100-80GB:8", "NVIDIA A100-SXM4-80GB", 8),
        ("NVIDIA T4", "Tesla T4", 1),
        ("NVIDIA GH200 480GB", "NVIDIA GH200 480GB", 1),
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100 80GB HBM3", 1),
        ("H100-SXM", "NVIDIA H100 80GB HBM3", 1),
        ("NVIDIA A100-SXM4-80GB", "NVIDIA A100-SXM4-80GB", 1),
        ("RTX4090", "NVIDIA GeForce RTX 4090", 1),
        ("RTX PRO Server 6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition", 1),
    ],
)
def test_nvidia_gpus_pass(gate, wanted, name, count):
    status, verdict, waits = gate(wanted, nvidia_smi=nvidia_smi(name, count), cuda={})
    assert status == 0
    assert waits == 0
    assert verdict.endswith(f"found {count} x {name}; driver 570.86.15")


@pytest.mark.parametrize(
    ("wanted", "name"),
    [
        ("A10", "NVIDIA A100-SXM4-40GB"),
        ("A10", "NVIDIA A10G"),
        ("L4", "NVIDIA L40S"),
        ("H100-SXM5", "NVIDIA H100 PCIe"),
        ("L4", "NVIDIA L4-6Q"),
        ("H200", "NVIDIA GH200 480GB"),
        ("A100 80GB", "NVIDIA A100-SXM4-40GB"),
    ],
)
def test_another_model_fails_at_once(gate, wanted, name):
    status, verdict, waits = gate(wanted, nvidia_smi=nvidia_smi(name, mib=40960), cuda={})
    assert status == 1
    assert waits == 0
    assert f"found 1 x {name}" in verdict


H100S = nvidia_smi("NVIDIA H100 PCIe", 2)


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        ({}, "found no GPU; the image has none of nvidia-smi"),
        ({"nvidia_smi": NO_DRIVER}, "nvidia-smi failed (NVIDIA-SMI has failed because"),
        ({"nvidia_smi": nvidia_smi("NVIDIA H100 PCIe")}, "wanted 2 x H100, found 1 x NVIDIA H100"),
        ({"nvidia_smi": H100S}, "CUDA does not start (OSError"),
        ({"nvidia_smi": H100S, "cuda": {"error": 802}}, "error 802: the fabric manager"),
        ({"nvidia_smi": H100S, "cuda": {"seen": 1}}, "CUDA sees 1"),
        ({"nvidia_smi": H100S, "env": {"CUDA_VISIBLE_DEVICES": "1"}}, "found 1 x"),
        ({"nvidia_smi": H100S, "env": {"CUDA_VISIBLE_DEVICES": "GPU-1a1b"}}, "found 1 x"),
        ({"nvidia_smi": H100S, "env": {"CUDA_VISIBLE_DEVICES": ""}}, "found no GPU"),
    ],
)
def test_what_may_still_be_starting_is_waited_for_and_then_named(gate, machine, said):
    status, verdict, waits = gate("H100:2", **machine)
    assert status == 1
    assert waits == 3
    assert said in verdict


def test_a_late_driver_and_a_late_fabric_manager_pass(gate, tmp_path):
    build_libcuda(tmp_path / "good")
    (tmp_path / "listed").write_text(H100S)
    later = "grep -q failed nvidia_smi.out || cp good libcuda.so.1; cp listed nvidia_smi.out"
    status, _, waits = gate("H100:2", nvidia_smi=NO_DRIVER, cuda={"error": 802}, meanwhile=later)
    assert status == 0
    assert waits == 2


MI300X = "AMD Instinct MI300X"


@pytest.mark.parametrize(
    ("wanted", "machine", "passes"),
    [
        ("AMD Instinct MI300X:8", {"amd_smi": amd_smi(MI300X, 8)}, True),
        ("mi300x:2", {"rocminfo": rocminfo(f"{MI300X} VF", 2), "nvidia_smi": NO_DRIVER}, True),
        ("MI300X", {"rocm_smi": rocm_smi("AMD Instinct MI300X OAM")}, True),
        ("MI300X", {"rocminfo": rocminfo("")}, True),
        ("MI300X", {"rocminfo": rocminfo("", chip=0x74A5)}, False),
        ("MI325X", {"rocminfo": rocminfo("AMD Radeon Graphics", chip=0x74A5)}, True),
        ("MI300X", {"amd_smi": amd_smi("0x74a1")}, True),
        ("MI300X", {"rocm_smi": rocm_smi("0x74a1")}, True),
        ("MI355X", {"rocminfo": rocminfo("AMD Instinct MI355 OAM", 1, "gfx950", 0x75A3)}, True),
        ("MI350X", {"amd_smi": amd_smi("AMD Instinct MI355 OAM", chip=0x75A3)}, False),
        ("MI250", {"amd_smi": amd_smi("AMD INSTINCT MI200 (MCM) OAM", chip=0x740C)}, True),
        ("AMD Instinct MI250X/MI250", {"rocminfo": rocminfo("", 1, "gfx90a", 0x740C)}, True),
        (
            "MI308X",
            {
                "rocminfo": rocminfo("", chip=0x74A2),
                "amd_smi": amd_smi("AMD Instinct MI308X", chip=0x74A2),
            },
            True,
        ),
        ("MI300X", {"rocminfo": rocminfo("", chip=0x74A2)}, False),
        ("MI300X", {"rocminfo": rocminfo("AMD Instinct MI300A", chip=0x74A0)}, False),
        ("MI300X:2", {"rocminfo": rocminfo(MI300X), "amd_smi": amd_smi(MI300X, 8)}, False),
        (
            "MI300X",
            {"rocminfo": "Unable to open /dev/kfd read-write", "amd_smi": amd_smi(MI300X)},
            False,
        ),
    ],
)
def test_amd_gpus(gate, wanted, machine, passes):
    status, verdict, _ = gate(wanted, **machine)
    assert status == (not passes), verdict


@pytest.mark.parametrize(("gpu", "error"), [("A10G", 0), ("A10G", 802), ("", 802)])
def test_only_a_machine_that_passes_takes_a_job(steps, sandbox, vm, gpu, error):
    build_libcuda(vm.shared / "libcuda.so.1", error)
    needs.system_python()
    vm.fake("nvidia-smi", f"echo '{nvidia_smi('NVIDIA A10G').strip()}'")
    sandbox.github.archives["x64"] = runner_with()
    steps.started(entry(gpu=gpu, pre_runner_script="export LD_LIBRARY_PATH=/mnt"))
    vm.boot(sandbox.ec2.running[0].script)
    assert (vm.wait() == 0) == (not error)
    assert ("job 1001" in vm.events) == (not error)
    assert vm.events[-1] == "poweroff"
    if error:
        said = f"'gpu': wanted 1 x {gpu or 'NVIDIA'}, found 1 x NVIDIA A10G; CUDA"
        assert said in Console(vm.console).failure


def test_a_warning_of_nvidia_smi_leaves_the_verdict_to_cuda(gate):
    warned = nvidia_smi("NVIDIA L4") + "WARNING: infoROM is corrupted at gpu 0000:00:1E.0\n"
    passed = "wanted 1 x L4, found 1 x NVIDIA L4; driver 570.86.15"
    assert gate("L4", cuda={}, nvidia_smi=warned) == (0, passed, 0)
    assert gate("H100", nvidia_smi=warned) == (1, "wanted 1 x H100, found 1 x NVIDIA L4", 0)
    assert "CUDA does not start" in gate("L4", cuda={"error": 100}, nvidia_smi=warned)[1]


@pytest.mark.parametrize(
    ("need", "name", "mib", "passes"),
    [
        ({"gpu": "L4, A10G"}, "NVIDIA A10G", 22731, True),
        ({"gpu": "L4, A10G:2"}, "NVIDIA A10G", 22731, False),
        ({"gpu": "MI300X, T4"}, "Tesla T4", 15109, True),
        ({"min-gpu-memory": "24"}, "NVIDIA A10G", 22731, True),
        ({"min-gpu-memory": "16"}, "Tesla T4", 15109, True),
        ({"min-gpu-memory": "17"}, "Tesla T4", 15360, False),
        ({"min-gpu-memory": "45"}, "NVIDIA A100-SXM4-40GB", 40960, False),
    ],
)
def test_a_need_with_choices_or_a_least_memory(gate, need, name, mib, passes):
    gpu = GPU.read(Fields("Input", need))
    status, verdict, _ = gate(gpu, nvidia_smi=nvidia_smi(name, mib=mib), cuda={})
    assert status == (not passes), verdict


def test_a_mig_slice_is_named(gate):
    machine = {"nvidia_smi": H100S, "env": {"CUDA_VISIBLE_DEVICES": "MIG-0a1b"}}
    status, verdict, waits = gate("H100", **machine)
    assert (status, waits) == (1, 0)
    assert "the job was given a MIG slice" in verdict


def test_any_gpu_means_nvidias(gate):
    status, verdict, _ = gate(Gpu((), least_memory_gb=24), rocminfo=rocminfo(MI300X))
    assert (status, verdict) == (1, "wanted 1 x NVIDIA, found no GPU")


@pytest.mark.parametrize("in_a_cloud", [False, True])
def test_a_card_that_takes_no_context_fails_at_once(gate, in_a_cloud):
    cuda = {"seen": 2, "context_error": 214}
    status, verdict, waits = gate("H100:2", nvidia_smi=H100S, cuda=cuda, in_a_cloud=in_a_cloud)
    assert (status, waits) == (1, 0)
    assert "CUDA error 214 on GPU 1: uncorrectable ECC error" in verdict


@pytest.mark.parametrize("error", [2, 46])
def test_a_full_or_busy_card_is_no_fault_only_on_a_host(gate, error):
    machine = {"nvidia_smi": H100S, "cuda": {"seen": 2, "context_error": error}}
    assert gate("H100:2", **machine)[0] == 0
    assert gate("H100:2", **machine, in_a_cloud=True)[0] == 1


NVIDIAS, AMDS = (AnyGpu((vendor,), driver_may_be_unused=False) for vendor in ("nvidia", "amd"))
UNCHECKED = "no driver is in use"


@pytest.mark.parametrize(
    ("cards", "machine", "status", "said"),
    [
        (NVIDIAS, {"nvidia_smi": H100S, "cuda": {}}, 0, "found 2 x NVIDIA H100"),
        (NVIDIAS, {"nvidia_smi": nvidia_smi("NVIDIA L4-6Q"), "cuda": {}}, 0, "found 1 x"),
        (NVIDIAS, {"nvidia_smi": H100S, "cuda": {"error": 999}}, 1, "CUDA error 999"),
        (NVIDIAS, {"nvidia_smi": NO_DRIVER}, 1, "nvidia-smi failed"),
        (NVIDIAS, {}, 0, UNCHECKED),
        (NVIDIAS, {"rocminfo": "Unable to open /dev/kfd"}, 0, UNCHECKED),
        (AMDS, {"nvidia_smi": NO_DRIVER}, 0, UNCHECKED),
        (AMDS, {"nvidia_smi": NO_DRIVER, "rocminfo": rocminfo(MI300X)}, 0, "found 1 x MI300X"),
        (AMDS, {"rocminfo": "Unable to open /dev/kfd"}, 1, "rocminfo failed"),
        (AnyGpu(), {"nvidia_smi": NO_DRIVER, "rocminfo": "Unable to open"}, 0, UNCHECKED),
        (AnyGpu(), {"nvidia_smi": H100S, "cuda": {"error": 999}}, 1, "CUDA error 999"),
        (AnyGpu(), {"nvidia_smi": H100S, "env": {"CUDA_VISIBLE_DEVICES": ""}}, 0, UNCHECKED),
        (
            AnyGpu(),
            {"nvidia_smi": H100S, "cuda": {}, "env": {"CUDA_VISIBLE_DEVICES": "MIG-0a1b"}},
            0,
            "found 2 x",
        ),
    ],
)
def test_with_no_gpu_named_the_cards_must_work_if_they_have_a_driver(
    gate, cards, machine, status, said
):
    found = gate(cards, **machine)
    assert found[0] == status
    assert said in found[1]


def test_a_hosts_loaded_driver_must_match_its_tool(gate, tmp_path):
    (tmp_path / "loaded").mkdir()
    assert gate(AnyGpu(), nvidia_smi="NVML failed: Driver/library version mismatch")[0] == 1


@pytest.mark.parametrize(
    ("listed", "arguments"),
    [
        (entry(), "--installed nvidia"),
        (entry(aws_type="p5.48xlarge"), "--installed nvidia"),
        (entry(aws_type="g4ad.xlarge"), "--installed amd"),
        (entry(aws_type="p3.2xlarge", aws_ami=None, pre_runner_script=":"), "--loaded nvidia"),
        (entry(aws_type="m5.large"), ""),
        (google(), "--installed nvidia"),
        (google(gcp_type="n1-standard-4", gcp_accelerator="nvidia-tesla-t4"), "--installed nvidia"),
        (google(gcp_type="n1-standard-4"), ""),
    ],
)
@pytest.mark.moto
def test_each_type_with_gpus_gets_the_gate(steps, sandbox, default_image, listed, arguments):
    steps.started({key: value for key, value in listed.items() if value is not None})
    [machine] = [*sandbox.ec2.running, *sandbox.gce.vms]
    assert f"GPU=$\\'{arguments}\\'" in machine.script
    assert ("has_driver" in machine.script) == bool(arguments)
