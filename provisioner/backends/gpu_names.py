"""Finds which of a site's own names for its GPU types may be the GPU that is wanted."""

import re
from collections.abc import Iterable

from provisioner.model.gpu import Gpu, MachineType

# Each of these is a model of its own, although it reads like another with a suffix.
_OTHER_MODELS = ("a10g", "l40s", "t4g", "v100s", "mi250x", "mi300a", "mi300x")
# This is the most memory in GB that each model comes with. The gate checks the real card.
_MOST_MEMORY_GB = {
    **dict.fromkeys(("k80",), 12),
    **dict.fromkeys(("t4", "p100", "a2", "a16"), 16),
    **dict.fromkeys(("l4", "a10", "a10g", "a30", "p40"), 24),
    **dict.fromkeys(("v100", "v100s"), 32),
    **dict.fromkeys(("a40", "l40", "l40s"), 48),
    "a100": 80,
    "h100": 94,
    "h200": 141,
    "b200": 180,
}
_SURE, _LIKELY, _POSSIBLE = range(3)


def fitting_types(gpu: Gpu, names: Iterable[str], *, only_sure: bool = False) -> list[str]:
    """Returns the names that may fit, the surest first. A guess is made only if none is sure."""
    ranked = sorted((rank, len(n), n) for n in names if (rank := _rank(gpu, n)) is not None)
    if only_sure or (gpu.words and any(rank == _SURE for rank, _, _ in ranked)):
        ranked = [item for item in ranked if item[0] == _SURE]
    fitting = [name for _, _, name in ranked]
    exact = [name for name in fitting if not gpu.is_outsized_by(_described(name))]
    # A type that states the memory that was asked for comes before one that states none.
    return sorted(exact or fitting, key=lambda n: bool(gpu.memory_gb and not _named(n).memory_gb))


def _rank(gpu: Gpu, name: str) -> int | None:
    theirs, memory_gb = _named(name), _described(name).gpu_memory_gb
    is_slice = re.search(r"[0-9]g\.|mig", name.lower())
    is_other_form = gpu.is_sxm and {"pcie", "nvl"} & set(theirs.words)
    most_gb = memory_gb or max((_MOST_MEMORY_GB.get(w, 0) for w in theirs.words), default=0)
    if is_slice or is_other_form or 0 < most_gb < gpu.least_gib:
        return None
    # A name such as "ampere", or none, does not say which model it is.
    if not re.search("[0-9]", name):
        return _POSSIBLE
    if not gpu.words:
        return None if theirs.is_amds else _SURE if most_gb else _POSSIBLE
    if set(gpu.words) <= set(theirs.words):
        return _SURE
    # Sites run words together and add suffixes, as in a100l for the larger A100.
    is_similar = re.search(rf"(?<![0-9]){''.join(gpu.words)}(?![0-9])", "".join(theirs.words))
    return _LIKELY if is_similar and not set(theirs.words) & set(_OTHER_MODELS) else None


def _named(name: str) -> Gpu:
    # Sites also write a size as a100_80 or a100-80g.
    return Gpu.named(re.sub(r"(?i)(?<=[0-9])[-_](16|32|40|48|80|94|96)g?$", r"-\1gb", name))


def _described(name: str) -> MachineType:
    return MachineType(name=name, vcpus=0, gpu_memory_gb=_named(name).memory_gb)
