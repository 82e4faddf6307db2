"""Turns the lease and the user's own tags into EC2 tags."""

import re
from collections.abc import Mapping

from provisioner.errors import InputError
from provisioner.model import Source
from provisioner.model.lease import FIELDS, HOLD_FIELD, SHARED_FIELDS, Lease

PREFIX = "provisioner:"
_MOST_TAGS, _LONGEST_VALUE = 50, 256
# The lease needs six tags, and Label and Name take two.
_MOST_OWN_TAGS = _MOST_TAGS - len(FIELDS) - 2


def tags_for(source: Source, lease: Lease) -> dict[str, str]:
    """Returns the instance's tags. The lease's optional fields get whatever room is left."""
    tags = {"Name": lease.runner, **dict(source.tags), "Label": lease.label}
    for name, value in lease.fields().items():
        is_needed = name in (*FIELDS, *SHARED_FIELDS, HOLD_FIELD)
        if is_needed or (len(tags) < _MOST_TAGS and len(value) <= _LONGEST_VALUE):
            tags[PREFIX + name] = value
    return tags


def lease_fields(tags: Mapping[str, str]) -> dict[str, str]:
    return {
        key.removeprefix(PREFIX): value for key, value in tags.items() if key.startswith(PREFIX)
    }


def validate_tags(source: Source) -> None:
    own = source.name_of("tags")
    most = _MOST_OWN_TAGS - len(SHARED_FIELDS) * source.is_shared - bool(source.limits.hold_s)
    if (count := sum(key != "Name" for key, _ in source.tags)) > most:
        raise InputError(f"'{own}' has {count} tags.", f"Give at most {most} besides Name.")
    for key, value in source.tags:
        if key == "Label" or key.lower().startswith((PREFIX, "aws:")):
            raise InputError(f"'{own}' sets {key!r}, a name that is reserved.", "Rename the tag.")
        if (
            len(key) > 127
            or len(value) > _LONGEST_VALUE
            or re.search(r"[\x00-\x1f\ud800-\udfff]", key + value)
        ):
            raise InputError(
                f"'{own}' sets {key[:40]!r}, which EC2 would refuse.",
                "Keep names to 127 printable characters and values to 256.",
            )
