"""The body of an insert, in the client library's field names."""

import json
import re
from typing import Any

from provisioner.backends.gce import machine_types, marks
from provisioner.backends.gce.source import GceSource
from provisioner.model import Market, Offer, Payload

DEFAULT_IMAGE = (
    "projects/deeplearning-platform-release/global/images/family/"
    "common-cu129-ubuntu-2404-nvidia-580"
)
PROVISIONING_MODELS = {
    Market.SPOT: "SPOT",
    Market.FLEX_START: "FLEX_START",
    Market.ON_DEMAND: "STANDARD",
}


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def image_path(source: GceSource) -> str:
    image = _relative(source.image) or DEFAULT_IMAGE
    if image.startswith("projects/"):
        return image
    owner, _, family = image.partition("/")
    if family and owner not in ("global", "family"):
        return f"projects/{owner}/global/images/family/{family}"
    return f"projects/{source.place.name}/global/images/{image.removeprefix('global/images/')}"


def subnet_path(project: str, zone: str, subnet: str) -> str:
    path = _relative(subnet) if "/" in subnet else f"regions/{region_of(zone)}/subnetworks/{subnet}"
    return path if path.startswith("projects/") else f"projects/{project}/{path}"


def name_for(payload: Payload) -> str:
    """Returns the VM's name.

    The runner's name would clash with a refused VM that is not yet gone.
    """
    return f"{payload.lease.runner}-{payload.token[:6]}"


def instance_for(
    offer: Offer[GceSource], payload: Payload, disk_gb: int | None, *, external_address: bool
) -> dict[str, Any]:
    source, zone, machine_type = offer.source, offer.zone or "", offer.machine_type
    labels = marks.labels_for(source, payload.lease)
    disk = {
        "source_image": image_path(source),
        "disk_type": f"zones/{zone}/diskTypes/{machine_types.disk_type(machine_type)}",
        "disk_size_gb": disk_gb,
        "labels": labels,
    }
    metadata = {
        "startup-script": payload.script,
        marks.METADATA_KEY: json.dumps(payload.lease.fields()),
        # This makes a Deep Learning image fetch the driver if it lacks one.
        "install-nvidia-driver": "True",
        # Google's agent would make an account with sudo for each key, and one could get uid 1001.
        "block-project-ssh-keys": "TRUE",
    }
    spot, reserved = offer.market is Market.SPOT, source.reserved_as
    # A VM with a GPU cannot migrate, and a standard e2 must.
    migrates = machine_type.startswith("e2-") and not spot
    instance: dict[str, Any] = {
        "name": name_for(payload),
        "machine_type": f"zones/{zone}/machineTypes/{machine_type}",
        "labels": labels,
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        "disks": [{"boot": True, "auto_delete": True, "initialize_params": disk}],
        "network_interfaces": [_interface(offer, external_address)],
        "scheduling": {
            "provisioning_model": "RESERVATION_BOUND"
            if reserved and reserved.is_bound
            else PROVISIONING_MODELS[offer.market],
            "on_host_maintenance": "MIGRATE" if migrates else "TERMINATE",
            "automatic_restart": False,
            "max_run_duration": {"seconds": offer.lifetime_s},
            "instance_termination_action": "DELETE",
        },
    }
    if added := machine_types.accelerator_of(source, machine_type):
        path = f"zones/{zone}/acceleratorTypes/{added[0]}"
        instance["guest_accelerators"] = [{"accelerator_type": path, "accelerator_count": added[1]}]
    if offer.market is Market.FLEX_START:
        # With no time to wait, a zone that has none refuses at once, and the next is tried.
        instance["params"] = {"request_valid_for_duration": {"seconds": 0}}
        instance["reservation_affinity"] = {"consume_reservation_type": "NO_RESERVATION"}
    if reserved and reserved.is_targeted:
        instance["reservation_affinity"] = {
            "consume_reservation_type": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [offer.reservation],
        }
    if reserved:
        instance["disks"] += [_local_ssd(zone)] * reserved.local_ssds
    if source.service_account:
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        instance["service_accounts"] = [{"email": source.service_account, "scopes": scopes}]
    return instance


def _local_ssd(zone: str) -> dict[str, Any]:
    kind = {"disk_type": f"zones/{zone}/diskTypes/local-ssd"}
    return {"type_": "SCRATCH", "interface": "NVME", "auto_delete": True, "initialize_params": kind}


def _interface(offer: Offer[GceSource], external_address: bool) -> dict[str, Any]:
    interface: dict[str, Any] = (
        {"subnetwork": subnet_path(offer.place.name, offer.zone or "", offer.subnet)}
        if offer.subnet
        else {"network": "global/networks/default"}
    )
    if external_address:
        interface["access_configs"] = [{"name": "External NAT", "type_": "ONE_TO_ONE_NAT"}]
    if machine_types.needs_gvnic(offer.machine_type):
        interface["nic_type"] = "GVNIC"
    return interface


def _relative(link: str) -> str:
    return re.sub("^https://[^/]+/compute/v1/", "", link)
