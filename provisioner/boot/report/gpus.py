"""Reads the use and the memory of the GPUs that this process was given."""

import os
import shutil
import subprocess
from pathlib import Path


def read_gpus() -> "list[list[float]]":
    """Returns each GPU's use in percent, and its used and total memory in GiB."""
    return (read_nvidia() if shutil.which("nvidia-smi") else []) or read_amd(Path("/"))


def read_nvidia() -> "list[list[float]]":
    # A looping nvidia-smi would hold the driver open, and a job could not reset or reload it.
    query = "--query-gpu=uuid,utilization.gpu,memory.used,memory.total"
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    listed = subprocess.run(command, stdout=subprocess.PIPE, timeout=20).stdout.decode()
    rows = [line.split(", ") for line in listed.splitlines() if line.startswith("GPU-")]
    return [
        [float(use), float(used) / 1024, float(total) / 1024]
        for _, use, used, total in only_given(rows, "CUDA_VISIBLE_DEVICES")
    ]


def read_amd(root: Path) -> "list[list[float]]":
    """Reads the kernel's counters, since AMD's tools take far more than our share of a core."""
    rows = []
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/*")
    for node in sorted(nodes, key=lambda path: int(path.name)):
        # ROCm numbers only the GPUs that it can open, and so leaves out the CPUs too.
        try:
            facts = dict(map(str.split, (node / "properties").read_text().splitlines()))
            card = "renderD" + facts["drm_render_minor"]
            (root / "dev/dri" / card).open().close()
        except OSError:
            continue
        rows.append(["GPU-" + format(int(facts.get("unique_id", 0)), "016x"), card])
    # ROCm applies its own list first, and HIP then chooses among what is left.
    hips_list = (
        "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    )
    counters = (
        ("gpu_busy_percent", 1),
        ("mem_info_vram_used", 2**30),
        ("mem_info_vram_total", 2**30),
    )
    return [
        [
            int((root / "sys/class/drm" / card / "device" / name).read_text()) / unit
            for name, unit in counters
        ]
        for _, card in only_given(only_given(rows, "ROCR_VISIBLE_DEVICES"), hips_list)
    ]


def only_given(rows: "list[list[str]]", variable: str) -> "list[list[str]]":
    """Keeps the rows that the variable lists, by number or by the UUID with which each begins."""
    if variable not in os.environ:
        return rows
    return [
        row
        for name in map(str.strip, os.environ[variable].split(","))
        for number, row in enumerate(rows)
        if name == str(number) or (name.startswith("GPU-") and row[0].startswith(name))
    ]
