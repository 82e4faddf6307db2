"""Which machines a stop or a reap is asked to end, and where to look."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from provisioner.model import Area, Machine
from provisioner.model.lease import Shard


class UnnamedMachines(Enum):
    """This says what happens to the run's machines that no id or label names."""

    LEAVE = auto()
    END = auto()
    END_UNLESS_NEEDED = auto()  # Another job of the run may need them.


@dataclass(frozen=True, kw_only=True)
class Selection:
    area: Area
    ids: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    rest: UnnamedMachines = UnnamedMachines.LEAVE
    # This reaches every run of the repository. No workflow step can ask for it.
    any_run: bool = False
    force: bool = False  # Nothing is spared, not even a busy runner.
    # These are the ids of the machines that a person was shown.
    approved: frozenset[str] | None = None

    @property
    def is_empty(self) -> bool:
        return not self.ids and not self.labels and self.rest is UnnamedMachines.LEAVE

    def names_any(self, labels: Iterable[str]) -> bool:
        """Returns whether any of a runner's labels is selected. A shard's counts as its entry's."""
        return any(
            own.lower() == label.lower() or ((shard := Shard.read(label)) and shard.is_of(own))
            for label in labels
            for own in self.labels
        )

    def names(self, machine: Machine) -> bool:
        lease = machine.lease
        return machine.id in self.ids or bool(lease and any(map(lease.answers_to, self.labels)))

    def covers(self, machine: Machine) -> bool:
        unseen = self.approved is not None and machine.id not in self.approved
        return not unseen and (self.names(machine) or self.rest is not UnnamedMachines.LEAVE)


@dataclass(frozen=True, kw_only=True)
class ReapOptions:
    area: Area
    all_repositories: bool = False
    dry_run: bool = False
    rescue: bool = False
    # A job that is queued for one of these is ours, even with no other sign of it.
    labels: frozenset[str] = frozenset()
