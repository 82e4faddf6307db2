"""Prices for the reports, and for putting offers in order.

They are read in the background, and one that is late shows as unknown.
"""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import wait

from provisioner.errors import explain
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import Journal
from provisioner.model import Machine, Offer
from provisioner.runtime.threads import spawn_each


def ask_prices(context: Context, machines: Iterable[Machine]) -> None:
    if not context.journal.keeps_prices:
        return
    histories = [h for h in map(context.journal.of, machines) if h.pricing is None]
    reads = spawn_each(lambda h: context.backend(h.machine.place).price(h.machine), histories)
    for history, read in zip(histories, reads, strict=True):
        history.pricing = read


def await_prices(journal: Journal, timeout_s: float) -> None:
    wait([history.pricing for history in journal.histories if history.pricing], timeout=timeout_s)


def read_prices(
    context: Context, offers: Sequence[Offer], within_s: float
) -> tuple[dict[Offer, float], list[str]]:
    """Returns the prices that could be read in that much real time, and why others could not."""
    deadline = time.monotonic() + within_s
    by_backend: dict[str, list[Offer]] = {}
    for offer in offers:
        by_backend.setdefault(offer.place.backend, []).append(offer)
    ahead = spawn_each(
        lambda own: context.backend(own[0].place).prepare_prices(own), by_backend.values()
    )
    wait(ahead, timeout=within_s / 2)
    # Each back end gets its own threads, so that a slow one leaves the other's prices known.
    reads = {
        offer: read
        for own in by_backend.values()
        for offer, read in zip(
            own, spawn_each(lambda o: context.backend(o.place).price(o), own), strict=True
        )
    }
    wait(reads.values(), timeout=max(0, deadline - time.monotonic()))
    prices, problems = {}, {}
    for offer, read in reads.items():
        if not read.done():
            problems[offer.place] = "Some prices did not come in time."
        elif error := read.exception():
            problems[offer.place] = explain(error)
        else:
            prices[offer] = read.result()
    return prices, list(dict.fromkeys(problems.values()))
