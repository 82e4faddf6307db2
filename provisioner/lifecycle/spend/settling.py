"""Turns the reservation of each machine that has ended into its record."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from provisioner.errors import ProvisionerError
from provisioner.github.transport import QUICK_READ
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.sightings import End
from provisioner.lifecycle.spend.books import change_books, read_books, warn_if_nearly_spent
from provisioner.lifecycle.spend.records import write_records
from provisioner.model import Machine, Market, Place
from provisioner.model.lease import MANUAL, lease_name, run_of
from provisioner.model.spend import Books, Charge
from provisioner.runtime.threads import gather

# Neither a throttled launch nor a lagging listing hides a machine for this long.
SURELY_LISTED_AFTER_S = 1800
_SHORTEST_BILL_S = 60  # Both clouds bill a minute at least.
_MOST_RUNS_READ = 20

_Stay = tuple[str, float | None, float | None]  # This is a job's runner, its start and its end.


def settle(context: Context) -> bool:
    """Returns whether any reservation was settled."""
    seen = context.journal.sightings
    ends, books = dict(seen.ends), read_books(context)
    by_name: dict[str, list[End]] = defaultdict(list)
    for end in ends.values():
        by_name[end.machine.lease.runner if end.machine.lease else ""].append(end)
    seen_ending, unseen = [], []
    for charge in books.reserved.values():
        if own := next((e for e in by_name[charge.name] if _is_for(charge, e.machine)), None):
            seen_ending.append((charge, own))
        elif (gone_at := _surely_gone_at(context, charge)) is not None:
            unseen.append(replace(charge, ended_at=gone_at, price=charge.highest_price))
    if final := [*_final_charges(context, seen_ending), *unseen]:
        books = change_books(context, partial(_close, write_records(context, final)))
    for key in ends:
        seen.ends.pop(key, None)
    warn_if_nearly_spent(context, books)
    return bool(final)


def _close(records: Sequence[Charge], books: Books) -> None:
    for record in (record for record in records if books.reserved.pop(record.name, None)):
        for month in record.months():
            usd = (record.price or 0) * record.hours_within(*month.span)
            books.settled[str(month)] = books.settled.get(str(month), 0) + usd


def _is_for(charge: Charge, machine: Machine) -> bool:
    """A refused launch can leave a dead VM behind, and its name is used for the next offer."""
    return (
        (charge.place, charge.machine_type) == (machine.place.name, machine.machine_type)
        and charge.zone in ("", machine.zone)
        and (charge.market == Market.SPOT.value) == (machine.market is Market.SPOT)
    )


def _surely_gone_at(context: Context, charge: Charge) -> float | None:
    listing = context.journal.sightings.listings.get(Place(charge.backend, charge.place))
    if listing and charge.name in listing.live:
        return None
    # Another repository's login may see another account in a region of the same name.
    is_ours = context.settings.acts_for(charge.repository)
    if listing and is_ours and listing.asked_at > charge.reserved_at + SURELY_LISTED_AFTER_S:
        return min(charge.ended_at, listing.answered_at)
    return charge.ended_at if context.clock.now() > charge.ended_at else None


def _final_charges(context: Context, ended: Sequence[tuple[Charge, End]]) -> list[Charge]:
    # Machines that are alike share one look at the prices, which goes back to the oldest's launch.
    alike: dict[object, tuple[Charge, Machine]] = {}
    for charge, end in sorted(ended, key=lambda each: each[0].reserved_at):
        alike.setdefault(_kind_of(end.machine), (charge, end.machine))
    prices = dict(
        zip(alike, gather(lambda one: _price(context, *one), alike.values()), strict=True)
    )
    stays = _jobs_on(context, [end.machine for _, end in ended])
    final = []
    for charge, end in ended:
        machine, price = end.machine, prices[_kind_of(end.machine)]
        began_at = max(charge.reserved_at, min(machine.launched_at, end.at))
        # An end that was only found is no later than the time at which it was sure.
        ended_at = max(
            began_at + _SHORTEST_BILL_S, end.at if end.is_exact else min(end.at, charge.ended_at)
        )
        final.append(
            replace(
                charge,
                zone=machine.zone,
                began_at=began_at,
                ended_at=ended_at,
                price=charge.highest_price if price is None else max(price, charge.price or 0),
                is_exact=end.is_exact,
                in_jobs_s=_seconds_in_jobs(machine, stays.get(machine.id), ended_at),
            )
        )
    return final


def _kind_of(machine: Machine) -> object:
    return machine.place, machine.zone, machine.machine_type, machine.market, machine.accelerator


def _price(context: Context, charge: Charge, machine: Machine) -> float | None:
    """Returns None where the reservation's own price stands."""
    if machine.market is Market.SPOT or charge.highest_price is None:
        with suppress(ProvisionerError):
            return context.backend(machine.place).highest_price_since(machine, charge.reserved_at)
    return None


def _jobs_on(context: Context, machines: Sequence[Machine]) -> dict[str, list[_Stay]]:
    """Returns, by a machine's id, jobs among which are its own. An unknown machine is left out."""
    journal, found = context.journal, {}
    known: list[_Stay] = [
        (job.runner or "", job.waited_until, job.ended_at) for job in list(journal.jobs.values())
    ]
    launched_here = {h.machine.id for h in journal.histories if h.request and not h.taken_over_at}
    by_run: dict[tuple[str, str], list[Machine]] = defaultdict(list)
    for machine in machines:
        lease = machine.lease
        if machine.id in launched_here:
            found[machine.id] = known
        elif lease and context.settings.acts_for(lease.repository):
            run = run_of(lease.runner)
            by_run[lease.repository, run.id if run else MANUAL].append(machine)

    def read(repository: str, run_id: str) -> None:
        with suppress(ProvisionerError):
            jobs = context.github.of(repository).runs.latest_jobs(run_id, QUICK_READ)
            stays: list[_Stay] = [(j.runner_name or "", j.started_at, j.completed_at) for j in jobs]
            found.update({machine.id: stays for machine in by_run[repository, run_id]})

    gather(lambda run: read(*run), [run for run in by_run if run[1] != MANUAL][:_MOST_RUNS_READ])
    return found


def _seconds_in_jobs(machine: Machine, stays: list[_Stay] | None, ended_at: float) -> float | None:
    """A job on a shared machine counts for its seat's part."""
    if stays is None or machine.lease is None:
        return None
    seconds = sum(
        max(0, min(until or ended_at, ended_at) - since)
        for runner, since, until in stays
        if since and lease_name(runner) == machine.lease.runner
    )
    return seconds / (machine.lease.share.seats if machine.lease.share else 1)
