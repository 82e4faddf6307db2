"""The machine types that have GPUs, and what each family demands.

The API describes types zone by zone and says nothing of their markets or disks, hence a table.
"""

import re
from typing import NamedTuple

from provisioner.backends.gce.source import GceSource
from provisioner.model.gpu import MachineType, Size

_N1 = "n1-"


class _Family(NamedTuple):
    accelerator: str
    gpu_memory_gb: int
    sizes: dict[str, tuple[int, int, int]]  # Each size has its vCPUs, GB of memory, and GPUs.
    ssd_gib_a_gpu: int = 0  # This much local disk comes with each GPU, and is paid for.


_G2_GPUS = {4: 1, 8: 1, 12: 1, 16: 1, 24: 2, 32: 1, 48: 4, 96: 8}
_COUNTS = (1, 2, 4, 8)
_FAMILIES = {
    "g2-standard": _Family("nvidia-l4", 24, {str(n): (n, 4 * n, g) for n, g in _G2_GPUS.items()}),
    "g4-standard": _Family(
        "nvidia-rtx-pro-6000", 96, {str(48 * n): (48 * n, 180 * n, n) for n in _COUNTS}
    ),
    "a2-highgpu": _Family("nvidia-tesla-a100", 40, {f"{n}g": (12 * n, 85 * n, n) for n in _COUNTS}),
    "a2-megagpu": _Family("nvidia-tesla-a100", 40, {"16g": (96, 1360, 16)}),
    "a2-ultragpu": _Family(
        "nvidia-a100-80gb", 80, {f"{n}g": (12 * n, 170 * n, n) for n in _COUNTS}, 375
    ),
    "a3-highgpu": _Family(
        "nvidia-h100-80gb", 80, {f"{n}g": (26 * n, 234 * n, n) for n in _COUNTS}, 750
    ),
    "a3-megagpu": _Family("nvidia-h100-mega-80gb", 80, {"8g": (208, 1872, 8)}, 750),
    "a3-ultragpu": _Family("nvidia-h200-141gb", 141, {"8g": (224, 2952, 8)}, 1500),
    "a4-highgpu": _Family("nvidia-b200", 180, {"8g": (224, 3968, 8)}, 1500),
}
BUILT_IN = {
    f"{name}-{size}": MachineType(
        name=f"{name}-{size}",
        vcpus=vcpus,
        memory_mib=memory_gb * 1024,
        model=family.accelerator,
        gpus=gpus,
        gpu_memory_gb=family.gpu_memory_gb,
    )
    for name, family in _FAMILIES.items()
    for size, (vcpus, memory_gb, gpus) in family.sizes.items()
}
# Each accelerator has its memory in GB, and the most vCPUs that each count of it allows.
_FOR_N1 = {
    "nvidia-tesla-t4": (16, {1: 48, 2: 48, 4: 96}),
    "nvidia-tesla-v100": (16, {1: 12, 2: 24, 4: 48, 8: 96}),
    "nvidia-tesla-p100": (16, {1: 16, 2: 32, 4: 64}),
    "nvidia-tesla-p4": (8, {1: 24, 2: 48, 4: 96}),
}
_N1_VCPUS = (4, 8, 16, 32, 64, 96)
# These are the GB of memory for each vCPU, in n1 and in the later general families.
_N1_MEMORY = {"standard": 3.75, "highmem": 6.5, "highcpu": 0.9}
_MEMORY = {"standard": 4, "highmem": 8, "highcpu": 1}
_ANY_SIZE = Size()


def n1_with(accelerator: str, count: int, size: Size = _ANY_SIZE) -> MachineType:
    """Returns the smallest n1 type that is large enough, or else the largest that is allowed."""
    least = 4 * 2 ** (count - 1).bit_length()
    most = _FOR_N1.get(accelerator, (0, {}))[1].get(count, _N1_VCPUS[-1])
    allowed = [vcpus for vcpus in _N1_VCPUS if least <= vcpus <= most] or [least]
    kinds = [_general_type(f"n1-standard-{vcpus}", accelerator, count) for vcpus in allowed]
    return next(filter(size.is_in, kinds), kinds[-1])


def all_gpu_types(size: Size = _ANY_SIZE) -> list[MachineType]:
    added = [n1_with(model, n, size) for model, (_, counts) in _FOR_N1.items() for n in counts]
    return [*BUILT_IN.values(), *added]


def accelerator_of(source: GceSource, machine_type: str) -> tuple[str, int] | None:
    """Returns the accelerator and count to attach to a type that has no GPU of its own."""
    if not machine_type.startswith((_N1, "custom-")):
        return None
    if source.accelerator or source.gpu is None:
        return source.accelerator
    for gpu in source.gpu.choices:
        for model, (_, counts) in _FOR_N1.items():
            if gpu.is_in(n1_with(model, 1)):
                return model, next((count for count in counts if count >= gpu.count), max(counts))
    return None


def describe_type(source: GceSource, machine_type: str) -> MachineType | None:
    return describe(machine_type, accelerator_of(source, machine_type))


def describe(machine_type: str, accelerator: tuple[str, int] | None) -> MachineType | None:
    """Describes the type, or returns None for an unknown family that may have GPUs."""
    if machine_type in BUILT_IN or re.match("[ag][0-9]", machine_type):
        return BUILT_IN.get(machine_type)
    return _general_type(machine_type, *(accelerator or ("", 0)))


def bundled_ssd_gib(kind: MachineType) -> int:
    family = _FAMILIES.get(kind.name.rpartition("-")[0])
    return family.ssd_gib_a_gpu * kind.gpus if family else 0


def _general_type(name: str, accelerator: str, count: int) -> MachineType:
    size = re.search("-([0-9]+)", name)
    vcpus = int(size[1]) if size else 0
    shape = re.fullmatch("(n1|n2|n2d|e2)-([a-z]+)-[0-9]+", name)
    gb_a_vcpu = (_N1_MEMORY if shape[1] == "n1" else _MEMORY).get(shape[2], 0) if shape else 0
    return MachineType(
        name=name,
        vcpus=vcpus,
        memory_mib=round(vcpus * gb_a_vcpu * 1024),
        model=accelerator,
        gpus=count,
        gpu_memory_gb=_FOR_N1.get(accelerator, (0, {}))[0],
    )


def architecture(machine_type: str) -> str:
    return "arm64" if re.match("(t2a|[cn]4a|a4x)-", machine_type) else "x64"


def is_spot_only(machine_type: str) -> bool:
    """Returns whether the type has no standard market. Flex-start and reservations have it too."""
    return bool(re.match("a3-highgpu-[124]g|a3-ultragpu|a4-", machine_type))


def disk_type(machine_type: str) -> str:
    return "hyperdisk-balanced" if re.match("a3-ultragpu|[a-z]4", machine_type) else "pd-balanced"


def needs_gvnic(machine_type: str) -> bool:
    return bool(re.match("[a-z][34]|t2a", machine_type))
