"""The things that start can try, and the ways in which a provider can refuse them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic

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

    @property
    def boot_s(self) -> int:
        return self.source.limits.boot_s_of(self.machine_type)

    @property
    def place(self) -> Place:
        return self.source.place

    @property
    def where(self) -> str:
        return self.reservation or self.zone or self.subnet or self.place.name

    def __str__(self) -> str:
        if self.market is Market.OWN:
            return describe_lent(self.place, self.machine_type)
        named = ", ".join(filter(None, (self.subnet, self.reservation)))
        where = f"{self.zone or self.place}{f' ({named})' if named else ''}"
        return f"{self.machine_type} {self.market.value} in {where}"


@dataclass(frozen=True, kw_only=True)
class Quota:
    """A quota is a limit that refused a launch, and that other machines may be using up."""

    used_by: Callable[[Machine], int]  # This gives 0 for a machine that does not draw on it.
    need: int = 1  # The refused machine would have used this much of it.
    limit: int | None = None  # This is None if the limit is not known.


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
