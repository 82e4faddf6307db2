"""Where the store is, and the links by which a machine reads from it."""

import math
from dataclasses import dataclass, field

# Each machine has a folder in this one, for its boot script and its mailbox.
MACHINES_FOLDER = "machines"


@dataclass(frozen=True)
class StoreAddress:
    bucket: str
    prefix: str = ""  # This is empty, or ends with a slash.

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")


@dataclass(frozen=True)
class Link:
    """Whoever has the URL can read one object, with no login."""

    url: str = field(repr=False)
    expires_at: float = math.inf


def key_of(machine_name: str, object_name: str) -> str:
    return f"{MACHINES_FOLDER}/{machine_name}/{object_name}"
