"""The lease on a VM. This is a stored format.

Labels allow too few characters for it, so the whole lease is JSON in the VM's metadata. The labels
only mark the VM and its disk for listing and for people, and nothing is matched by them.
"""

import json
import re
from collections.abc import Mapping

from provisioner.errors import InputError
from provisioner.model import Source
from provisioner.model.lease import Lease

METADATA_KEY = "provisioner-lease"
MARK = ("provisioner", "lease")
# We need five labels, and add the workflow's name if there is room.
_MOST_LABELS = 64
_MOST_OWN_LABELS = _MOST_LABELS - 5


def labels_for(source: Source, lease: Lease) -> dict[str, str]:
    fields = lease.fields()
    shown = {
        f"provisioner-{n}": _label(fields[n]) for n in ("schema", "repository", "run", "label")
    }
    labels = {**own_labels(source), **shown, MARK[0]: MARK[1]}
    if lease.workflow and len(labels) < _MOST_LABELS:
        labels["provisioner-workflow"] = _label(lease.workflow)
    return labels


def own_labels(source: Source) -> dict[str, str]:
    """Returns the entry's tags as labels.

    They are adapted, since they must serve in both clouds.
    """
    labels: dict[str, str] = {}
    for name, value in source.tags:
        key = _label(name if re.match("[A-Za-z]", name) else f"tag-{name}")
        if key in labels or re.match(f"{MARK[0]}($|-)", key):
            raise InputError(
                f"'tags' sets {name!r}, which on Compute Engine is the label {key!r}, a name "
                "that is reserved or taken.",
                "Rename the tag.",
            )
        labels[key] = _label(value)
    if len(labels) > _MOST_OWN_LABELS:
        raise InputError(f"'tags' has {len(labels)} tags.", f"Give at most {_MOST_OWN_LABELS}.")
    return labels


def lease_fields(labels: Mapping[str, str], metadata: Mapping[str, str]) -> dict[str, str]:
    """Returns the lease's fields, or nothing for a VM that has no lease."""
    if METADATA_KEY not in metadata and labels.get(MARK[0]) != MARK[1]:
        return {}
    try:
        return {name: str(value) for name, value in json.loads(metadata[METADATA_KEY]).items()}
    except (KeyError, ValueError, AttributeError):
        return {"schema": labels.get("provisioner-schema", "")}


def _label(text: str) -> str:
    return re.sub("[^a-z0-9_-]", "-", text.lower())[:63]
