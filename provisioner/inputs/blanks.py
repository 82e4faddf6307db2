"""Warns of empty values that are probably unset secrets or variables.

GitHub turns a misspelled secret into nothing, and an empty value means "use the default". The
machine would then start in the default VPC or from the default image, without a word.
"""

from collections.abc import Sequence

from provisioner.inputs.credentials import UNSET_SECRET_HINT
from provisioner.runtime.text.fields import Fields, Warn, as_list, trim
from provisioner.runtime.text.parse import is_collection

# People keep these in secrets or variables, because they belong to one account.
_ACCOUNT_KEYS = (
    "aws-ami",
    "aws-region",
    "aws-subnet",
    "aws-security-group",
    "aws-instance-profile",
    "gcp-project",
    "gcp-image",
    "gcp-subnet",
    "gcp-service-account",
    "slurm-host",
    "slurm-account",
    "ssh-host",
)
# machulav's action demands all three, as inputs or in each zone.
_INPUT_IDS = ("ec2-image-id", "subnet-id", "security-group-id")
_ZONE_IDS = {"imageid": "imageId", "subnetid": "subnetId", "securitygroupid": "securityGroupId"}


def warn_of_entry(entry: Fields, items: Sequence[Fields], warn: Warn) -> None:
    for key in _ACCOUNT_KEYS:
        if key in entry.cleared:
            _warn(entry, key, "is empty, so its default is used", warn)
        # A fallback item drops an inherited key by leaving it empty, so that alone is no sign.
        if any(key in item for item in items):
            for item in (item for item in items if key in item.cleared):
                _warn(item, key, "is empty, though another item has a value for it", warn)
        for fields in (entry, *items):
            _warn_of_gap(fields, key, key, warn)


def warn_of_machulavs(inputs: Fields, zones: Sequence[Fields], warn: Warn) -> None:
    # A runner passes every input that was left out as empty, so only a single gap is a sign.
    empty = [key for key in _INPUT_IDS if key not in inputs]
    if not zones and len(empty) == 1 and empty[0] in inputs.cleared:
        _warn(inputs, empty[0], "is empty, so its default is used", warn)
    for key in _INPUT_IDS:
        _warn_of_gap(inputs, key, key, warn)
    for zone in zones:
        for key, name in (_ZONE_IDS | {"region": "region"}).items():
            has_neighbours = key in _ZONE_IDS or any(key in other for other in zones)
            if key in zone.cleared and has_neighbours:
                _warn(zone, name, "is empty, so the input or the default is used", warn)
            _warn_of_gap(zone, key, name, warn)


def _warn_of_gap(fields: Fields, key: str, name: str, warn: Warn) -> None:
    value = fields.values.get(key)
    if isinstance(value, str) and is_collection(trim(value)):
        value = fields.tree(key)
    texts = [item or "" for item in as_list(value) if not isinstance(item, list | dict)]
    if any(not trim(part) for text in texts for part in text.split(",")):
        _warn(fields, name, "has an empty item, which is left out", warn)


def _warn(fields: Fields, key: str, problem: str, warn: Warn) -> None:
    warn(f"{fields.where} '{key}' {problem}. {UNSET_SECRET_HINT}.")
