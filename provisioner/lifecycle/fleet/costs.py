"""Prices for the reports.

They are read in the background, and one that is late shows as unknown.
"""

from collections.abc import Iterable
from concurrent.futures import wait

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import Journal
from provisioner.model import Machine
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
