"""Explains why a machine ended before stop came. GitHub says only that it lost the runner."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from provisioner.boot.console import Console
from provisioner.errors import ProvisionerError
from provisioner.github.records import Runner
from provisioner.lifecycle.consoles import collect_consoles
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.termination import why_ended
from provisioner.model import EndingReason, Machine, Market, Place, State
from provisioner.model.lease import lease_name
from provisioner.runtime.threads import gather

_SIGN = "If its job says that the runner lost communication, this is why."
_LOSSES: dict[EndingReason | None, tuple[str, str]] = {
    EndingReason.PREEMPTED: (
        "a spot interruption or preemption",
        "Re-run all jobs, or do without spot.",
    ),
    EndingReason.DEADLINE: ("its deadline", "Raise 'max-lifetime' if the job needs longer."),
    EndingReason.OUT_OF_MEMORY: ("a lack of memory", "Raise 'min-memory'."),
    EndingReason.FAULT: ("a fault", "Re-run all jobs."),
}


def explain_endings(context: Context, machines: Sequence[Machine]) -> None:
    """Warns of each lost machine. This runs after the terminations, so that none waits for it."""
    journal, gone = context.journal, [m for m in machines if m.state is State.ENDED]
    collect_consoles(
        context, [m for m in gone if journal.keeps_consoles or _may_have_expired(context, m)]
    )
    endings = gather(lambda machine: why_ended(context, machine), machines)
    for machine, recorded in zip(machines, endings, strict=True):
        console = Console(journal.of(machine).console or "")
        ending = EndingReason.DEADLINE if console.hit_deadline else recorded
        ending = EndingReason.PREEMPTED if console.had_spot_notice else ending
        # Without the console or a time, a job that ended just before the deadline looks the same.
        unsure = _may_have_expired(context, machine) and not (console.ending or ending in _LOSSES)
        if ending in _LOSSES or unsure:
            what, remedy = _LOSSES[ending if ending in _LOSSES else EndingReason.DEADLINE]
            verb = "may have been" if unsure and not machine.ended_at else "was"
            is_lent = machine.market is Market.OWN and ending is not EndingReason.DEADLINE
            detail = f" ({machine.state_reason})" if ending is EndingReason.FAULT or is_lent else ""
            journal.was_preempted |= ending is EndingReason.PREEMPTED
            journal.note(machine, f"{verb} lost to {what}{detail}")
            context.log.warn(f"{machine} {verb} lost to {what}{detail}. {_SIGN} {remedy}")
        elif ending is EndingReason.POWERED_OFF:
            verb = "had finished" if machine.market is Market.OWN else "powered itself off"
            journal.note(machine, f"{verb} ({console.ending or 'before its deadline'})")
        else:
            journal.note(
                machine, f"had already ended ({machine.state_reason or 'no reason given'})"
            )


def had_notice(context: Context, machine: Machine) -> bool:
    """Returns whether the machine's console shows that it had failed its job for a spot notice."""
    is_spot = machine.market is Market.SPOT
    return is_spot and Console(context.journal.of(machine).console or "").had_spot_notice


def explain_vanished(
    context: Context, runners: Sequence[Runner], places: Collection[Place]
) -> list[Runner]:
    """Returns the runners whose machines are on record as deleted."""

    def is_lost(runner: Runner) -> bool:
        for place in sorted(places):
            with suppress(ProvisionerError):
                ending = context.backend(place).ending_reason(place, lease_name(runner.name))
                if ending in _LOSSES:
                    what, remedy = _LOSSES[ending]
                    message = f"The machine of {runner.name} in {place} was lost to {what}."
                    context.journal.was_preempted |= ending is EndingReason.PREEMPTED
                    context.journal.remarks.append(message)
                    context.log.warn(f"{message} {_SIGN} {remedy}")
                if ending:
                    return True
        return False

    return [runner for runner, lost in zip(runners, gather(is_lost, runners), strict=True) if lost]


def _may_have_expired(context: Context, machine: Machine) -> bool:
    ended_at = machine.ended_at or context.clock.now()
    expired = machine.lease is not None and ended_at >= machine.lease.expires.timestamp()
    # A Google VM that powers itself off shows no sign of that until it has stopped.
    is_stopping = machine.state is State.STOPPED and machine.shutting_down
    return expired and (machine.ending is EndingReason.POWERED_OFF or is_stopping)
