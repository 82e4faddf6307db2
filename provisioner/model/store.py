"""Where the store is, and the links and sessions by which a machine reaches it."""

import math
from dataclasses import dataclass, field

# Each machine has a folder in this one, for its boot script and its mailbox.
MACHINES_FOLDER = "machines"
CACHE_FOLDER = "cache"
SPEND_FOLDER = (
    "spend"  # This has the records of machines that have ended, in an object for each day.
)
NOTES_FOLDER = "notes"  # The webhook leaves one here for each job that needs the dispatcher.
DISPATCHER = "dispatcher.json"  # The webhook and the dispatcher keep their marker in this.
BOOKS = "books.json"  # This never expires, since it remembers the budget.
# The bucket's rules remove what is in each folder after so many days.
KEPT_DAYS = {MACHINES_FOLDER: 2, CACHE_FOLDER: 30, SPEND_FOLDER: 400, NOTES_FOLDER: 2}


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


@dataclass(frozen=True, kw_only=True)
class Loan:
    """This is a session that reaches one folder of the store, for a machine to use."""

    url: str  # This has the service's address, the bucket and the folder.
    region: str
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    token: str = field(repr=False)


def key_of(machine_name: str, object_name: str) -> str:
    return f"{MACHINES_FOLDER}/{machine_name}/{object_name}"
