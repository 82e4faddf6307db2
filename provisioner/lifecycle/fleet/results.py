"""Bringing back what a command made, before its folder is removed."""

from collections.abc import Sequence
from pathlib import Path

from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.model import Machine
from provisioner.runtime.threads import gather


def fetch_results(context: Context, machines: Sequence[Machine], folder: Path) -> set[str]:
    """Fetches the results of one place's machines. Returns the ids whose folders must be kept.

    The work is ended first, so that no GPU waits for a copy.
    """
    backend = context.remote(machines[0].place)
    running = {failure.machine.id for failure in backend.halt(machines)}
    collect = context.settings.front_end.name_of("collect")

    def pull(machine: Machine) -> bool:
        try:
            for pattern in backend.pull(machine, folder):
                context.log.warn(
                    f"This run left nothing on {machine.place} that matches {pattern!r}"
                    f" of {collect}."
                )
        except ProvisionerError as error:
            context.journal.note(machine, "was ended, and its folder kept")
            context.log.warn(
                f"{machine} has ended, but its files could not be fetched, so its folder is left "
                f"to stop or reap. {error}"
            )
            return False
        return True

    halted = [machine for machine in machines if machine.id not in running]
    return {m.id for m, done in zip(halted, gather(pull, halted), strict=True) if not done}
