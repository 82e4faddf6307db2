"""Why a machine had ended before stop came. GitHub only says that the runner lost communication."""

from collections.abc import Sequence

from provisioner.boot.console import Console
from provisioner.consoles import collect_consoles
from provisioner.context import Context
from provisioner.model import Ending, Machine


def explain_endings(context: Context, machines: Sequence[Machine]) -> None:
    """After the terminations, so that none waits for this."""
    journal = context.journal
    collect_consoles(
        context, [m for m in machines if journal.keeps_consoles or _may_have_expired(context, m)]
    )
    for machine in machines:
        console = Console(journal.of(machine).console or "")
        if loss := _loss(context, machine, console):
            journal.note(machine, loss[0])
            context.log.warn(f"{machine} {loss[0]}. {loss[1]}")
        elif machine.ending is Ending.POWERED_OFF:
            journal.note(machine, f"powered itself off ({console.ending or 'before its deadline'})")
        else:
            journal.note(
                machine, f"had already ended ({machine.state_reason or 'no reason given'})"
            )


def _may_have_expired(context: Context, machine: Machine) -> bool:
    ended_at = machine.ended_at or context.clock.now()
    expired = machine.lease is not None and ended_at >= machine.lease.expires.timestamp()
    return expired and machine.ending is Ending.POWERED_OFF


def _loss(context: Context, machine: Machine, console: Console) -> tuple[str, str] | None:
    """What happened, and what to do about it."""
    sign = "If its job says that the runner lost communication, this is why."
    if machine.ending is Ending.PREEMPTED:
        return (
            "was lost to a spot interruption",
            f"{sign} Re-run all jobs, or ask for on-demand machines ('aws-spot').",
        )
    if machine.ending is Ending.FAULT:
        return f"was lost to the provider ({machine.state_reason})", f"{sign} Re-run all jobs."
    if console.hit_deadline or (_may_have_expired(context, machine) and not console.ending):
        # Without the console, a job that ended just in time looks the same.
        how = "was lost to" if console.hit_deadline or machine.ended_at else "may have been lost to"
        return f"{how} its deadline", f"{sign} Raise 'max-lifetime' if the job needs longer."
    return None
