"""The state of one wanted runner, across the machines that are tried for it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from provisioner.lifecycle.supply.record import MachineRecord
from provisioner.model import Machine, Offer, Place, Request
from provisioner.runtime.clock import Clock

# Each costs money, and a third in a row points to the image or the network, not to bad luck.
MOST_BAD_MACHINES = 3
# This bounds what one job can cost, whatever became of its machines.
MOST_MACHINES = 6

# Once this many of a runner's machines have been taken back, spot is tried last.
_RECLAIMS_BEFORE_ON_DEMAND = 2

T = TypeVar("T")


@dataclass(frozen=True)
class Queued:
    """A walk has paused, because this machine waits in a queue."""

    machine: Machine
    pause_s: float


@dataclass(eq=False)
class Slot:
    request: Request
    record: MachineRecord | None = None
    seat: MachineRecord | None = None  # This is reserved for it, and has no runner yet.
    waiting_since: float | None = None  # Its 'capacity-wait' runs from this time.
    # These were launched for it, by id. Any that was refused after all or ran a job is taken out.
    machines: dict[str, Machine] = field(default_factory=dict)
    bad: list[tuple[Offer, str]] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # This says what to do about each bad machine.
    reclaimed: list[Offer] = field(default_factory=list)  # The provider took their machines back.
    excluded: Sequence[Offer] = ()  # These are not tried at all.
    bad_nodes: list[tuple[Place, str]] = field(default_factory=list)  # Their GPUs failed the gate.
    taken: int = 0  # This counts its runners that were taken by other runs' jobs.
    is_abandoned: bool = False  # Its job has gone, so a walk that is under way goes no further.
    is_settled: bool = False  # Its runner has a job, and start needs no more of it.

    @property
    def avoids_spot(self) -> bool:
        """A served job that is being re-run may have lost a spot machine the first time."""
        job = self.request.job
        is_a_rerun = job is not None and job.run.attempt > 1
        keeps_losing = len(self.reclaimed) >= _RECLAIMS_BEFORE_ON_DEMAND
        return self.request.avoids_spot or is_a_rerun or keeps_losing


def to_the_end(walk: Generator[Queued, None, T], clock: Clock) -> T:
    """Sleeps through each pause of a walk, for a caller that has nothing else to do."""
    try:
        while True:
            clock.sleep(next(walk).pause_s)
    except StopIteration as end:
        result: T = end.value
        return result
