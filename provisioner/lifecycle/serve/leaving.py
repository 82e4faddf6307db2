"""Ends what one repository's rounds have made and is not in use, as they come to an end."""

from concurrent.futures import wait
from contextlib import suppress
from functools import partial

from provisioner.errors import ProvisionerError
from provisioner.github.transport import QUICK_READ
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.retire import drain
from provisioner.lifecycle.serve.rounds import Rounds
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.lifecycle.supply.rollback import Rollback
from provisioner.runtime.threads import spawn, spawn_each


def tidy(rounds: Rounds, *, has_a_successor: bool) -> None:
    """Their ledger must be closed. Whatever is not removed stays in it."""
    context = rounds.context
    # There is no time to wait for a late job, so a machine that may have one is only drained.
    kept = [r for r in rounds.machines.all if r.is_live and _is_left_running(r, has_a_successor)]
    for record in kept:
        record.spared_for = "it may be working"
    idle = [
        record
        for record in kept
        if record.phase in (Phase.BOOTING, Phase.IDLE) and not (record.has_seats or has_a_successor)
    ]
    tasks = [*spawn_each(partial(_drain, context), idle), spawn(rounds.companions.unmark)]
    if rounds.queue.is_companion and context.interrupt.name:
        tasks.append(spawn(rounds.canceller.force_survivors))
    Rollback(rounds.launching_as, rounds.ledger).run()
    wait(tasks)
    if kept and not has_a_successor:
        names = ", ".join(record.machine.id for record in kept if not record.seat_of)
        context.log.info(f"Left to power off by themselves, after any job: {names}.")


def _is_left_running(record: MachineRecord, has_a_successor: bool) -> bool:
    whole = record.whole
    if record.held_until or (record.may_be_held and record.has_done_its_job):
        return True
    if whole.has_seats and has_a_successor:
        return True
    return any(
        (has_a_successor or each.may_have_been_online) and not each.has_done_its_job
        for each in (whole.seats if whole.has_seats else [whole])
    )


def _drain(context: Context, record: MachineRecord) -> None:
    with suppress(ProvisionerError):
        drain(context, record, QUICK_READ)
