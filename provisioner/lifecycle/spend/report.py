"""Adds up a month's machines."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.spend.books import read_books
from provisioner.lifecycle.spend.records import read_records
from provisioner.model import Market
from provisioner.model.spend import DAY_S, Charge, Month, day_of

UNREADABLE = "(records that cannot be read)"


class Grouping(Enum):
    REPOSITORY = "repository"
    WORKFLOW = "workflow"
    ENTRY = "entry"
    DAY = "day"


@dataclass
class Total:
    usd: float = 0
    machines: int = 0
    hours: float = 0
    spot_saved_usd: float = 0
    hours_in_jobs: float = 0
    hours_with_known_jobs: float = 0

    @property
    def share_in_jobs(self) -> float | None:
        known = self.hours_with_known_jobs
        return min(1, self.hours_in_jobs / known) if known else None

    def add(self, charge: Charge, hours: float) -> None:
        price = charge.price or 0
        self.usd += price * hours
        self.machines += 1
        self.hours += hours
        if charge.market == Market.SPOT.value and charge.price and charge.on_demand_price:
            self.spot_saved_usd += max(0, charge.on_demand_price - price) * hours
        if charge.in_jobs_s is not None:
            self.hours_with_known_jobs += hours
            self.hours_in_jobs += (
                hours * charge.in_jobs_s / max(1, charge.ended_at - charge.began_at)
            )


@dataclass(frozen=True, kw_only=True)
class Spending:
    month: Month
    by: Grouping
    rows: dict[str, Total]
    total: Total
    budget: float | None
    projected_usd: float | None  # This is None for a month that is not the present one.
    reserved_usd: float  # The machines that are running may add so much more.
    running: int
    inexact: int  # So many machines may have ended sooner than they are counted.
    unpriced: int
    problems: list[str]


def spending(context: Context, month: Month, by: Grouping) -> Spending:
    # The books come first, so that a machine which is settled meanwhile is in one or the other.
    books = read_books(context)
    records, problems = read_records(context, month)
    now, (begins_at, ends_at) = context.clock.now(), month.span
    ended = {record.name for record in records}
    open_ones = [c for c in books.reserved.values() if c.name not in ended and month in c.months()]
    so_far = [replace(charge, ended_at=min(charge.ended_at, now)) for charge in open_ones]
    rows: dict[str, Total] = defaultdict(Total)
    total = Total()
    for charge in records:
        total.add(charge, charge.hours_within(begins_at, ends_at))
    # The books have the sum of all records, and so of those that cannot be read.
    if (lost_usd := books.settled.get(str(month), 0) - total.usd) > 0.005:
        rows[UNREADABLE].usd = lost_usd
        total.usd += lost_usd
    for charge in so_far:
        total.add(charge, charge.hours_within(begins_at, ends_at))
    for charge in (*records, *so_far):
        for name, hours in _parts(charge, by, begins_at, ends_at):
            rows[name].add(charge, hours)
    # The month's first hours say little of the rest.
    elapsed = max(now - begins_at, DAY_S) / (ends_at - begins_at)
    return Spending(
        month=month,
        by=by,
        rows=dict(
            sorted(rows.items(), key=lambda r: (0 if by is Grouping.DAY else -r[1].usd, r[0]))
        ),
        total=total,
        budget=books.budget,
        projected_usd=total.usd / elapsed if begins_at <= now < ends_at else None,
        reserved_usd=sum(
            (c.highest_price or 0) * c.hours_within(max(now, begins_at), ends_at) for c in open_ones
        ),
        running=len(open_ones),
        inexact=sum(not record.is_exact for record in records),
        unpriced=sum(charge.price is None for charge in (*records, *so_far)),
        problems=problems,
    )


def _parts(
    charge: Charge, by: Grouping, begins_at: float, ends_at: float
) -> Iterator[tuple[str, float]]:
    if by is not Grouping.DAY:
        yield getattr(charge, by.value) or "(none)", charge.hours_within(begins_at, ends_at)
        return
    first = int(max(begins_at, charge.began_at) // DAY_S * DAY_S)
    for day in range(first, int(min(ends_at, charge.ended_at + 1)), DAY_S):
        yield day_of(day), charge.hours_within(day, day + DAY_S)
