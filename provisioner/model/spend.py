"""What machines cost, and the books that hold a month to its budget. These are stored formats."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from datetime import datetime, timezone
from typing import Any

from provisioner.errors import ProvisionerError

# A change of any field needs a new number, since an older writer would drop what it does not know.
SCHEMA = 1
DAY_S = 86400
_NUMBER = (int, float)
_LAST_TIME = 4_000_000_000


class Unreadable(ProvisionerError):
    """A stored text is damaged, or of a newer schema. The cause completes "It ..."."""


@dataclass(frozen=True, order=True)
class Month:
    """This is a calendar month in UTC."""

    year: int
    number: int

    @classmethod
    def of(cls, moment: float) -> "Month":
        day = datetime.fromtimestamp(moment, timezone.utc)
        return cls(day.year, day.month)

    @property
    def begins_at(self) -> float:
        return datetime(self.year, self.number, 1, tzinfo=timezone.utc).timestamp()

    @property
    def following(self) -> "Month":
        return Month(self.year + self.number // 12, self.number % 12 + 1)

    @property
    def span(self) -> tuple[float, float]:
        return self.begins_at, self.following.begins_at

    def __str__(self) -> str:
        return f"{self.year}-{self.number:02}"


def day_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, timezone.utc).date().isoformat()


@dataclass(frozen=True, kw_only=True, slots=True)
class Charge:
    """This is one machine's cost: at first the most that it can be, and then what it was.

    Prices are US dollars an hour, and None where they are not known. Times are Unix times.
    """

    name: str  # This is the name in its lease.
    repository: str
    workflow: str
    entry: str
    backend: str
    place: str
    zone: str
    machine_type: str
    market: str
    reserved_at: float
    began_at: float
    ended_at: float  # Until it is settled, this is when the machine is sure to be gone.
    price: float | None
    highest_price: float | None
    on_demand_price: float | None
    is_exact: bool = False  # Otherwise the machine may have ended sooner.
    in_jobs_s: float | None = None

    def months(self) -> Iterator[Month]:
        month = Month.of(self.reserved_at)
        while month.begins_at <= self.ended_at:
            yield month
            month = month.following

    def hours_within(self, begins_at: float, ends_at: float) -> float:
        return max(0, min(self.ended_at, ends_at) - max(self.began_at, begins_at)) / 3600

    def most_in(self, month: Month) -> float:
        return (self.highest_price or 0) * self.hours_within(*month.span)

    def as_stored(self) -> dict[str, Any]:
        return {"schema": SCHEMA} | {key: getattr(self, name) for key, (name, _) in _KEYS.items()}

    @classmethod
    def read(cls, stored: Any) -> "Charge":
        _check_schema(stored)
        values = {}
        for key, (name, kinds) in _KEYS.items():
            values[name] = value = stored.get(key, Unreadable)
            if type(value) not in kinds or (type(value) in _NUMBER and not _is_amount(value)):
                raise Unreadable("is damaged")
        return cls(**values)


_KINDS: dict[object, tuple[type, ...]] = {
    str: (str,),
    bool: (bool,),
    float: _NUMBER,
    float | None: (*_NUMBER, type(None)),
}
_KEYS = {each.name.replace("_", "-"): (each.name, _KINDS[each.type]) for each in fields(Charge)}


@dataclass
class Books:
    """One object holds these for all months, so that one write reserves in each that is touched."""

    budget: float | None = None
    settled: dict[str, float] = field(default_factory=dict)  # The keys are months.
    reserved: dict[str, Charge] = field(default_factory=dict)  # The keys are the charges' names.

    def spent(self, month: Month, now: float) -> float:
        """Returns what has gone so far, as far as is known."""
        begins_at, ends_at = month.span
        running = (
            (charge.price or 0) * charge.hours_within(begins_at, min(ends_at, now))
            for charge in self.reserved.values()
        )
        return self.settled.get(str(month), 0) + sum(running)

    def as_text(self) -> str:
        reserved = [charge.as_stored() for charge in self.reserved.values()]
        return json.dumps(
            {"schema": SCHEMA, "budget": self.budget, "settled": self.settled, "reserved": reserved}
        )

    @classmethod
    def read(cls, text: str) -> "Books":
        if not text:
            return cls()
        _check_schema(stored := parse(text))
        try:
            budget, settled = stored["budget"], stored["settled"]
            if not all(map(_is_amount, [0 if budget is None else budget, *settled.values()])):
                raise Unreadable("is damaged")
            return cls(budget, settled, {c.name: c for c in map(Charge.read, stored["reserved"])})
        except (KeyError, TypeError, AttributeError):
            raise Unreadable("is damaged") from None


def parse(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise Unreadable("is damaged") from None


def dollars(amount: float) -> str:
    return f"${amount:,.2f}"


def _is_amount(value: Any) -> bool:
    return type(value) in _NUMBER and 0 <= value < _LAST_TIME


def _check_schema(stored: Any) -> None:
    schema = stored.get("schema") if isinstance(stored, dict) else None
    if schema != SCHEMA:
        is_newer = isinstance(schema, int) and schema > SCHEMA
        raise Unreadable(
            f"has schema {schema}, which needs a newer provisioner" if is_newer else "is damaged"
        )
