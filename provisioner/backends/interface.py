"""What a back end must provide. No SDK's objects cross this line."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from provisioner.errors import ProvisionerError
from provisioner.model import (
    Check,
    EndingReason,
    Machine,
    Market,
    Offer,
    Payload,
    Place,
    QuotaLimit,
    Rate,
    Refusal,
    Source,
    TerminationFailure,
)
from provisioner.model.gpu import MachineType
from provisioner.model.lease import Lease, Run
from provisioner.model.remote import Allocation, CommandProgress, Handover
from provisioner.model.store import Link, Loan

if TYPE_CHECKING:  # Only type checkers need the default, which Python itself has from 3.13.
    from typing_extensions import TypeVar

    OwnSource = TypeVar("OwnSource", bound=Source, default=Any)
else:
    from typing import TypeVar

    OwnSource = TypeVar("OwnSource", bound=Source)


class Backend(Protocol[OwnSource]):
    """A back end supplies machines. It is only ever given sources of its own kind.

    A new one inherits from Cloud or from Remote, and writes each method that has no body here.
    """

    def offers(self, source: OwnSource) -> Sequence[Offer[OwnSource]]:
        """Returns the offers in the order in which to try them, or raises NoOffers."""

    def find(self, place: Place, run: Run | None = None) -> list[Machine]:
        """Returns the machines that have a lease, and raises if the place cannot be searched.

        That includes those whose lease is unreadable, and those that have recently ended.
        """

    def find_ids(self, place: Place, ids: Collection[str]) -> list[Machine]:
        """Returns the machines with these ids that are in the place, with or without a lease."""

    def terminate(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        """Ends machines of one place. A machine that has already gone is no failure."""

    def diagnostics(self, machine: Machine) -> str:
        """Returns the end of the machine's console."""

    def check(
        self, place: Place, wanted: Mapping[OwnSource, int] | None, sample: Payload
    ) -> list[Check]:
        """Finds out, without spending, whether the place can be searched and supply machines.

        Wanted says how many machines each source needs. None asks whether any GPU could be had.
        """

    def removal_command(self, machine: Machine) -> str:
        """Returns the command with which a person can end the machine without provisioner."""

    def open_shell(self, machine: Machine, command: Sequence[str], *, has_terminal: bool) -> int:
        """Gives this process's terminal to a shell or a command there, and returns its status."""
        raise ProvisionerError("This back end has no shell.")

    def check_shell(self, source: OwnSource, *, from_here: bool) -> list[Check]:
        """Returns doctor's checks of a shell. From here, they include this computer's programs."""
        return []

    def validate(self, source: OwnSource, script: str) -> None:
        """Raises InputError if the source or this boot script cannot be sent. It makes no call."""
        return

    def price(self, item: Offer[OwnSource] | Machine) -> float:
        """Returns the price in US dollars an hour, and raises if that is not known."""
        raise ProvisionerError("This back end gives no prices.")

    def highest_price(self, offer: Offer[OwnSource]) -> float:
        """Returns the most that the offer may cost now, where that depends on the zone."""
        return self.price(offer)

    def price_ceiling(self, offer: Offer[OwnSource]) -> float:
        """Returns the most that an hour can ever cost. Spot never costs more than on-demand."""
        is_spot = offer.market is Market.SPOT
        return self.highest_price(replace(offer, market=Market.ON_DEMAND) if is_spot else offer)

    def highest_price_since(self, machine: Machine, since: float) -> float:
        """Returns the most that the machine has cost since then, or else its price of now."""
        return self.price(machine)

    def prepare_prices(self, offers: Sequence[Offer[OwnSource]]) -> None:
        """Reads ahead, where one call can price many of these offers. It never raises."""
        return

    def hardware(self, offers: Sequence[Offer[OwnSource]]) -> list[MachineType | None]:
        """Returns what the type of each offer has. They are all of one place."""
        return [offer.hardware for offer in offers]

    def quota_limit(self, offer: Offer[OwnSource], count: int) -> QuotaLimit | None:
        """Returns the quota that is tightest for so many such machines, if that can be read."""
        return None

    def refusal_behind(self, machine: Machine, offer: Offer[OwnSource]) -> Refusal | None:
        """Returns the refusal if the machine died because its launch was refused after all."""
        return None

    def ending_reason(self, place: Place, runner: str) -> EndingReason | None:
        """Returns why a runner's machine ended, where that is recorded outside the listing."""
        return None

    def left_behind(self, place: Place, *, try_again: bool) -> list[str]:
        """Returns a warning for each thing of an ended machine that could not be removed."""
        return []

    def all_places(self, near: Place) -> list[Place]:
        """Returns every place that the account can use. The given place is the one to ask."""
        return [near]


