"""Which machines a stop or a reap is asked to end, and where to look."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from provisioner.model import Area, Machine
from provisioner.model.lease import Shard


class UnnamedMachines(Enum):
    """What happens to the run's machines that no id or label names."""

    LEAVE = auto()
    END = auto()
    END_UNLESS_NEEDED = auto()  # by another job of the run


@dataclass(frozen=True, kw_only=True)
class Selection:
    area: Area
    ids: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    rest: UnnamedMachines = UnnamedMachines.LEAVE
    any_run: bool = False  # of the repository; only a person can ask for this
    force: bool = False  # spare nothing
    approved: frozenset[str] | None = None  # the machines that a person was shown

    @property
    def is_empty(self) -> bool:
        return not self.ids and not self.labels and self.rest is UnnamedMachines.LEAVE

    def names_any(self, labels: Iterable[str]) -> bool:
        """Of a runner's labels, whose case GitHub ignores. A shard's counts as its entry's."""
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
    labels: frozenset[str] = frozenset()  # a job queued for one is ours, with no other sign of it
