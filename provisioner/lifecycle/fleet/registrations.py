"""Removing registrations. GitHub purges them by itself in time, so a failure here only warns."""

from collections.abc import Sequence

from provisioner.errors import ProvisionerError
from provisioner.github.client import RunnerBusy
from provisioner.github.records import Runner
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.model.lease import Run, run_of
from provisioner.runtime.retry import retrying
from provisioner.runtime.threads import gather

# These take about a minute, in which GitHub notices that a busy runner's machine has gone.
_BUSY_ATTEMPTS = 15


def our_registrations(context: Context, run: Run | None) -> list[Runner] | None:
    """Returns our registrations of the run, or of any run. Returns None if GitHub does not say."""
    try:
        runners = context.github.all_runners(FEW_TRIES)
    except ProvisionerError as error:
        context.log.warn(f"Registrations were not removed; GitHub purges offline ones. {error}")
        return None
    return [r for r in runners if (run.owns(r.name) if run else run_of(r.name))]


def remove_registrations(
    context: Context, runners: Sequence[Runner], *, busy_attempts: int = _BUSY_ATTEMPTS
) -> list[str]:
    """Removes the registrations, and returns the names of those that were removed."""

    def remove(runner: Runner) -> bool:
        if runner.busy and busy_attempts > 1:
            context.log.info(
                f"Waiting for GitHub to release {runner.name}, which it counts as busy."
            )
        retry = retrying(context.clock, attempts=busy_attempts, on=RunnerBusy, longest_pause_s=5)
        try:
            retry(context.github.remove, runner.id, FEW_TRIES)
        except ProvisionerError as error:
            context.log.warn(
                f"The registration {runner.name} was not removed; GitHub purges offline ones. "
                f"{error}"
            )
            return False
        context.log.info(f"Removed the registration {runner.name}.")
        return True

    context.log.waiting("Removing registrations")
    removed = gather(remove, runners)
    return [runner.name for runner, done in zip(runners, removed, strict=True) if done]
