"""The things that start can try, and the ways in which a provider can refuse them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Generic

from provisioner.model.gpu import Gpu, MachineType
from provisioner.model.lease import Lease
from provisioner.model.machines import Machine, Market, describe_lent
from provisioner.model.places import Place
from provisioner.model.requests import Source

if TYPE_CHECKING:  # Only type checkers need the default, which Python itself has from 3.13.
    from typing_extensions import TypeVar

    SourceType = TypeVar("SourceType", bound=Source, default=Source, covariant=True)
else:
    from typing import TypeVar

    SourceType = TypeVar("SourceType", bound=Source, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Offer(Generic[SourceType]):
    """An offer is one thing to try: a type of machine in one market and one zone."""

    source: SourceType
    machine_type: str
    market: Market
    architecture: str  # This is in GitHub's spelling, x64 or arm64.
    zone: str | None = None
    subnet: str | None = None
    reservation: str | None = None
    placement_group: str | None = None  # The reservation is in this group.
    not_on: tuple[str, ...] = ()  # The GPUs of these nodes of a cluster have failed the gate.
    # This is what the type has, where that was read to choose or to check it.
    hardware: MachineType | None = field(default=None, compare=False)
    # A limit on the machine's cost can shorten its life to this.
    shortened_to_s: int | None = field(default=None, compare=False)

    def __hash__(self) -> int:
        # Every runner looks every offer up, and hashing the whole source would take most of that.
        return hash((self.machine_type, self.zone, self.subnet, self.source.place.name))

    @property
    def boot_s(self) -> int:
        return self.source.limits.boot_s_of(self.machine_type)

    @property
    def gpu_model(self) -> str:
        return self.hardware.model if self.hardware else ""

    @property
    def gpu_of_a_job(self) -> Gpu | None:
        """Returns the GPUs that one job asks for, as this type has them."""
        gpu = self.source.gpu
        return gpu.choice_in(self.hardware) if gpu and self.hardware else None

    @property
    def room_for_jobs(self) -> int:
        """Returns how many jobs would fit side by side, each with all that it asks for."""
        gpu, kind, size = self.gpu_of_a_job, self.hardware, self.source.size
        if not (gpu and kind):
            return 1
        parts = [
            (kind.gpus, gpu.count),
            (kind.vcpus, size.vcpus),
            (kind.memory_mib, size.memory_gb * 1024),
        ]
        return max(1, min(has // needs for has, needs in parts if has and needs))

    @property
    def lifetime_s(self) -> int:
        return self.shortened_to_s or self.source.limits.lifetime_s

    @property
    def highest_hourly_price(self) -> float | None:
        """Returns the most that an hour may cost within both of the user's limits."""
        limits = [self.source.max_hourly_price]
        if self.source.max_cost is not None:
            limits.append(self.source.max_cost * 3600 / self.lifetime_s)
        return min((limit for limit in limits if limit is not None), default=None)

    @property
    def place(self) -> Place:
        return self.source.place

    @property
    def where(self) -> str:
        return self.reservation or self.zone or self.subnet or self.place.name

    @property
    def zone_or_subnet(self) -> str | None:
        """Where a subnet's zone could not be read, the subnet stands for it."""
        return self.zone or self.subnet

    @property
    def region_of_zone(self) -> str:
        """Returns the region of a zone that is named in Google's way, such as us-central1-a."""
        return (self.zone or "").rpartition("-")[0]

    def __str__(self) -> str:
        if self.market is Market.OWN:
            return describe_lent(self.place, self.machine_type)
        named = ", ".join(filter(None, (self.subnet, self.reservation)))
        where = f"{self.zone or self.place}{f' ({named})' if named else ''}"
        return f"{self.machine_type} {self.market.value} in {where}"


class Alike:
    """This rule covers the offers in the same place that share the named attributes with one.

    Unlike any other rule, it can be looked up, so that a walk need not try each refusal on each
    offer.
    """

    def __init__(self, offer: Offer, *attributes: str) -> None:
        self.attributes = ("place", *attributes)
        self.value = attrgetter(*self.attributes)(offer)

    @classmethod
    def only(cls, offer: Offer) -> Alike:
        return cls(offer, *(each.name for each in fields(offer) if each.compare))

    def __call__(self, other: Offer) -> bool:
        return bool(attrgetter(*self.attributes)(other) == self.value)


@dataclass(frozen=True, kw_only=True)
class Quota:
    """A quota is a limit that refused a launch, and that other machines may be using up."""

    used_by: Callable[[Machine], int]  # This gives 0 for a machine that does not draw on it.
    need: int = 1  # The refused machine would have used this much of it.
    limit: int | None = None  # This is None if the limit is not known.
    is_held_when_stopped: bool = False  # A stopped machine uses it until it is deleted.


@dataclass(frozen=True)
class QuotaLimit:
    """This compares what some machines need of a quota with its limit, whatever is in use."""

    name: str
    limit: int
    need: int

    @property
    def is_enough(self) -> bool:
        return self.need <= self.limit


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """A refusal is a provider's no to one offer, with what that means for the others."""

    reason: str
    remedy: str
    permanent: bool  # Waiting would not change the answer.
    rules_out: Callable[[Offer], bool]
    brief: str = ""  # The table of refusals shows this in place of the reason.
    vcpus: int = 0  # If a vCPU quota refused the machine, this is how many it has.
    quota: Quota | None = None
    of_credentials: bool = False  # The fault is in our own credentials, and not in the entry.
    instead: Offer | None = None  # This is tried at once, and asks for what the place allows.


@dataclass(frozen=True, kw_only=True)
class Payload:
    """This is what a cloud machine is launched with."""

    lease: Lease
    script: str = field(repr=False)
    token: str  # The provider uses this so that a repeated launch makes no second machine.


@dataclass(frozen=True)
class Rate:
    """A provider takes this many launches at once, and then this many each second."""

    burst: int
    per_second: float
