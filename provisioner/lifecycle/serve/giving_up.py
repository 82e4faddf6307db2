"""Cancels a run whose jobs can get no machine, and says why. They would queue for a day."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from weakref import WeakKeyDictionary

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.transport import FEW_TRIES, QUICK_READ
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.matching import Matcher
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.statuses import Statuses
from provisioner.lifecycle.serve.wants import Want
from provisioner.lifecycle.serve.watched_run import WatchedRun

# A job with always() survives a cancel even while it only queues, and must then be forced.
_FORCE_AFTER_S = 30
_FRESH_S = 15
# A job behind 'needs' is listed some seconds after the last one has ended.
_QUIET_S = 60


class Canceller:
    def __init__(
        self, context: Context, queue: QueueSnapshot, inventory: Inventory, statuses: Statuses
    ) -> None:
        self._context = context
        self._queue = queue
        self._statuses = statuses
        self._inventory = inventory
        # For each run that was cancelled, this has the time and the jobs that could not be served.
        self._cancelled: dict[str, tuple[float, set[int]]] = {}
        self._unconfirmed: set[str] = set()  # The plain cancel of these runs got no answer.
        self._told: WeakKeyDictionary[WatchedRun, set[str]] = WeakKeyDictionary()
        self.reasons: list[str] = []
        self.problems: list[str] = []
        self.urgent_runs: set[str] = set()  # A cancel waits for a new list of these runs' jobs.
        self.abandoned: set[int] = set()  # These jobs can be neither served nor cancelled.

    def review(self, wants: Sequence[Want], matcher: Matcher) -> None:
        may_be_served = cache(matcher.may_be_served)
        hopeless: dict[WatchedRun, list[Want]] = defaultdict(list)
        for want in wants:
            is_lost = want.verdict and not want.is_launching and want.job.id not in self.abandoned
            if is_lost and not may_be_served(want.labels, is_refused_fork=want.is_refused_fork):
                hopeless[want.run].append(want)
        self.urgent_runs = set()
        for run, lost in hopeless.items():
            excused = {want.job.id for want in lost} | run.companions | self.abandoned
            if all(job.finished or job.id in excused for job in run.jobs):
                self._cancel_when_sure(run, lost)
            else:
                self._tell_why_it_waits(run, lost)

    def force_survivors(self) -> None:
        """A companion is ended by its own cancel, so it must look for survivors as it leaves."""
        runs = self._context.github.runs
        for run_id, (_, job_ids) in self._cancelled.items():
            self._context.clock.sleep(2)
            with suppress(ProvisionerError):
                left = [job for job in runs.latest_jobs(run_id, QUICK_READ) if not job.finished]
                own = self._queue.runs[run_id].companions
                survivors = {job.id for job in left} - own
                if survivors and survivors <= job_ids:
                    runs.force_cancel(run_id, QUICK_READ)

    def _tell_why_it_waits(self, run: WatchedRun, lost: list[Want]) -> None:
        told = self._told.setdefault(run, set())
        for want in (want for want in lost if want.entry.label not in told):
            told.add(want.entry.label)
            self._context.log.info(
                f"There is no machine for {want}. The run is not cancelled while it has other "
                f"jobs. {want.verdict}"
            )

    def _cancel_when_sure(self, run: WatchedRun, lost: list[Want]) -> None:
        now, since = self._context.clock.now(), max(want.verdict_at for want in lost)
        places = {source.place for want in lost for source in want.entry.sources}
        cancelled_at, job_ids = self._cancelled.get(run.id, (0, set()))
        is_repeat = {want.job.id for want in lost} <= job_ids
        by_force = is_repeat and run.id not in self._unconfirmed
        due_at = max(
            cancelled_at + _FORCE_AFTER_S if is_repeat else 0,
            0 if by_force else run.changed_at + _QUIET_S,
        )
        if now < due_at:
            return
        if run.read_at < max(since, due_at, now - _FRESH_S):
            self.urgent_runs.add(run.id)
            return
        # A listing would show if the real fault is in our own credentials.
        if self._queue.runners_read_at < since or not self._inventory.has_tried_since(
            since, places
        ):
            return
        runs = self._context.github.runs
        self._report(run, [want for want in lost if want.job.id not in job_ids])
        self._cancelled[run.id] = (now, job_ids | {want.job.id for want in lost})
        self._unconfirmed.discard(run.id)
        try:
            if by_force:
                self._context.log.info(f"A job of run {run.id} survived; cancelling by force.")
            (runs.force_cancel if by_force else runs.cancel)(run.id, FEW_TRIES)
        except Denied as error:
            self.problems.append(f"Run {run.id} could not be cancelled, and will queue. {error}")
            self.abandoned.update(want.job.id for want in lost)
        except ProvisionerError as error:
            if not by_force:
                self._unconfirmed.add(run.id)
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
        context.remark(reason)
        context.log.warn(reason)
        self._statuses.complain(run, verdicts[0])
