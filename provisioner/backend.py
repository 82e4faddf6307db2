"""What policy needs from a supplier of machines. SDK objects never cross this line."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from provisioner.lease import Lease, Run
from provisioner.model import (
    Check,
    Ending,
    Failure,
    Machine,
    Offer,
    Payload,
    Place,
    Rate,
    Refusal,
    Source,
)
from provisioner.remote_model import Allocation, Handover, Progress


class Backend(Protocol):
    def validate(self, source: Source, script: str) -> None:
        """Raise InputError, making no call, if the source or this boot script cannot be sent."""

    def offers(self, source: Source) -> Sequence[Offer]:
        """In the order in which to try them. With none, raises NoOffers."""

    def price(self, item: Offer | Machine) -> float:
        """In US dollars an hour. Raises if it is not known."""

    def refusal_behind(self, machine: Machine, offer: Offer) -> Refusal | None:
        """For a machine that died because its launch was refused after all."""

    def find(self, place: Place, run: Run | None = None) -> list[Machine]:
        """Machines with a lease, even an unreadable one, or recently ended. A failure raises."""

    def find_ids(self, place: Place, ids: Collection[str]) -> list[Machine]:
        """Those of the ids that are in the place, with or without a lease."""

    def fate_of(self, place: Place, runner: str) -> Ending | None:
        """For a runner whose machine is in no list: how it went, if that is on record."""

    def terminate(self, machines: Sequence[Machine]) -> list[Failure]:
        """End machines of one place. One that is already gone is no failure."""

    def diagnostics(self, machine: Machine) -> str:
        """The end of the machine's console."""

    def check(
        self, place: Place, wanted: Mapping[Source, int] | None, sample: Payload
    ) -> list[Check]:
        """Whether the place can be searched, and could supply so many machines of each source.

        With None, whether it could supply any GPU. Spends nothing.
        """

    def all_places(self, near: Place) -> list[Place]:
        """Every place that the account can use."""

    def removal_command(self, machine: Machine) -> str:
        """What a person runs to end the machine without provisioner."""


class Cloud(Backend, Protocol):
    """It makes a machine, which boots into its work."""

    launch_rate: Rate | None  # in one place

    def launch(self, offer: Offer, payload: Callable[[], Payload]) -> Machine | Refusal:
        """Make one attempt, asking for the payload as late as possible.

        After a Transient error the caller repeats the call with the same payload.
        """


class Remote(Backend, Protocol):
    """It lends a machine, which is given its work once it is ours."""

    def reserve(self, offer: Offer, lease: Lease, *, for_command: bool) -> Machine | Refusal:
        """After a Transient error, the same runner name gets the same machine."""

    def allocation(self, machine: Machine, offer: Offer) -> Allocation | Refusal: ...

    def hand_over(self, machine: Machine, handover: Handover) -> Machine:
        """Replaces the lease and starts the work."""

    def push(self, machine: Machine, root: Path, names: Sequence[str]) -> None: ...

    def follow(self, machine: Machine, offset: int) -> Progress: ...

    def halt(self, machines: Sequence[Machine]) -> list[Failure]:
        """Ends the work, and keeps its folder."""

    def pull(self, machine: Machine, folder: Path) -> list[str]:
        """Fetches what was to be collected. Returns the patterns that matched nothing."""
