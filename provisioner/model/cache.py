"""What a machine is told of its cache."""

from dataclasses import dataclass

from provisioner.model.store import Loan

# A run that one of these caused has only code that is on its branch already.
WRITING_EVENTS = ("push", "schedule")
MOST_CACHE_GB = 50  # This is the limit for each folder.


@dataclass(frozen=True, kw_only=True)
class CachedFolder:
    """Each folder has sets of its own, which are named from the loan's address on."""

    path: str  # This begins with ~/ or with /.
    read_from: str  # This is empty if nothing has been saved.
    write_to: str  # This is empty unless the machine may write.


@dataclass(frozen=True, kw_only=True)
class Writer:
    """A machine that can write takes only the jobs of this run and branch."""

    run_id: str
    ref: str


@dataclass(frozen=True, kw_only=True)
class CacheGrant:
    loan: Loan
    folders: tuple[CachedFolder, ...]
    writer: Writer | None
    restore_by: float  # A restore that is not over by this time is given up.
