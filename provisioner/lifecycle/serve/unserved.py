"""Names the queued jobs that no entry fits. They may be someone else's, so none is cancelled."""

from functools import cache

from provisioner.github.records import Job, Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.matching import PASSED_OVER_AFTER_S
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.statuses import Statuses
from provisioner.lifecycle.serve.wants import Wants
from provisioner.lifecycle.serve.watched_run import WatchedRun

# Another tool's runner gets this long to come online.
_NAMED_AFTER_S = 60


class UnservedJobs:
    def __init__(
        self, context: Context, queue: QueueSnapshot, wants: Wants, statuses: Statuses
    ) -> None:
        self._context = context
        self._queue = queue
        self._wants = wants
        self._statuses = statuses
        self.since: dict[int, float] = {}  # By its id, each has been unserved since this time.
        self._named: set[int] = set()

    def update(self) -> None:
        online = [runner for runner in self._queue.runners.values() if runner.online]
        fitting = cache(lambda labels: [runner for runner in online if runner.has_labels(labels)])
        now, before, self.since = self._context.clock.now(), self.since, {}
        due: dict[tuple[WatchedRun, tuple[str, ...]], list[Job]] = {}
        for job, run in self._wants.without_entry:
            runners = fitting(job.labels)
            # The job waits for its turn, at a runner or in a matrix.
            if any(runner.busy for runner in runners) or (runners and _has_a_running_job(run)):
                continue
            began_at = now if runners else min(now, job.created_at or now)
            self.since[job.id] = since = before.get(job.id, began_at)
            due_at = since + (PASSED_OVER_AFTER_S if runners else _NAMED_AFTER_S)
            if (
                job.id not in self._named
                and min(self._queue.runners_read_at, run.read_at) >= due_at
            ):
                due.setdefault((run, job.labels), []).append(job)
        self._named &= {job.id for job, _ in self._wants.without_entry}
        for (run, labels), jobs in due.items():
            self._named.update(job.id for job in jobs)
            self._name(run, jobs, fitting(labels))

    def _name(self, run: WatchedRun, jobs: list[Job], idle: list[Runner]) -> None:
        chooser, labels = self._wants.chooser, jobs[0].labels
        headline = f"No entry and no online runner has [{', '.join(labels)}]"
        advice = chooser.advice(labels, run.id)
        fitting, own = chooser.fitting(labels, run.id), self._context.settings.repository
        if idle:
            headline = f"No entry has [{', '.join(labels)}], and {idle[0].name} takes no job"
            advice = "Check that its runner group admits this repository."
        elif fitting and not any(entry.is_open_to(own) for entry in fitting):
            headline = f"The entry for {fitting[0].label!r} is kept for other repositories"
            advice = f"Add {own} to its 'repositories', or ask for another label."
        elif fitting:
            advice = "Give its entry a machine of that architecture, or correct the job's labels."
        names = ", ".join(repr(job.name) for job in jobs)
        remark = f"{headline}, so run {run.id} waits with {names}. {advice}"
        self._context.remark(remark)
        self._context.log.warn(remark)
        if chooser.shares_a_label(labels, run.id):
            self._statuses.complain(run, f"{headline}. {advice}")


def _has_a_running_job(run: WatchedRun) -> bool:
    return any(job.status == "in_progress" for job in run.other_jobs)
