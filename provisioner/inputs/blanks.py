"""Refuses the empty values that would change what is bought.

GitHub turns a secret or a variable that is not set into nothing. If that meant "use the default", a
job for a cluster would buy a cloud machine, or start in the default VPC, or have no limit.
"""

from collections.abc import Sequence

from provisioner.backends import KINDS
from provisioner.errors import InputError
from provisioner.inputs.keys import DECLARED
from provisioner.runtime.text.credentials import UNSET_SECRET_HINT
from provisioner.runtime.text.fields import NONE, Fields, Warn, as_list, trim
from provisioner.runtime.text.parse import is_collection

NEVER_EMPTY = [name for name, key in DECLARED.items() if key.never_empty]
# Without one of these, an entry for a cluster or a host would be for EC2, or for no machine at all.
HOST_KEYS = [kind.place_key.name for kind in KINDS.values() if kind.needs_its_place]
# machulav's action demands all three, as inputs or in each zone.
_INPUT_IDS = ("ec2-image-id", "subnet-id", "security-group-id")
ZONE_KEYS = {
    "imageid": "imageId",
    "subnetid": "subnetId",
    "securitygroupid": "securityGroupId",
    "region": "region",
}


def check_entry(fields: Fields, warn: Warn, keys: Sequence[str] = NEVER_EMPTY) -> None:
    """Checks an entry or a fallback item."""
    for key in keys:
        _check(fields, key, key, warn)


def check_machulavs(inputs: Fields, zones: Sequence[Fields], warn: Warn) -> None:
    # A runner passes every input that was left out as empty, so only a single gap is a sign.
    empty = [key for key in _INPUT_IDS if key not in inputs]
    if not zones and len(empty) == 1 and empty[0] in inputs.empty:
        _warn(inputs, empty[0], "is empty, so its default is used", warn)
    for key in _INPUT_IDS:
        if not all(_items(inputs, key)):
            _warn(inputs, key, "has an empty item, which is left out", warn)
    for zone in zones:
        for key, name in ZONE_KEYS.items():
            # A wrapper may leave the region of every zone empty, which machulav's action allows.
            if key != "region" or any(key in other for other in zones):
                _check(zone, key, name, warn)


def _check(fields: Fields, key: str, name: str, warn: Warn) -> None:
    items = _items(fields, key)
    if key in fields.empty or (key in fields and not any(items)):
        raise InputError(
            f"{fields.where} '{name}' is empty. {UNSET_SECRET_HINT}.",
            f"Give it a value. To do without one on purpose, write '{name}: {NONE}'.",
        )
    if not all(items):
        _warn(fields, name, "has an empty item, which is left out", warn)


def _items(fields: Fields, key: str) -> list[bool]:
    """Returns, for each item of the key's list, whether it holds anything."""
    value = fields.values.get(key)
    if isinstance(value, str) and is_collection(trim(value)):
        value = fields.tree(key)
    texts = (str(item or "") for item in as_list(value))
    return [bool(trim(part)) for text in texts for part in text.split(",")]


def _warn(fields: Fields, key: str, problem: str, warn: Warn) -> None:
    warn(f"{fields.where} '{key}' {problem}. {UNSET_SECRET_HINT}.")
