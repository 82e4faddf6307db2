"""A Slurm cluster as scontrol describes it: each partition's limits, defaults and kinds of node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_SETTING = re.compile(r"(\w+)=(\S*)")
# An item is gpu:COUNT or gpu:TYPE:COUNT, and may be followed by its sockets in brackets.
_GPUS = re.compile(r"(?:^|,)gpu:(?:([^:,()]+):)?([0-9]+)(?=[(,]|$)")


@dataclass(frozen=True, kw_only=True)
class Node:
    cpus: int
    threads_a_core: int
    memory_mb: int  # This is what jobs can have.
    gpus: Mapping[str, int]  # The key is the site's name for the type, which may be empty.


@dataclass(frozen=True, kw_only=True)
class Partition:
    name: str
    is_default: bool
    is_up: bool
    time_limit_s: int | None
    nodes: tuple[Node, ...]
    settings: Mapping[str, int]  # These are its defaults and limits, such as DefMemPerCPU.


@dataclass(frozen=True, kw_only=True)
class Cluster:
    partitions: Mapping[str, Partition]
    schedules_gpus: bool
    schedules_memory: bool

    @property
    def default_partition(self) -> Partition | None:
        return next((each for each in self.partitions.values() if each.is_default), None)


def read_cluster(text: str) -> Cluster:
    lines: dict[str, list[dict[str, str]]] = {"config": [], "partition": [], "node": []}
    for line in text.splitlines():
        kind, _, rest = line.partition(" ")
        # A node's free text comes late in its line, so the first of two settings is the real one.
        lines.setdefault(kind, []).append(dict(reversed(_SETTING.findall(rest))))
    config = {name: value for line in lines["config"] for name, value in line.items()}
    partitions = [
        Partition(
            name=name,
            is_default=line.get("Default") == "YES",
            is_up=line.get("State") == "UP",
            time_limit_s=_seconds(line.get("MaxTime", "")),
            nodes=tuple(_node(node) for node in lines["node"] if node.get("Partition") == name),
            settings=_settings(config, line),
        )
        for line in lines["partition"]
        if (name := line.get("PartitionName"))
    ]
    return Cluster(
        partitions={partition.name: partition for partition in partitions},
        schedules_gpus="gpu" in config.get("GresTypes", "").split(","),
        schedules_memory="MEMORY" in config.get("SelectTypeParameters", "").upper(),
    )


def _node(line: Mapping[str, str]) -> Node:
    numbers = _numbers(line)
    return Node(
        cpus=numbers.get("CPUEfctv") or numbers.get("CPUTot", 1),
        threads_a_core=numbers.get("ThreadsPerCore") or 1,
        memory_mb=numbers.get("RealMemory", 0) - numbers.get("MemSpecLimit", 0),
        gpus={name: int(count) for name, count in _GPUS.findall(line.get("Gres", ""))},
    )


def _settings(config: Mapping[str, str], partition: Mapping[str, str]) -> dict[str, int]:
    """A partition's setting replaces the cluster's, even one that is for another unit."""
    settings: dict[str, int] = {}
    for line in (config, partition):
        defaults = dict(re.findall(r"(\w+)=([0-9]+)", line.get("JobDefaults", "")))
        own = _numbers({**line, **defaults})
        for family in ("DefMemPer", "MaxMemPer"):
            if f"{family}CPU" in own or f"{family}Node" in own:
                settings.pop(f"{family}CPU", None)
                settings.pop(f"{family}Node", None)
        settings |= own
    return settings


def _numbers(line: Mapping[str, str]) -> dict[str, int]:
    return {name: int(value) for name, value in line.items() if value.isdecimal()}


def _seconds(limit: str) -> int | None:
    parts = re.fullmatch(r"(?:([0-9]+)-)?([0-9]+):([0-9]+):([0-9]+)", limit)
    if parts is None:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
