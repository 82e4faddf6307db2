"""The one way in which the lifecycle ends machines, and learns why one has ended."""

from collections.abc import Sequence
from contextlib import suppress

from provisioner.errors import ProvisionerError, explain
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.consoles import collect_consoles
from provisioner.lifecycle.fleet.results import fetch_results
from provisioner.model import EndingReason, Machine, TerminationFailure

# GitHub can remove a runner that has just been given a job. The job's record shows that in time.
ASSIGNMENT_LAG_S = 90


def terminate(context: Context, machines: Sequence[Machine]) -> dict[str, TerminationFailure]:
    """Ends machines of one place, and returns the failures by id. It never raises."""
    if not machines:
        return {}
    folder, kept = context.journal.folder, set()
    try:
        if folder and (holding := [machine for machine in machines if machine.holds_results]):
            kept = fetch_results(context, holding, folder)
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
            context.log.info(f"Terminated {machine}.")
    return failed


def why_ended(context: Context, machine: Machine) -> EndingReason | None:
    """Returns why the machine ended. Compute Engine says so only in its history of operations."""
    if machine.ending is None and machine.lease:
        with suppress(ProvisionerError):
            return context.backend(machine.place).ending_reason(machine.place, machine.lease.runner)
    return machine.ending
