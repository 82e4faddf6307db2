"""Tells a person how to reach a held machine, for how long, and at what cost."""

import shlex
from contextlib import suppress
from dataclasses import replace
from functools import partial

from provisioner.backends import kind_of
from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.leftovers import flags_for
from provisioner.lifecycle.supply.record import MachineRecord
from provisioner.model import Machine, Market
from provisioner.model.spend import dollars
from provisioner.runtime.clock import format_time
from provisioner.runtime.threads import call_within

_PRICE_WITHIN_S = 10


def tell_of_the_hold(context: Context, record: MachineRecord) -> None:
    machine, until = record.machine, record.held_until or record.since
    # The id of a lent machine says where it is.
    is_billed = kind_of(machine.place).is_billed
    where = flags_for([machine.place] * is_billed)
    command = ["provisioner", "shell", machine.id, "--repository", record.lease.repository, *where]
    cost = _most_cost(context, machine, until - record.since) if is_billed else ""
    notice = (
        f"{machine} is held after a failure, until {format_time(until)}{cost}. "
        f"For a shell on it, run:\n{shlex.join(command)}\n"
        "With stop in place of shell, that ends it."
    )
    context.journal.note(machine, "is held after a failure").held_until = until
    context.log.warn(notice)
    context.remark(notice)


def _most_cost(context: Context, machine: Machine, hold_s: float) -> str:
    """A spot price can rise, but never past the price on demand."""
    if machine.market is Market.SPOT:
        machine = replace(machine, market=Market.ON_DEMAND)
    with suppress(ProvisionerError):
        read = partial(context.backend(machine.place).price, machine)
        usd = call_within(_PRICE_WITHIN_S, "The price list", read) * hold_s / 3600
        return f", which costs at most {dollars(usd)}"
    return ", at a price that cannot be read"