class Cloud(Backend[OwnSource], Protocol[OwnSource]):
    """A cloud makes a new machine, which boots straight into its work."""

    launch_rate: Rate | None = None  # This is how fast one place takes launches.
    takes_token: bool = False  # With Payload.token, a repeated launch makes no second machine.

    def launch(self, offer: Offer[OwnSource], payload: Callable[[], Payload]) -> Machine | Refusal:
        """Makes one attempt, and asks for the payload as late as possible.

        After a Transient error, the caller repeats the call with the same payload. But if the call
        may have worked and the cloud takes no token, the caller looks for its machine instead.
        """

    def mailbox_link(self) -> Link:
        """Returns where a shared machine reads its mailbox, if the cloud has its own."""
        raise ProvisionerError("This back end has no mailbox.")

    def change_mailbox(self, machine: Machine, change: Callable[[str], str]) -> None:
        """Changes the text in the cloud's own mailbox, and loses no other writer's change."""
        raise ProvisionerError("This back end has no mailbox.")


class Remote(Backend[OwnSource], Protocol[OwnSource]):
    """A host or a cluster lends a machine, which is given its work once it is ours."""

    def reserve(
        self, offer: Offer[OwnSource], lease: Lease, *, for_command: bool
    ) -> Machine | Refusal:
        """Asks for a machine. After a Transient error, the same lease gets the same machine."""

    def as_sent(self, offer: Offer[OwnSource]) -> Offer[OwnSource]:
        """Returns the offer as reserve last asked for it, which may be for less than was listed."""
        return offer

    def allocation(self, machine: Machine, offer: Offer[OwnSource]) -> Allocation | Refusal:
        """Returns whether the reserved machine is ready, or what it is waiting for."""

    def hand_over(self, machine: Machine, handover: Handover) -> Machine:
        """Replaces the lease and starts the work."""

    def hold(self, machine: Machine) -> None:
        """Stores the new lease of a machine whose command has failed, and whose files are safe."""

    def push(self, machine: Machine, root: Path, names: Sequence[str]) -> None:
        """Copies the named paths under the root into the machine's work folder."""

    def follow(self, machine: Machine, offset: int) -> CommandProgress:
        """Returns the work's output from this offset on, and its status once it is over."""

    def halt(self, machines: Sequence[Machine]) -> list[TerminationFailure]:
        """Ends the work, and keeps its folder."""

    def pull(self, machine: Machine, folder: Path) -> list[str]:
        """Fetches the files that were to be collected. Returns the patterns that matched none."""


class Store(Protocol):
    """The store keeps what does not fit in a lease. No teardown may depend on it."""

    can_lend: bool  # Only a role's sessions can be narrowed.

    def reach(self) -> None:
        """Raises unless the store is there and takes these credentials."""

    def write(self, key: str, data: bytes) -> None: ...

    def read(self, key: str) -> str:
        """Returns the object's text, which is empty if there is none."""

    def keys_in(self, folder: str, most: int = 1000) -> list[str]: ...

    def remove(self, key: str) -> None: ...

    def change(self, key: str, change: Callable[[str], str]) -> None:
        """Changes an object's text, which is empty at first, and loses no other writer's change."""

    def link(self, key: str, lasts_s: float) -> Link:
        """Returns a link that lasts so long if the login allows. It reaches no other folder."""

    def lend(self, folder: str, writable: str, lasts_s: float) -> Loan:
        """Returns a session that can read the folder, and write the one in it that is named."""

    def check(self, default_branch: str | None) -> list[Check]:
        """Returns doctor's checks."""
