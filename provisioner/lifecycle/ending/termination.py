"""The one way in which the lifecycle ends machines, and learns why one has ended."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from provisioner.errors import ProvisionerError, explain
from provisioner.lifecycle.consoles import collect_consoles
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.model import EndingReason, Machine, Place, State, TerminationFailure
from provisioner.runtime.threads import gather


def end(context: Context, records: Iterable[MachineRecord]) -> None:
    """Ends the machines, all places at once. The record of one that is left says why."""
    by_place: dict[Place, list[MachineRecord]] = {}
    for record in records:
        machine = record.machine
        if record.seat_of:  # Whoever looks after the machine ends it once it has no seats.
            record.free_seat(context.clock.now())
        elif machine.state is State.ENDED:
            history = context.journal.note(machine, f"had ended ({machine.state_reason})")
            history.ended_at = machine.ended_at or context.clock.now()
            record.become(Phase.ENDED, context.clock.now())
        else:
            by_place.setdefault(machine.place, []).append(record)

    def end_in_place(own: list[MachineRecord]) -> None:
        failed = terminate(context, [record.machine for record in own])
        for record in own:
            if failure := failed.get(record.machine.id):
                record.failure = failure.reason
            else:
                record.become(Phase.ENDED, context.clock.now())

    gather(end_in_place, by_place.values())


def terminate(context: Context, machines: Sequence[Machine]) -> dict[str, TerminationFailure]:
    """Ends machines of one place, and returns the failures by id. It never raises."""
    if not machines:
        return {}
    folder, kept = context.journal.folder, set()
    try:
        if folder and (holding := [machine for machine in machines if machine.holds_results]):
            kept = _fetch_results(context, holding, folder)
        if folder:  # A console is lost with its machine, so it is read first.
            collect_consoles(context, machines)
        machines = [machine for machine in machines if machine.id not in kept]
        failures = context.backend(machines[0].place).terminate(machines) if machines else []
    except Exception as error:  # Not even a bug here may keep other places from being cleaned.
        failures = [TerminationFailure(machine, explain(error)) for machine in machines]
    failed = {failure.machine.id: failure for failure in failures}
    for machine in machines:
        if machine.id in failed:
            context.journal.note(machine, f"could not be terminated ({failed[machine.id].reason})")
        else:
            context.journal.note(machine, "was terminated").ended_at = context.clock.now()
            if context.keeps_books_for(machine.place):
                context.journal.sightings.note_terminated(machine, context.clock.now())
            context.log.info(f"Terminated {machine}.")
    return failed


def why_ended(context: Context, machine: Machine) -> EndingReason | None:
    """Returns why the machine ended. Compute Engine says so only in its history of operations."""
    if machine.ending is None and machine.lease:
        with suppress(ProvisionerError):
            return context.backend(machine.place).ending_reason(machine.place, machine.lease.runner)
    return machine.ending


def _fetch_results(context: Context, machines: Sequence[Machine], folder: Path) -> set[str]:
    """Fetches the results of one place's machines. Returns the ids whose folders must be kept.

    The work is ended first, so that no GPU waits for a copy.
    """
    backend = context.remote(machines[0].place)
    running = {failure.machine.id for failure in backend.halt(machines)}
    halted = [machine for machine in machines if machine.id not in running]
    pulled = gather(lambda machine: pull_results(context, machine, folder), halted)
    kept = [machine for machine, is_done in zip(halted, pulled, strict=True) if not is_done]
    for machine in kept:
        context.journal.note(machine, "was ended, and its folder kept")
        context.log.warn(f"{machine} has ended, and its folder is left to stop or reap.")
    return {machine.id for machine in kept}


def pull_results(context: Context, machine: Machine, folder: Path) -> bool:
    collect = context.settings.front_end.name_of("collect")
    try:
        for pattern in context.remote(machine.place).pull(machine, folder):
            context.log.warn(
                f"This run left nothing on {machine.place} that matches {pattern!r} of {collect}."
            )
    except ProvisionerError as error:
        context.log.warn(f"The files of {machine} could not be fetched. {error}")
        return False
    return True
