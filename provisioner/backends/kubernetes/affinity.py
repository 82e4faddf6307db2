"""Turns a GPU into node affinity, under every label by which clusters name one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from provisioner.backends.gpu_names import fitting_types
from provisioner.backends.kubernetes.source import Json
from provisioner.model.gpu import Gpu

Term = list[Json]  # A node must meet all of these expressions.


@dataclass(frozen=True)
class _Label:
    key: str
    # An affinity takes only exact values. These spell a model from its words, joined by hyphens.
    spellings: tuple[str, ...] = ()
    # These are values that the words do not give, each with its card where it does not say that.
    known: Mapping[str, str] = field(default_factory=dict)
    memory_key: str = ""  # This label has the MiB of each GPU.
    is_amds: bool = False


def _as_named(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


_PRODUCTS = _as_named(
    "Tesla-V100-SXM2-16GB Tesla-V100-SXM2-32GB Tesla-V100-PCIE-16GB Tesla-V100-PCIE-32GB "
    "Tesla-V100S-PCIE-32GB Tesla-P100-PCIE-16GB NVIDIA-A100-SXM4-40GB NVIDIA-A100-SXM4-80GB "
    "NVIDIA-A100-PCIE-40GB NVIDIA-A100-80GB-PCIe NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe "
    "NVIDIA-H100-NVL NVIDIA-H200-NVL NVIDIA-GH200-480GB NVIDIA-B300-SXM6-AC "
    "NVIDIA-RTX-6000-Ada-Generation NVIDIA-RTX-4000-Ada-Generation "
    "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"
)
_GOOGLES = {
    **_as_named("nvidia-tesla-t4 nvidia-l4 nvidia-b200 nvidia-a100-80gb nvidia-h100-80gb"),
    **_as_named("nvidia-h100-mega-80gb nvidia-h200-141gb"),
    "nvidia-tesla-a100": "A100 40GB",
    "nvidia-tesla-v100": "V100 16GB",
    "nvidia-rtx-pro-6000": "RTX PRO 6000 96GB",
}
_COREWEAVES = _as_named("A100_NVLINK_80GB A100_PCIE_40GB A100_PCIE_80GB H100_NVLINK_80GB H100_PCIE")
_AMDS_CHIPS = {
    "738c": "MI100",
    "740f": "MI210",
    "7408": "MI250X",
    "740c": "MI250X or MI250",
    "74a0": "MI300A",
    **dict.fromkeys(("74a1", "74a9", "74b5", "74bd"), "MI300X"),
    **dict.fromkeys(("74a5", "74b9"), "MI325X"),
    **dict.fromkeys(("75a0", "75b0"), "MI350X"),
    **dict.fromkeys(("75a3", "75b3"), "MI355X"),
}
_ON_AWS = ("karpenter.k8s.aws", "eks.amazonaws.com")
_LABELS = (
    _Label(
        "nvidia.com/gpu.product",
        ("NVIDIA-{upper}", "NVIDIA-GeForce-{upper}", "Tesla-{upper}", "Quadro-{upper}"),
        _PRODUCTS,
        "nvidia.com/gpu.memory",
    ),
    _Label("cloud.google.com/gke-accelerator", ("nvidia-{lower}",), _GOOGLES),
    *(
        _Label(f"{domain}/instance-gpu-name", ("{lower}",), {}, f"{domain}/instance-gpu-memory")
        for domain in _ON_AWS
    ),
    _Label("gpu.nvidia.com/class", ("{upper}",), _COREWEAVES),
    _Label("amd.com/gpu.device-id", (), _AMDS_CHIPS, is_amds=True),
    _Label(
        "amd.com/gpu.product-name",
        ("AMD_Instinct_{upper}", "AMD_Instinct_{upper}_OAM", "AMD_Instinct_{upper}_VF"),
        is_amds=True,
    ),
)
MODEL_LABELS = tuple(label.key for label in _LABELS)
_FRACTION = re.compile(r"-SHARED\Z|-MIG-|-[0-9]+[ABCQ]\Z")
_AMDS_PARTITIONS = [f"{mode}px_nps{n}" for mode in "dtqc" for n in (1, 2, 4, 8)]


def model_terms(gpu: Gpu, nodes: Sequence[Json]) -> Iterator[Term]:
    """Yields the ways in which a node can say that it has the GPU. The nodes are their labels."""
    if any(word.startswith("gfx") for word in gpu.words):
        yield []  # No label names a target, so the gate decides.
        return
    for label in (label for label in _LABELS if label.is_amds == gpu.is_amds):
        has_size = label.memory_key and gpu.least_gib
        size = (
            [_has(label.memory_key, "Gt", str(int(gpu.least_gib * 1024) - 1))] if has_size else []
        )
        if size and not gpu.words:
            yield size
        elif values := _values(
            label, gpu, [node[label.key] for node in nodes if label.key in node]
        ):
            yield [_has(label.key, "In", *values), *size]


def unlabelled_term() -> Term:
    return [_has(key, "DoesNotExist") for key in MODEL_LABELS]


def whole_cards(gpu: Gpu, nodes: Sequence[Json]) -> Term:
    """Returns what rules out a node that hands out slices of a card, or turns at it."""
    if gpu.is_amds:
        keys = ("amd.com/compute-memory-partition", "amd.com/gpu.compute-memory-partition")
        return [_has(key, "NotIn", *_AMDS_PARTITIONS) for key in keys]
    products = {node.get(_LABELS[0].key, "") for node in nodes}
    fractions = sorted(filter(_FRACTION.search, products))
    return [
        _has("nvidia.com/gpu.sharing-strategy", "NotIn", "time-slicing", "mps"),
        _has("nvidia.com/gpu.slices.gi", "DoesNotExist"),
        _has("cloud.google.com/gke-gpu-sharing-strategy", "DoesNotExist"),
        _has("cloud.google.com/gke-gpu-partition-size", "DoesNotExist"),
        *(_has(f"{domain}/instance-family", "NotIn", "g6f", "gr6f") for domain in _ON_AWS),
        *([_has(_LABELS[0].key, "NotIn", *fractions)] if fractions else []),
    ]


def _values(label: _Label, gpu: Gpu, seen: Sequence[str]) -> list[str]:
    joined = "-".join(gpu.words)
    spelled = [form.format(lower=joined, upper=joined.upper()) for form in label.spellings]
    # These values are codes, so one that we do not know says nothing.
    listed = [value for value in seen if label.spellings and not _FRACTION.search(value)]
    cards = {value: value for value in (*(spelled if joined else ()), *listed)} | {**label.known}
    # A name is matched by its words, in which NVLINK would pass for the NVL card.
    cards = {value: card.replace("NVLINK", "SXM") for value, card in cards.items()}
    fitting = fitting_types(gpu, set(cards.values()), only_sure=True)
    return sorted(value for value, card in cards.items() if card in fitting and len(value) < 64)


def _has(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator, **({"values": list(values)} if values else {})}
