"""What a launch made, and what has become of it."""

from dataclasses import dataclass
from enum import Enum

from provisioner.errors import NoAnswer
from provisioner.model.lease import Lease
from provisioner.model.places import Place

# A lent machine has this as its type, unless it is a job in a cluster's partition.
WHOLE_HOST = "host"
KUBERNETES = "kubernetes"


class Market(Enum):
    SPOT = "spot"
    ON_DEMAND = "on-demand"
    FLEX_START = "flex-start"  # Google sells these for a set time, and does not take them back.
    CAPACITY_BLOCK = "capacity-block"
    INTERRUPTIBLE = "interruptible"  # The owner of the reservation may take the machine back.
    OWN = "own"  # The machine is lent by the user's own host or cluster.


class State(Enum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPED = "stopped"  # It does no more work, but its disk or its folder must still be removed.
    ENDED = "ended"


class EndingReason(Enum):
    """This says why a machine ended."""

    ASKED = "asked"
    POWERED_OFF = "powered off"
    PREEMPTED = "preempted"
    DEADLINE = "deadline"
    OUT_OF_MEMORY = "out of memory"
    FAULT = "fault"


def describe_lent(place: Place, machine_type: str) -> str:
    if place.backend == KUBERNETES:
        return f"{machine_type} pod in {place}"
    is_host = machine_type in (WHOLE_HOST, "")
    return f"host {place}" if is_host else f"partition {machine_type} of {place}"


@dataclass(frozen=True, kw_only=True)
class Machine:
    """A machine is a cloud instance, a cluster's job or a claim on a host, as last seen."""

    id: str
    place: Place
    state: State
    lease: Lease | None
    machine_type: str
    market: Market
    zone: str
    launched_at: float
    state_reason: str = ""
    ending: EndingReason | None = None
    ended_at: float | None = None  # This is known only where the provider records it.
    lease_problem: str = ""  # This says why there is no lease.
    handle: str = ""  # Its back end knows it by this name, where that is not the id.
    holds_results: bool = False  # A command's files must be fetched before it is removed.
    shutting_down: bool = False  # It can do no more work, but it still holds its quota.
    accelerator: tuple[str, int] | None = None  # These GPUs are attached to a type that has none.

    def __str__(self) -> str:
        if self.market is Market.OWN:
            return f"{self.id} ({describe_lent(self.place, self.machine_type)})"
        return f"{self.id} ({self.machine_type} {self.market.value} in {self.zone})"


@dataclass(frozen=True)
class TerminationFailure:
    """This is a machine that could not be ended, with the reason."""

    machine: Machine
    reason: str


class PartlyListed(NoAnswer):
    """A part of a place could not be reached. The machines in the rest can still be ended."""

    def __init__(self, message: str, machines: list[Machine]) -> None:
        super().__init__(message)
        self.machines = machines


def machines_found_before(error: Exception) -> list[Machine]:
    """Returns the machines that a search found before it failed."""
    return error.machines if isinstance(error, PartlyListed) else []
