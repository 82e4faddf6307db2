"""The offers of an entry: one for each request for GPUs that would do."""

from dataclasses import replace

from provisioner.backends.kubernetes.affinity import MODEL_LABELS
from provisioner.backends.kubernetes.job import size_of
from provisioner.backends.kubernetes.source import Json, KubernetesSource
from provisioner.model import Market, Offer
from provisioner.model.gpu import MachineType


def offers_of(source: KubernetesSource, nodes: list[Json]) -> list[Offer[KubernetesSource]]:
    """The nodes, where they can be listed, show how this cluster spells its models."""
    every = (node["metadata"].get("labels", {}) for node in nodes)
    models = {
        tuple((key, labels[key]) for key in MODEL_LABELS if key in labels) for labels in every
    }
    source = replace(source, node_labels=tuple(map(dict, sorted(models))))
    requests = [replace(first, others=tuple(others)) for first, *others in source.gpu_groups]
    return [_offer(replace(source, gpu=gpu)) for gpu in requests] or [_offer(source)]


def _offer(source: KubernetesSource) -> Offer[KubernetesSource]:
    gpu, size = source.gpu, size_of(source)
    models = [choice.model or "GPU" for choice in gpu.choices] if gpu else []
    name = f"{gpu.count}x{'/'.join(models).replace(' ', '-')}" if gpu else "plain"
    hardware = MachineType(
        name=name,
        vcpus=size.vcpus,
        memory_mib=size.memory_gb * 1024,
        model=" or ".join(models),
        gpus=gpu.count if gpu else 0,
    )
    return Offer(
        source=source, machine_type=name, market=Market.OWN, architecture="x64", hardware=hardware
    )
