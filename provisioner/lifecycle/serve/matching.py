"""Decides which queued jobs have a runner coming, and so which need a launch."""

from collections.abc import Sequence
from dataclasses import dataclass

from provisioner.github.records import Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.machines import ServedMachines, launched_for
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.wants import Want
from provisioner.lifecycle.supply.record import JOB_LISTED_WITHIN_S, MachineRecord, Phase

_UNLISTED_JOB_LASTS_S = 600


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

    def unmet(self, wants: Sequence[Want], spare_runners: Sequence[Runner]) -> list[Want]:
        """Gives each free machine a want, and returns those that are left, oldest job first.

        The spare runners are idle or booting, and have no machine that this serve looks after.
        """
        left, counted_for = dict.fromkeys(wants), self._machines.counted_for
        for job in self._unlisted_jobs():
            may_be_it = (w for w in left if w.run.read_at < job.at + JOB_LISTED_WITHIN_S)
            if want := next((w for w in may_be_it if w.labels <= job.labels), None):
                del left[want]
        free = [record for record in self._machines.all if _is_free(record)]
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
        for runner in spare_runners:
            if want := next((want for want in left if runner.has_labels(want.labels)), None):
                del left[want]
        return list(left)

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


def _is_free(record: MachineRecord) -> bool:
    """Returns whether the machine can stand for a queued job.

    A faulty one does until its fault has been judged, since that decides what is launched next.
    """
    if record.jobs or record.phase in (Phase.BUSY, Phase.ENDED):
        return False
    return bool(record.fault) or record.phase is not Phase.DRAINING


def _fits(record: MachineRecord, want: Want) -> bool:
    if known := [runner.labels for runner in record.runners if runner.labels is not None]:
        return any(want.labels <= labels for labels in known)
    return record.request is want.entry and launched_for(record) == want.run.id
