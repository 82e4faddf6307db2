"""What keeps serve from leaving. A hosted job is paid for, so most waits have a limit."""

from collections.abc import Container

from provisioner.github.records import Job
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.unserved import UnservedJobs
from provisioner.lifecycle.serve.wants import Wants, is_current
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.model import Market

# With the time that serve takes to leave, these stay within 10 and 5 minutes.
_FOR_WHAT_IS_COMING_S, _FOR_WHAT_IS_STUCK_S = 570, 270
_STEADY = (Market.ON_DEMAND, Market.CAPACITY_BLOCK, Market.FLEX_START)


class Staying:
    def __init__(
        self,
        context: Context,
        wants: Wants,
        unserved: UnservedJobs,
        abandoned: Container[int],
        *,
        is_companion: bool,
    ) -> None:
        """The abandoned jobs can be neither served nor cancelled."""
        self._clock = context.clock
        self._wants = wants
        self._unserved = unserved
        self._abandoned = abandoned
        self._is_companion = is_companion
        self.is_told_of_news = False  # A job that needs a dispatcher is sure to start one.

    def awaits_a_rerun(self) -> bool:
        """A re-run wakes no dispatcher, and in a public repository waiting for one is free."""
        until = self._wants.public_failure_at + _FOR_WHAT_IS_COMING_S
        return not (self._is_companion or self.is_told_of_news) and self._clock.now() < until

    def for_machine(self, record: MachineRecord) -> bool:
        # A companion's vacant machine is of use only while something else keeps it there.
        if record.spared_for or (record.has_seats and self._is_companion):
            return False
        if record.held_until:  # It ends itself.
            return self._clock.now() >= record.held_until
        # Only a serve that sees a machine taken back can run its job again.
        is_steady = record.machine.market in _STEADY and not record.whole.has_seats
        return not (self.is_told_of_news and is_steady and record.phase is Phase.BUSY)

    def for_run(self, run: WatchedRun) -> bool:
        now, jobs = self._clock.now(), run.other_jobs
        if run.is_over or not run.read_at:
            is_hopeless = run.trouble.has_lasted and not is_current(None, run, now)
            is_routine = self.is_told_of_news and not run.is_noted
            return not (run.is_over or is_hopeless or is_routine)
        if self.is_told_of_news:  # Any job that is queued later will wake a dispatcher.
            queued = (j for j in jobs if j.id in self._wants.by_job or j.id in self._unserved.since)
            return any(self._for_job(j, run, now) for j in queued if j.id not in self._abandoned)
        unfinished = [job for job in jobs if not job.finished]
        if not unfinished:
            # A job is still to come, unless only a companion keeps it going.
            last = max([run.state.updated_at or 0, *(job.completed_at or 0 for job in jobs)])
            return not (self._is_companion and jobs) and now < last + _FOR_WHAT_IS_COMING_S
        wanted = [job for job in unfinished if job.id not in self._abandoned]
        hopeful = [job for job in wanted if not self._is_given_up(job)]
        # Jobs that have been given up keep serve only while it can cancel their run.
        return any(self._for_job(job, run, now) for job in hopeful or wanted)

    def _is_given_up(self, job: Job) -> bool:
        want = self._wants.by_job.get(job.id)
        return bool(want and want.verdict)

    def _for_job(self, job: Job, run: WatchedRun, now: float) -> bool:
        if job.status not in ("queued", "in_progress"):  # It awaits an approval, a timer or a turn.
            return self._is_companion or now < (job.created_at or 0) + _FOR_WHAT_IS_COMING_S
        want = self._wants.by_job.get(job.id)
        stuck_at = want.denied_at if want and want.denial else self._unserved.since.get(job.id, now)
        return is_current(job, run, now) and now < stuck_at + _FOR_WHAT_IS_STUCK_S
