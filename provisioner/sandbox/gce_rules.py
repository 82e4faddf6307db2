"""What Compute Engine rejects in an insert, in its own kind of words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

ZONES = ("us-central1-a", "us-central1-b", "us-central1-c", "europe-west4-a")
TYPES = (
    r"g2-standard-(4|8|12|16|24|32|48|96)|a2-(high|ultra)gpu-[1248]g|a3-highgpu-[1248]g"
    r"|a3-(mega|ultra)gpu-8g|a2-megagpu-16g|a4-highgpu-8g|g4-standard-(6|12|24|48|96|192|384)"
    r"|(n1|e2)-standard-(1|2|4|8|16|32|64|96)"
)
ACCELERATORS = "nvidia-tesla-(t4|v100|p100|p4)"


# These are the most vCPUs that an n1 VM may have, by its accelerator and their count.
_MOST_VCPUS = {
    "t4": {1: 48, 2: 48, 4: 96},
    "v100": {1: 12, 2: 24, 4: 48, 8: 96},
    "p100": {1: 16, 2: 32, 4: 64},
    "p4": {1: 24, 2: 48, 4: 96},
}
_WEEK_S = 7 * 86400


@dataclass(kw_only=True)
class Reservation:
    name: str
    machine_type: str
    zone: str
    project: str = "acme-ci"
    size: int = 1
    is_dense: bool = False
    local_ssds: int = 0

    def json(self) -> dict[str, Any]:
        disks = [{"diskSizeGb": "375", "interface": "NVME"}] * self.local_ssds
        properties = {"machineType": self.machine_type, "localSsds": disks}
        return {
            "name": self.name,
            "zone": f"https://www.googleapis.com/compute/v1/projects/{self.project}/zones/{self.zone}",
            "specificReservationRequired": True,
            "specificReservation": {"count": str(self.size), "instanceProperties": properties},
            **({"deploymentType": "DENSE"} if self.is_dense else {}),
        }


def reservation_objection(
    vm: Mapping[str, Any],
    zone: str,
    holders: Sequence[tuple[Mapping[str, Any], str]],
    reservations: Sequence[Reservation],
) -> str | None:
    if (target := _target(vm)) is None:
        return None
    is_bound = vm["scheduling"].get("provisioningModel") == "RESERVATION_BOUND"
    asked = (zone, vm["machineType"].rpartition("/")[2], is_bound, len(vm["disks"]) - 1)
    for each in reservations:
        path = f"projects/{each.project}/reservations/{each.name}"
        is_meant = target == path or (target == each.name and each.project == Reservation.project)
        if is_meant and asked == (each.zone, each.machine_type, each.is_dense, each.local_ssds):
            if sum(_target(other) == target for other, _ in holders) < each.size:
                return None
            return f"Specified reservation '{target}' does not have available resources."
    return f"Specified reservation '{target}' does not match the instance's properties."


def _target(vm: Mapping[str, Any]) -> str | None:
    affinity = vm.get("reservationAffinity", {})
    is_specific = affinity.get("consumeReservationType") == "SPECIFIC_RESERVATION"
    return affinity["values"][0] if is_specific else None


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
        most_vcpus = _MOST_VCPUS.get(name.removeprefix("nvidia-tesla-"), {}).get(count, 0)
        if not kind.startswith("n1-") or int(kind.rpartition("-")[2]) > most_vcpus:
            yield invalid("guestAccelerators[0].acceleratorType", "It is not compatible.")
    if (added or kind[0] in "ag") and scheduling.get("onHostMaintenance") != "TERMINATE":
        yield "Instances with guest accelerators do not support live migration."
    if kind.startswith("e2-") and not spot and scheduling.get("onHostMaintenance") == "TERMINATE":
        yield "e2 instances do not support onHostMaintenance=TERMINATE unless they are preemptible."
    if spot and scheduling.get("automaticRestart", True):
        yield "Scheduling must have preemptible be false when AutomaticRestart is true."
    model = scheduling.get("provisioningModel", "STANDARD")
    if model == "STANDARD" and re.match("a3-highgpu-[124]g|a3-ultragpu|a4-", kind):
        yield "This provisioning model is not supported for the shape."
    if model == "FLEX_START":
        yield from _flex_start_objections(vm, has_gpus=bool(added) or kind[0] in "ag")
    if duration := scheduling.get("maxRunDuration"):
        if not 30 <= int(duration["seconds"]) <= 120 * 86400:
            yield invalid("scheduling.maxRunDuration", "It must be from 30 seconds to 120 days.")
        if "instanceTerminationAction" not in scheduling:
            yield invalid("scheduling", "maxRunDuration needs an instanceTerminationAction.")
    disk_type = disk.get("diskType", "pd-standard").rpartition("/")[2]
    if (disk_type == "pd-standard" and kind[:2] in ("g2", "a3")) or (
        disk_type.startswith("hyperdisk") != kind.startswith(("a3-ultragpu", "a4-", "g4-"))
    ):
        yield f"The {disk_type} disk type cannot be used by {kind}."
    if kind.startswith(("a3-", "a4-")) and vm["networkInterfaces"][0].get("nicType") != "GVNIC":
        yield f"{kind} needs the GVNIC interface."


def _flex_start_objections(vm: Mapping[str, Any], *, has_gpus: bool) -> Iterator[str]:
    if not has_gpus:
        yield "The flex-start provisioning model does not support this machine type."
    if not 600 <= _run_duration_s(vm) <= _WEEK_S:
        yield invalid("scheduling.maxRunDuration", "Flex-start needs from 600 seconds to 7 days.")
    wait_s = int(vm.get("params", {}).get("requestValidForDuration", {}).get("seconds", 0))
    if wait_s and not 90 <= wait_s <= 7200:
        yield invalid("params.requestValidForDuration", "It must be 0, or from 90 to 7200.")
    if _target(vm):
        yield "A flex-start VM cannot use a reservation."


def _run_duration_s(vm: Mapping[str, Any]) -> float:
    return float(vm.get("scheduling", {}).get("maxRunDuration", {}).get("seconds", "inf"))


def quota_exceeded(
    vm: Mapping[str, Any],
    zone: str,
    holders: Sequence[tuple[Mapping[str, Any], str]],
    limits: Mapping[str, float],
) -> str | None:
    """Returns the operation's message if the VM's GPUs do not fit beside those of the holders.

    Each holder is a VM with its zone. A quota that the limits do not name is unlimited.
    """

    def drawn_by(body: Mapping[str, Any]) -> tuple[str, int]:
        """A VM that is spot or short-lived draws on preemptible quota, once that is granted."""
        standard, gpus = _gpus(body)
        model = body["scheduling"].get("provisioningModel")
        may_use_it = model == "SPOT" or _run_duration_s(body) <= _WEEK_S
        own = "NVIDIA_H100_GPUS" if "a3-highgpu" in body["machineType"] else standard
        uses_it = model == "FLEX_START" or (may_use_it and limits.get(f"PREEMPTIBLE_{own}"))
        return f"PREEMPTIBLE_{own}" if uses_it else standard, 0 if _target(body) else gpus

    metric, count = drawn_by(vm)
    region = zone.rpartition("-")[0]
    held = [(*drawn_by(other), where.rpartition("-")[0]) for other, where in holders]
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
