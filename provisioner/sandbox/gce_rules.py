"""What Compute Engine rejects in an insert, in its own kind of words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

ZONES = ("us-central1-a", "us-central1-b", "us-central1-c", "europe-west4-a")
TYPES = (
    r"g2-standard-(4|8|12|16|24|32|48|96)|a2-(high|ultra)gpu-[1248]g|a3-highgpu-[1248]g"
    r"|a3-(mega|ultra)gpu-8g|(n1|e2)-standard-(1|2|4|8|16|32)"
)
ACCELERATORS = "nvidia-tesla-(t4|v100|p100|p4)"


def invalid(field: str, why: str) -> str:
    return f"Invalid value for field 'resource.{field}': {why}"


def objections(vm: Mapping[str, Any], zone: str) -> Iterator[str]:
    kind, scheduling = vm["machineType"].rpartition("/")[2], vm.get("scheduling", {})
    disk, spot = vm["disks"][0]["initializeParams"], scheduling.get("provisioningModel") == "SPOT"
    added = vm.get("guestAccelerators", [])
    if not re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", vm["name"]):
        yield invalid("name", "It must be a match of the regex for names.")
    if not re.fullmatch(TYPES, kind) or f"zones/{zone}/" not in vm["machineType"]:
        yield invalid("machineType", f"Machine type '{kind}' does not exist in zone '{zone}'.")
    for labels in (vm.get("labels", {}), disk.get("labels", {})):
        pairs = (f"{key}={value}" for key, value in labels.items())
        well_formed = (re.fullmatch("[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", p) for p in pairs)
        if len(labels) > 64 or not all(well_formed):
            yield invalid("labels", "A label violates format constraints.")
    if any(len(item["value"]) > 256 * 1024 for item in vm["metadata"]["items"]):
        yield invalid("metadata", "A value is too large.")
    for item in added:
        name, count = item["acceleratorType"].rpartition("/")[2], item["acceleratorCount"]
        if not (
            re.fullmatch(ACCELERATORS, name) and kind.startswith("n1-") and count in (1, 2, 4, 8)
        ):
            yield invalid("guestAccelerators[0].acceleratorType", "It is not compatible.")
    if (added or kind[0] in "ag") and scheduling.get("onHostMaintenance") != "TERMINATE":
        yield "Instances with guest accelerators do not support live migration."
    if kind.startswith("e2-") and not spot and scheduling.get("onHostMaintenance") == "TERMINATE":
        yield "e2 instances do not support onHostMaintenance=TERMINATE unless they are preemptible."
    if spot and scheduling.get("automaticRestart", True):
        yield "Scheduling must have preemptible be false when AutomaticRestart is true."
    if not spot and re.match("a3-highgpu-[124]g|a3-ultragpu", kind):
        yield "This provisioning model is not supported for the shape."
    if duration := scheduling.get("maxRunDuration"):
        if not 30 <= int(duration["seconds"]) <= 120 * 86400:
            yield invalid("scheduling.maxRunDuration", "It must be from 30 seconds to 120 days.")
        if "instanceTerminationAction" not in scheduling:
            yield invalid("scheduling", "maxRunDuration needs an instanceTerminationAction.")
    disk_type = disk.get("diskType", "pd-standard").rpartition("/")[2]
    if (disk_type == "pd-standard" and kind[:2] in ("g2", "a3")) or (
        disk_type.startswith("hyperdisk") != kind.startswith("a3-ultragpu")
    ):
        yield f"The {disk_type} disk type cannot be used by {kind}."
    if kind.startswith("a3-") and vm["networkInterfaces"][0].get("nicType") != "GVNIC":
        yield f"{kind} needs the GVNIC interface."


def quota_exceeded(
    vm: Mapping[str, Any],
    zone: str,
    holders: Sequence[tuple[Mapping[str, Any], str]],
    limits: Mapping[str, float],
) -> str | None:
    """Returns the operation's message if the VM's GPUs do not fit beside those of the holders.

    Each holder is a VM with its zone. A quota that the limits do not name is unlimited.
    """
    metric, count = _gpus(vm)
    region = zone.rpartition("-")[0]
    held = [(*_gpus(other), where.rpartition("-")[0]) for other, where in holders]
    in_region = sum(n for other, n, where in held if (other, where) == (metric, region))
    for name, in_use, scope in (
        (metric, in_region, f"in region {region}"),
        ("GPUS_ALL_REGIONS", sum(n for _, n, _ in held), "globally"),
    ):
        if count and name in limits and in_use + count > limits[name]:
            return f"Quota '{name}' exceeded.  Limit: {float(limits[name])} {scope}."
    return None


def _gpus(vm: Mapping[str, Any]) -> tuple[str, int]:
    """Returns the regional quota that a VM draws on, and how many GPUs it has."""
    for added in vm.get("guestAccelerators", []):
        model = added["acceleratorType"].rpartition("-")[2].upper()
        return f"NVIDIA_{model}_GPUS", added["acceleratorCount"]
    kind = vm["machineType"].rpartition("/")[2]
    family, _, size = kind.rpartition("-")
    if family == "g2-standard":
        return "NVIDIA_L4_GPUS", {"24": 2, "48": 4, "96": 8}.get(size, 1)
    if size.endswith("g"):
        metrics = {"a2-highgpu": "NVIDIA_A100_GPUS", "a2-ultragpu": "NVIDIA_A100_80GB_GPUS"}
        return metrics.get(family, "GPUS_PER_GPU_FAMILY"), int(size[:-1])
    return "", 0
