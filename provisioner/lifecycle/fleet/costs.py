"""Prices for showing. They are read in the background, and one that does not come is unknown."""

from collections.abc import Iterable
from concurrent.futures import wait

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import Journal
from provisioner.model import Machine
from provisioner.runtime.threads import spawn_each


def ask_prices(context: Context, machines: Iterable[Machine]) -> None:
    if not context.journal.keeps_prices:
        return
    accounts = [a for machine in machines if (a := context.journal.of(machine)).pricing is None]
    reads = spawn_each(lambda a: context.backend(a.machine.place).price(a.machine), accounts)
    for account, read in zip(accounts, reads, strict=True):
        account.pricing = read


def await_prices(journal: Journal, timeout_s: float) -> None:
    wait([account.pricing for account in journal.accounts if account.pricing], timeout=timeout_s)
