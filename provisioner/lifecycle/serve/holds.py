"""Jobs that GitHub lists as queued, though it would give them to no runner yet."""

import math
from collections import Counter
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from provisioner.errors import ProvisionerError, Transient
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.wants import Want, Wants
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.lifecycle.supply.slot import MOST_MACHINES

# A job that needs an approval can read as queued for 20 seconds first.
_WAITING_SHOWS_WITHIN_S = 25
_RETRY_S = 2


@dataclass(frozen=True)
class _Hold:
    """The held jobs of a run seem to wait while so many of its rivals are running."""

    held: set[int]
    rivals: set[int]
    width: int


class MaxParallel:
    """Only a runner that idles beside its job shows that a matrix's max-parallel holds that job."""

    def __init__(self, context: Context, wants: Wants) -> None:
        self._context = context
        self._wants = wants
        self._holds: WeakKeyDictionary[WatchedRun, _Hold] = WeakKeyDictionary()

    def to_be_served(self) -> list[Want]:
        """Returns the wants that may have a machine now, without those that seem to be held."""
        holds, wants = dict(self._holds), []
        taken: Counter[WatchedRun] = Counter()
        for run, hold in holds.items():
            taken[run] = sum(j.status == "in_progress" and j.id in hold.rivals for j in run.jobs)
        for want in (want for want in self._wants.all if not want.is_final):
            if want.run in holds and want.job.id in holds[want.run].held:
                # A job's last machine is kept for when nothing can be holding it.
                is_last = len(want.slot.machines) >= MOST_MACHINES - 1
                if taken[want.run] >= (1 if is_last else holds[want.run].width):
                    continue
                taken[want.run] += 1
            wants.append(want)
        return wants

    def explains(self, want: Want) -> bool:
        """Notes that a runner idles though the job is queued. Returns whether it may be held."""
        run = want.run
        unfinished = [job for job in run.other_jobs if not job.finished]
        # A matrix can span entries, and hosted runners too.
        for rivals in (list(filter(self._wants.is_ours, unfinished)), unfinished):
            if width := sum(job.status == "in_progress" for job in rivals):
                alike = {
                    w.job.id for w in self._wants.all if w.run is run and w.entry is want.entry
                }
                held = alike | (self._holds[run].held if run in self._holds else set())
                self._holds[run] = _Hold(held, {job.id for job in rivals}, width)
                self._context.log.info(
                    f"Run {run.id} seems to run only {width} of its jobs at a time, so a machine "
                    f"for {want.entry.label} is launched as each one ends. 'max-machines' would "
                    "cost less."
                )
                return True
        return False

    def forget(self, run: WatchedRun) -> None:
        """The job that was thought to be next did not begin, so another may be."""
        self._holds.pop(run, None)


class Approvals:
    def __init__(self, context: Context, queue: QueueSnapshot) -> None:
        self._clock = context.clock
        self._queue = queue
        self._read_at, self._retry_at = -math.inf, math.inf
        self._are_possible = True

    def known_at(self, want: Want) -> float:
        """Returns the time from which a list that shows the job as queued can be believed."""
        queued_at = min(want.noticed_at, want.job.created_at or math.inf)
        known_at = queued_at + _WAITING_SHOWS_WITHIN_S
        now = self._clock.now()
        is_due = self._read_at < want.noticed_at or now >= self._retry_at
        if want.run.read_at < known_at and is_due:
            self._read_at, self._retry_at = now, math.inf
            try:
                self._are_possible = self._queue.can_hold_jobs()
            except ProvisionerError as error:
                self._are_possible = True
                # One stray failure must not cost the job the whole wait.
                self._retry_at = now + _RETRY_S if isinstance(error, Transient) else math.inf
        return known_at if self._are_possible else 0
