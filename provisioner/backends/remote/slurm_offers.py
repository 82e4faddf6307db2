"""Works out what to ask Slurm for: the type of GPU, its share of the node, and the time."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from provisioner.backends.gpu_names import fitting_types
from provisioner.backends.remote import sbatch_options
from provisioner.backends.remote.cluster import Cluster, Node, Partition
from provisioner.backends.remote.source import SlurmSource
from provisioner.errors import NoOffers
from provisioner.model import Market, Offer
from provisioner.runtime.clock import format_duration

DEFAULT_PARTITION = "(default)"


def plain_offer(source: SlurmSource, partition: str) -> Offer[SlurmSource]:
    return Offer(source=source, machine_type=partition, market=Market.OWN, architecture="x64")


def offers_in(
    cluster: Cluster, source: SlurmSource, name: str, warn: Callable[[str], None]
) -> list[Offer[SlurmSource]]:
    """Returns one partition's offers. The source of each says exactly what is asked for."""
    source = replace(source, is_planned=True)
    is_default = name == DEFAULT_PARTITION
    partition = cluster.default_partition if is_default else cluster.partitions.get(name)
    if partition is None:  # Slurm itself says what is wrong, or a plug-in of the site's chooses.
        gres = source.gres or (source.gpu and cluster.schedules_gpus and f"gpu:{source.gpu.count}")
        return [plain_offer(replace(source, gres=gres or None), name)]
    source = _within_time_limit(source, partition, warn)
    if source.gres or not (source.gpu and cluster.schedules_gpus):
        requests = [source.gres]
    else:
        requests = list(dict.fromkeys(_gpu_requests(source, partition)))
    if not requests:
        raise _no_such_gpu(source, partition)
    return [
        plain_offer(
            replace(source, gres=gres, share=_share(cluster, source, partition, gres)), name
        )
        for gres in requests
    ]


def _within_time_limit(
    source: SlurmSource, partition: Partition, warn: Callable[[str], None]
) -> SlurmSource:
    limit_s, limits = partition.time_limit_s, source.limits
    if limit_s is None or limits.lifetime_s <= limit_s:
        return source
    allowed = f"The partition {partition.name} of {source.place} allows {format_duration(limit_s)}"
    if not limits.is_lifetime_chosen:
        warn(f"{allowed}, so that is the job's 'max-lifetime'.")
        return replace(source, limits=replace(limits, lifetime_s=limit_s))
    # A quality of service can lift the limit, so Slurm has the last word.
    return replace(source, doubt=f"{allowed}, which is less than 'max-lifetime'")


def _gpu_requests(source: SlurmSource, partition: Partition) -> Iterator[str | None]:
    assert source.gpu is not None
    for gpu in source.gpu.choices:
        enough = {n for node in partition.nodes for n, had in node.gpus.items() if had >= gpu.count}
        for name in fitting_types(gpu, enough):
            yield ":".join(filter(None, ("gpu", name, str(gpu.count))))


def _no_such_gpu(source: SlurmSource, partition: Partition) -> NoOffers:
    most: dict[str, int] = {}
    for node in partition.nodes:
        most |= {name: max(count, most.get(name, 0)) for name, count in node.gpus.items()}
    listed = ", ".join(f"{name or 'gpu'}:{count}" for name, count in sorted(most.items()))
    return NoOffers(
        f"The partition {partition.name} of {source.place} has no node with {source.gpu}. "
        + (f"Its types are {listed}." if listed else "It has no GPUs."),
        "Correct 'gpu' or 'slurm-partition', or name the type in 'slurm-gres'.",
    )


def _share(
    cluster: Cluster, source: SlurmSource, partition: Partition, gres: str | None
) -> tuple[str, ...]:
    """Returns the options that ask for the GPUs' share of a node, if the site would give less."""
    asked = re.fullmatch(r"gpu(?::([^:,]+))??(?::([0-9]+))?", gres or "")
    if asked is None:
        return ()
    kind, count, settings = asked[1], int(asked[2] or 1), partition.settings
    nodes = [
        node
        for node in partition.nodes
        if (node.gpus.get(kind, 0) if kind else sum(node.gpus.values())) >= count > 0
    ]
    if not nodes:
        return ()
    options = []
    cpus = source.size.vcpus or settings.get("DefCpuPerGPU", 0) * count or 1
    if not (source.size.vcpus or sbatch_options.chooses_cpus(source.options)):
        each = min(_cpus_a_gpu(nodes), settings.get("MaxCPUsPerNode", 2**31) // count)
        if each * count > cpus:
            cpus = each * count
            options.append(f"--cpus-per-gpu={each}")
    is_chosen = source.size.memory_gb or sbatch_options.chooses_memory(source.options)
    # With no default at all, a job gets the node's whole memory.
    by_default_mb = (
        settings.get("DefMemPerGPU", 0) * count
        or settings.get("DefMemPerCPU", 0) * cpus
        or settings.get("DefMemPerNode", 0)
    )
    if cluster.schedules_memory and by_default_mb and not is_chosen:
        share_mb = min(node.memory_mb * count // sum(node.gpus.values()) for node in nodes)
        most_mb = settings.get("MaxMemPerCPU", 0) * cpus or settings.get("MaxMemPerNode")
        if (share_mb := min(share_mb, most_mb or share_mb)) > by_default_mb:
            options.append(f"--mem={share_mb}M")
    return tuple(options)


def _cpus_a_gpu(nodes: Sequence[Node]) -> int:
    """Slurm hands out whole cores, so a share that split one could not be met."""
    return min(
        node.cpus // sum(node.gpus.values()) // node.threads_a_core * node.threads_a_core
        for node in nodes
    )
