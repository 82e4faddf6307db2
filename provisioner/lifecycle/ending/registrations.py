"""Removing registrations. GitHub purges them in time, so one that is left is no failure."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from provisioner.errors import ProvisionerError
from provisioner.github.client import RunnerBusy
from provisioner.github.records import Runner
from provisioner.github.transport import FEW_TRIES, RetryPolicy
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.supply.claim import Claim
from provisioner.runtime.retry import retrying
from provisioner.runtime.threads import gather

# These take about a minute, in which GitHub notices that a busy runner's machine has gone.
_BUSY_ATTEMPTS = 15


def revoke(context: Context, claim: Claim, retries: RetryPolicy) -> None:
    """Removes whatever GitHub holds under the claim's name."""
    claim.give_up()
    if not claim.registered:
        return
    github, still_coming, runner_id = context.github, claim.calling, claim.runner_id
    if runner_id is None and (runner := github.runner(claim.name, None, retries)):
        runner_id = runner.id
    if runner_id is not None:
        github.remove(runner_id, retries)
    # A call that was under way during the look-up may yet make the runner.
    if runner_id is not None or not still_coming:
        claim.mark_unregistered()


def revoke_unwanted(context: Context, claims: Iterable[Claim], retries: RetryPolicy) -> None:
    """Removes the registrations that have been given up. One that fails stays registered."""

    def try_to_revoke(claim: Claim) -> None:
        with suppress(ProvisionerError):
            revoke(context, claim, retries)

    gather(try_to_revoke, [claim for claim in claims if claim.registered and not claim.wanted])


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
