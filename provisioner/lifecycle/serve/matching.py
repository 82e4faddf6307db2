"""Decides which queued jobs have a runner coming, and so which need a launch."""

from collections.abc import Sequence
from dataclasses import dataclass

from provisioner.github.records import Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.machines import ServedMachines, launched_for
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.wants import Want
from provisioner.lifecycle.supply.record import JOB_LISTED_WITHIN_S, MachineRecord, Phase
from provisioner.model.lease import in_lower_case, looks_served

_UNLISTED_JOB_LASTS_S = 600
# An idle runner that leaves a job queued for this long may be unable to take it, as in another
# runner group.
PASSED_OVER_AFTER_S = 180


@dataclass(frozen=True)
class _UnlistedJob:
    """A runner with these labels was taken at this time, by a job that no list has shown yet."""

    labels: frozenset[str]
    at: float


class Matcher:
    def __init__(self, context: Context, queue: QueueSnapshot, machines: ServedMachines) -> None:
        self._clock = context.clock
        self._queue = queue
        self._machines = machines
        self._unlisted: dict[str, _UnlistedJob] = {}  # The keys are runners' names.
        self._idle_since: dict[str, float] = {}  # Each of these runners has idled beside a job.
        self._useless: set[str] = set()  # These have done so for too long to be counted on.
        # Another serve counts on each of these, so ending it would only have it launched again.
        self.surplus: set[MachineRecord] = set()

    def unmet(self, wants: Sequence[Want], spare_runners: Sequence[Runner]) -> list[Want]:
        """Gives each free machine a want, and returns those that are left, oldest job first.

        The spare runners are idle or booting, and have no machine that this serve looks after.
        """
        left, counted_for = dict.fromkeys(wants), self._machines.counted_for
        for job in self._unlisted_jobs():
            may_be_it = (w for w in left if w.run.read_at < job.at + JOB_LISTED_WITHIN_S)
            fitting = (w for w in may_be_it if w.labels <= job.labels)
            # If the guess is wrong, the other job's launch will stand for this one.
            if want := min(fitting, key=lambda w: w.is_launching, default=None):
                del left[want]
        free = [record for record in self._machines.all if is_free(record)]
        for record in free:
            if (want := counted_for.get(record)) and want in left:
                del left[want]
            elif not record.fault:
                counted_for.pop(record, None)
        left = {want: None for want in left if not want.is_launching}
        for record in (record for record in free if record not in counted_for):
            if want := next((want for want in left if _fits(record, want)), None):
                counted_for[record] = want
                del left[want]
        found = (record for record in free if record.is_found and record not in counted_for)
        self.surplus = {record for record in found if any(_fits(record, want) for want in wants)}
        self._count_on(spare_runners, left)
        return list(left)

    def may_be_served(self, labels: frozenset[str], *, is_refused_fork: bool) -> bool:
        """Returns whether some runner may yet take such a job, though none is meant for it.

        A served runner refuses a fork, and takes only one job.
        """
        for runner in self._queue.runners.values():
            is_spent = looks_served(runner.name) and (is_refused_fork or runner.busy)
            is_usable = runner.online and not is_spent and runner.name not in self._useless
            if is_usable and runner.has_labels(labels):
                return True
        coming = (r for r in self._machines.all if is_free(r) and not (r.fault or is_refused_fork))
        return any(labels <= (each.labels or set()) for r in coming for each in r.runners)

    def _count_on(self, spare_runners: Sequence[Runner], left: dict[Want, None]) -> None:
        now, before, self._idle_since = self._clock.now(), self._idle_since, {}
        self._useless &= {runner.name for runner in spare_runners}
        for runner in (runner for runner in spare_runners if runner.name not in self._useless):
            labels = in_lower_case(runner.labels)
            if want := next((want for want in left if want.labels <= labels), None):
                del left[want]
                if runner.online:
                    self._idle_since[runner.name] = before.get(runner.name, now)
        self._useless |= {
            n for n, at in self._idle_since.items() if now >= at + PASSED_OVER_AFTER_S
        }

    def _unlisted_jobs(self) -> list[_UnlistedJob]:
        now, named = self._clock.now(), self._queue.jobs_by_runner()
        for runner in (runner for record in self._machines.all for runner in record.runners):
            if runner.taken_at and runner.labels and not runner.job:
                self._unlisted[runner.name] = _UnlistedJob(runner.labels, runner.taken_at)
        self._unlisted = {
            name: job
            for name, job in self._unlisted.items()
            if name not in named and now < job.at + _UNLISTED_JOB_LASTS_S
        }
        return list(self._unlisted.values())


def is_free(record: MachineRecord) -> bool:
    """Returns whether the machine, or the seat on a shared one, can stand for a queued job.

    A faulty one does until its fault has been judged, since that decides what is launched next.
    """
    if record.has_seats or record.jobs or record.phase in (Phase.BUSY, Phase.ENDED):
        return False
    return bool(record.fault) or record.phase is not Phase.DRAINING


def _fits(record: MachineRecord, want: Want) -> bool:
    if known := [runner.labels for runner in record.runners if runner.labels is not None]:
        return any(want.labels <= labels for labels in known)
    return record.request is want.entry and launched_for(record) == want.run.id
