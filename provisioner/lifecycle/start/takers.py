"""Finds out whose job has taken a runner, before start waits for it in vain or ends its machine."""

from collections.abc import Sequence

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.transport import ONE_TRY
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.start import sightings
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.slot import Attempt, Slot
from provisioner.model.lease import MANUAL

# A long queue of jobs that ask for any self-hosted runner would take every machine that we bought.
_MOST_TAKEN = 3
_ADVICE = (
    "Put the run id in the label, and set 'common-labels' to false, so that no other job fits it."
)


class Takers:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._ledger = ledger

    def settle(
        self, waiting: Sequence[tuple[Slot, Attempt]], read_at: float
    ) -> list[tuple[Slot, Attempt, str]]:
        """Deals with the runners that have a job. Returns the faults of those that have none."""
        faults = {slot: sightings.fault_of(attempt, read_at) for slot, attempt in waiting}
        suspects = [(s, a) for s, a in waiting if faults[s] or a.busy_since is not None]
        self._excuse_those_that_served([attempt for _, attempt in suspects])
        suspects = [(slot, attempt) for slot, attempt in suspects if not attempt.served]
        may_be_working = [
            a for s, a in suspects if faults[s] and not sightings.has_surely_failed(a)
        ]
        in_use = self._used_by_other_runs() if may_be_working else {}
        failed = []
        for slot, attempt in suspects:
            is_working = attempt.claim.name in in_use or sightings.stays_busy(attempt, read_at)
            if is_working and not sightings.has_surely_failed(attempt):
                self._leave_to_its_job(slot, attempt)
            elif fault := faults[slot]:
                failed.append((slot, attempt, fault))
        return failed

    def _excuse_those_that_served(self, attempts: Sequence[Attempt]) -> None:
        """Marks the runners that a job of this run names. One can finish before start returns."""
        context = self._context
        candidates = [
            a
            for a in attempts
            if a.was_online or a.missing_since is not None or not sightings.has_surely_failed(a)
        ]
        if not candidates:
            return
        try:
            jobs = context.github.runs.jobs(context.settings.run, ONE_TRY)
        except Denied as error:
            context.log.warn(f"A runner that is not free is replaced without a check. {error}")
            return
        named = {job.runner_name for job in jobs}
        for attempt in candidates:
            if attempt.claim.name in named:
                attempt.served = True
                context.log.info(f"{attempt.claim.name} has already taken a job of this run.")

    def _used_by_other_runs(self) -> dict[str, str]:
        try:
            return self._context.github.runs.runners_in_use(
                [self._context.settings.run.id], ONE_TRY
            )
        except Denied:
            return {}

    def _leave_to_its_job(self, slot: Slot, attempt: Attempt) -> None:
        context, name = self._context, slot.request.name
        if not slot.request.one_job or context.settings.run.id == MANUAL:
            attempt.served = True  # It is up, and start needs no more of it than that.
            return
        reason = "its runner has taken a job of another run, and it powers off when that is done"
        self._ledger.spare(attempt.machine, reason)
        context.journal.note(attempt.machine, f"was spared: {reason}")
        slot.attempt, slot.taken = None, slot.taken + 1
        if slot.taken >= _MOST_TAKEN:
            raise ProvisionerError(
                f"Jobs of other runs took {slot.taken} runners in a row for {name!r}.", _ADVICE
            )
        context.log.warn(
            f"{name}: Spared {attempt.machine}: {reason}. Launching another. {_ADVICE}"
        )
