"""What this process has seen of machines' ends, kept until the books are settled with it."""

from collections.abc import Iterable
from dataclasses import dataclass

from provisioner.model import Machine, Place, State


@dataclass(frozen=True)
class End:
    machine: Machine
    at: float
    is_exact: bool  # Otherwise it may have come sooner.


@dataclass(frozen=True)
class WholeListing:
    asked_at: float
    answered_at: float
    live: frozenset[str]  # These are the names in the leases.


class Sightings:
    def __init__(self) -> None:
        self.ends: dict[str, End] = {}  # The keys are the machines' ids.
        self.listings: dict[Place, WholeListing] = {}

    def note_terminated(self, machine: Machine, now: float) -> None:
        if machine.lease:
            self.ends.setdefault(machine.id, End(machine, machine.ended_at or now, is_exact=True))

    def note_listed(self, machines: Iterable[Machine], now: float) -> None:
        for machine in machines:
            # A VM that has powered off is billed no more, though it is still there.
            if machine.lease and (machine.state is State.ENDED or machine.ended_at):
                end = End(machine, machine.ended_at or now, is_exact=bool(machine.ended_at))
                self.ends.setdefault(machine.id, end)

    def note_whole_place(
        self, place: Place, machines: Iterable[Machine], asked_at: float, now: float
    ) -> None:
        leases = [machine.lease for machine in machines if machine.state is not State.ENDED]
        # A machine whose lease cannot be read may be any one of those that seem to be gone.
        if all(leases):
            names = frozenset(lease.runner for lease in leases if lease)
            self.listings[place] = WholeListing(asked_at, now, names)
