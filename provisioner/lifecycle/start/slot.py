"""The state of one wanted runner, across the machines that are tried for it."""

from dataclasses import dataclass, field

from provisioner.boot.console import Console
from provisioner.lifecycle.start.claim import Claim
from provisioner.model import Machine, Offer, Request

# Each costs money, and the third in a row is the image's or the network's fault, not bad luck.
MOST_BAD_MACHINES = 3


@dataclass(kw_only=True)
class Attempt:
    """A launched machine, on its way to being a runner."""

    claim: Claim
    offer: Offer
    machine: Machine
    launched_at: float
    console: Console | None = None
    was_online: bool = False
    missing_since: float | None = None  # from GitHub
    ready: bool = False
    served: bool = False  # it took a job of this run and left before start returned


@dataclass(eq=False)
class Slot:
    request: Request
    attempt: Attempt | None = None
    bad: list[tuple[Offer, str]] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # What to do about each bad machine.
    reclaimed: list[Offer] = field(default_factory=list)  # The provider took their machines back.
