"""Cancels a run whose jobs can get no machine, and says why. They would queue for a day."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.transport import FEW_TRIES, QUICK_READ
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.companions import Companions
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot, WatchedRun
from provisioner.lifecycle.serve.wants import Want
from provisioner.model import CommitStatus
from provisioner.model.lease import looks_served

# A job with always() survives a cancel even while it only queues, and must then be forced.
_FORCE_AFTER_S = 30
_FRESH_S = 15
_LONGEST_DESCRIPTION = 140


class Canceller:
    def __init__(
        self, context: Context, queue: QueueSnapshot, companions: Companions, inventory: Inventory
    ) -> None:
        self._context = context
        self._queue = queue
        self._companions = companions
        self._inventory = inventory
        # For each run that was cancelled, this has the time and the jobs that could not be served.
        self._cancelled: dict[str, tuple[float, set[int]]] = {}
        self.reasons: list[str] = []
        self.problems: list[str] = []
        self.urgent_runs: set[str] = set()  # A cancel waits for a new list of these runs' jobs.
        self.abandoned: set[int] = set()  # These jobs can be neither served nor cancelled.

    def review(self, wants: Sequence[Want]) -> None:
        hopeless: dict[WatchedRun, list[Want]] = defaultdict(list)
        for want in wants:
            if want.verdict and want.job.id not in self.abandoned and not self._may_be_served(want):
                hopeless[want.run].append(want)
        self.urgent_runs = set()
        for run, lost in hopeless.items():
            excused = {want.job.id for want in lost} | self._companions.among(run) | self.abandoned
            if all(job.finished or job.id in excused for job in run.jobs):
                self._cancel_when_sure(run, lost)

    def force_survivors(self) -> None:
        """A companion is ended by its own cancel, so it must look for survivors as it leaves."""
        runs = self._context.github.runs
        for run_id, (_, job_ids) in self._cancelled.items():
            self._context.clock.sleep(2)
            with suppress(ProvisionerError):
                left = [job for job in runs.latest_jobs(run_id, QUICK_READ) if not job.finished]
                own = self._companions.among(self._queue.runs[run_id])
                survivors = {job.id for job in left} - own
                if survivors and survivors <= job_ids:
                    runs.force_cancel(run_id, QUICK_READ)

    def _may_be_served(self, want: Want) -> bool:
        """Returns whether a runner fits the job. A served one refuses a fork, and takes one job."""
        for runner in self._queue.runners.values():
            is_useless = looks_served(runner.name) and (want.is_refused_fork or runner.busy)
            if runner.online and not is_useless and runner.has_labels(want.labels):
                return True
        return False

    def _cancel_when_sure(self, run: WatchedRun, lost: list[Want]) -> None:
        now, since = self._context.clock.now(), max(want.verdict_at for want in lost)
        places = {source.place for want in lost for source in want.entry.sources}
        if run.read_at < max(since, now - _FRESH_S):
            self.urgent_runs.add(run.id)
            return
        # A listing would show if the real fault is in our own credentials.
        if self._queue.runners_read_at < since or not self._inventory.has_tried_since(
            since, places
        ):
            return
        cancelled_at, job_ids = self._cancelled.get(run.id, (0, set()))
        is_repeat = {want.job.id for want in lost} <= job_ids
        if is_repeat and now < cancelled_at + _FORCE_AFTER_S:
            return
        runs = self._context.github.runs
        self._report(run, [want for want in lost if want.job.id not in job_ids])
        self._cancelled[run.id] = (now, job_ids | {want.job.id for want in lost})
        try:
            if is_repeat:
                self._context.log.info(f"A job of run {run.id} survived; cancelling by force.")
            (runs.force_cancel if is_repeat else runs.cancel)(run.id, FEW_TRIES)
        except Denied as error:
            self.problems.append(f"Run {run.id} could not be cancelled, and will queue. {error}")
            self.abandoned.update(want.job.id for want in lost)
        except ProvisionerError as error:
            self._context.log.warn(f"Run {run.id} could not be cancelled yet. {error}")

    def _report(self, run: WatchedRun, lost: list[Want]) -> None:
        """Says why before the cancel, which ends a companion."""
        if not lost:
            return
        context = self._context
        names = ", ".join(repr(want.job.name) for want in lost)
        verdicts = list(dict.fromkeys(want.verdict for want in lost))
        headline = f"Run {run.id} is cancelled: there is no machine for {names}."
        reason = "\n".join([headline, *verdicts])
        self.reasons.append(f"{headline} The warning above says why.")
        context.journal.remarks.append(reason)
        context.log.warn(reason)
        description = context.log.redact(verdicts[0].partition("\n")[0])[:_LONGEST_DESCRIPTION]
        status = CommitStatus(
            sha=run.state.sha, context="provisioner", state="error", description=description
        )
        try:
            context.github.runs.post_status(status, FEW_TRIES)
        except ProvisionerError as error:
            context.log.info(f"The reason could not be posted on the commit. {error}")
