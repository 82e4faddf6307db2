"""A lease as a Job and its pod carry it. This is a stored format."""

import json
from contextlib import suppress

from provisioner.backends.kubernetes.source import Json
from provisioner.model.lease import Lease

SELECTOR = "provisioner=lease"
NAME_LABEL = "provisioner/name"
# These are annotations, since a label's value cannot hold a repository's name.
LEASE = "provisioner/lease"
TYPE = "provisioner/type"
FOR_COMMAND = "provisioner/for-command"
POD = "provisioner/pod"  # The Job has this once that pod has been given its work.


def marks(lease: Lease, machine_type: str, *, for_command: bool) -> Json:
    notes = {LEASE: encode(lease), TYPE: machine_type, FOR_COMMAND: str(for_command).lower()}
    return {"labels": {"provisioner": "lease", NAME_LABEL: lease.runner}, "annotations": notes}


def encode(lease: Lease) -> str:
    return json.dumps(lease.fields())


def lease_fields(item: Json) -> dict[str, str]:
    with suppress(ValueError):
        if isinstance(fields := json.loads(annotation(item, LEASE)), dict):
            return {name: str(value) for name, value in fields.items()}
    return {"schema": ""}


def annotation(item: Json, name: str) -> str:
    return str(item["metadata"].get("annotations", {}).get(name, ""))


def name_of(item: Json) -> str:
    """Returns the name of the Job, whether given that or its pod."""
    metadata = item["metadata"]
    return str(metadata.get("labels", {}).get(NAME_LABEL, metadata["name"]))
