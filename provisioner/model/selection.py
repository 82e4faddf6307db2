"""Which machines a stop or a reap is asked to end, and where to look."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from provisioner.model import Area, Machine
from provisioner.model.lease import Shard, in_lower_case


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
    ids_of_any_run: bool = False  # The ids reach that far, even where the labels do not.
    force: bool = False  # Nothing is spared, not even a busy runner.
    ends_holds: bool = False  # A person is asking, and not a workflow.
    # These are the ids of the machines that a person was shown.
    approved: frozenset[str] | None = None
    # Each pair is what one of the labels was in an earlier attempt of the run, and that attempt.
    earlier_labels: frozenset[tuple[str, int]] = frozenset()

    @property
    def is_empty(self) -> bool:
        return not self.ids and not self.labels and self.rest is UnnamedMachines.LEAVE

    @property
    def all_labels(self) -> frozenset[str]:
        return self.labels.union(label for label, _ in self.earlier_labels)

    def names_any(self, labels: Iterable[str]) -> bool:
        """Returns whether any of a runner's labels is selected. A shard's counts as its entry's."""
        return any(
            own.lower() == label.lower() or ((shard := Shard.read(label)) and shard.is_of(own))
            for label in labels
            for own in self.all_labels
        )

    def names(self, machine: Machine) -> bool:
        lease = machine.lease
        return machine.id in self.ids or bool(lease and any(map(lease.answers_to, self.labels)))

    def names_only_a_part(self, machine: Machine) -> bool:
        """Returns whether the machine is shared, and is named only by the label of a shard."""
        lease = machine.lease
        if not (lease and lease.share and self.names(machine)):
            return False
        return machine.id not in self.ids and lease.label.lower() not in in_lower_case(self.labels)

    def named_earlier(self, machine: Machine) -> bool:
        """Returns whether the machine has one of the labels as it was in its own attempt."""
        lease = machine.lease
        return lease is not None and any(
            attempt == lease.run.attempt and lease.answers_to(label)
            for label, attempt in self.earlier_labels
        )

    def covers(self, machine: Machine) -> bool:
        if self.approved is not None and machine.id not in self.approved:
            return False
        takes_the_rest = self.rest is not UnnamedMachines.LEAVE
        return takes_the_rest or self.names(machine) or self.named_earlier(machine)


@dataclass(frozen=True, kw_only=True)
class ReapOptions:
    area: Area
    all_repositories: bool = False
    dry_run: bool = False
    rescue: bool = False
    # A job that is queued for one of these is ours, even with no other sign of it.
    labels: frozenset[str] = frozenset()
