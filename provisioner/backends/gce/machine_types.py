"""The machine types that have GPUs, and what each family demands.

The API describes types zone by zone and says nothing of their markets or disks, hence a table.
"""

import re

from provisioner.backends.gce.declaration import GceSource
from provisioner.model.gpu import Gpu, MachineType

_N1 = "n1-"
# Each row has a family, its accelerator, that one's memory in GB, and each size's vCPUs and GPUs.
_BUILT_IN: tuple[tuple[str, str, int, dict[str, tuple[int, int]]], ...] = (
    (
        "g2-standard",
        "nvidia-l4",
        24,
        {str(n): (n, {24: 2, 48: 4, 96: 8}.get(n, 1)) for n in (4, 8, 12, 16, 24, 32, 48, 96)},
    ),
    ("g4-standard", "nvidia-rtx-pro-6000", 96, {str(48 * n): (48 * n, n) for n in (1, 2, 4, 8)}),
    ("a2-highgpu", "nvidia-tesla-a100", 40, {f"{n}g": (12 * n, n) for n in (1, 2, 4, 8)}),
    ("a2-megagpu", "nvidia-tesla-a100", 40, {"16g": (96, 16)}),
    ("a2-ultragpu", "nvidia-a100-80gb", 80, {f"{n}g": (12 * n, n) for n in (1, 2, 4, 8)}),
    ("a3-highgpu", "nvidia-h100-80gb", 80, {f"{n}g": (26 * n, n) for n in (1, 2, 4, 8)}),
    ("a3-megagpu", "nvidia-h100-mega-80gb", 80, {"8g": (208, 8)}),
    ("a3-ultragpu", "nvidia-h200-141gb", 141, {"8g": (224, 8)}),
    ("a4-highgpu", "nvidia-b200", 180, {"8g": (224, 8)}),
)
_FOR_N1 = {
    "nvidia-tesla-t4": (1, 2, 4),
    "nvidia-tesla-v100": (1, 2, 4, 8),
    "nvidia-tesla-p100": (1, 2, 4),
    "nvidia-tesla-p4": (1, 2, 4),
}
BUILT_IN = {
    f"{family}-{size}": MachineType(
        name=f"{family}-{size}", vcpus=vcpus, model=model, gpus=gpus, gpu_memory_gb=memory_gb
    )
    for family, model, memory_gb, sizes in _BUILT_IN
    for size, (vcpus, gpus) in sizes.items()
}


def n1_with(accelerator: str, count: int) -> MachineType:
    vcpus = 4 * 2 ** (count - 1).bit_length()
    return MachineType(name=f"n1-standard-{vcpus}", vcpus=vcpus, model=accelerator, gpus=count)


def all_gpu_types() -> list[MachineType]:
    added = [n1_with(model, count) for model, counts in _FOR_N1.items() for count in counts]
    return [*BUILT_IN.values(), *added]


def accelerator_of(source: GceSource, machine_type: str) -> tuple[str, int] | None:
    """Returns the accelerator and count to attach to a type that has no GPU of its own."""
    if not machine_type.startswith((_N1, "custom-")):
        return None
    gpu = source.gpu
    if source.accelerator or gpu is None:
        return source.accelerator
    for model, counts in _FOR_N1.items():
        if Gpu.named(model).words == gpu.words:
            return model, next((count for count in counts if count >= gpu.count), counts[-1])
    return None


def describe_type(source: GceSource, machine_type: str) -> MachineType | None:
    """Describes the type, or returns None for an unknown family that may have GPUs."""
    if machine_type in BUILT_IN or re.match("[ag][0-9]", machine_type):
        return BUILT_IN.get(machine_type)
    model, count = accelerator_of(source, machine_type) or ("", 0)
    size = re.search("-([0-9]+)", machine_type)
    return MachineType(
        name=machine_type, vcpus=int(size[1]) if size else 0, model=model, gpus=count
    )


def architecture(machine_type: str) -> str:
    return "arm64" if re.match("(t2a|[cn]4a|a4x)-", machine_type) else "x64"


def is_spot_only(machine_type: str) -> bool:
    return bool(re.match("a3-highgpu-[124]g|a3-ultragpu|a4-", machine_type))


def disk_type(machine_type: str) -> str:
    return "hyperdisk-balanced" if re.match("a3-ultragpu|[a-z]4", machine_type) else "pd-balanced"


def needs_gvnic(machine_type: str) -> bool:
    return bool(re.match("[a-z][34]|t2a", machine_type))
