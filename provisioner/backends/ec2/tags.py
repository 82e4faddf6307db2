"""Turns the lease and the user's own tags into EC2 tags."""

import re
from collections.abc import Mapping

from provisioner.errors import InputError
from provisioner.model import Source
from provisioner.model.lease import Lease

PREFIX = "provisioner:"
# EC2 allows 50 tags. The lease takes six of them, and Label and Name take two.
_MOST_OWN_TAGS = 42


def tags_for(source: Source, lease: Lease) -> dict[str, str]:
    marks = {PREFIX + name: value for name, value in lease.fields().items()}
    return {"Name": lease.runner, **dict(source.tags), **marks, "Label": lease.label}


def lease_fields(tags: Mapping[str, str]) -> dict[str, str]:
    return {
        key.removeprefix(PREFIX): value for key, value in tags.items() if key.startswith(PREFIX)
    }


def validate_tags(source: Source) -> None:
    own = source.name_of("tags")
    if (count := sum(key != "Name" for key, _ in source.tags)) > _MOST_OWN_TAGS:
        raise InputError(
            f"'{own}' has {count} tags.", f"Give at most {_MOST_OWN_TAGS} besides Name."
        )
    for key, value in source.tags:
        if key == "Label" or key.lower().startswith((PREFIX, "aws:")):
            raise InputError(f"'{own}' sets {key!r}, a name that is reserved.", "Rename the tag.")
        if (
            len(key) > 127
            or len(value) > 256
            or re.search(r"[\x00-\x1f\ud800-\udfff]", key + value)
        ):
            raise InputError(
                f"'{own}' sets {key[:40]!r}, which EC2 would refuse.",
                "Keep names to 127 printable characters and values to 256.",
            )
