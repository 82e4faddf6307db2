"""How one serve knows that a job is another serve, which GitHub's list of jobs does not show.

A companion registers a runner that never comes online, and whose name holds its run and its job.
"""

from contextlib import suppress

from provisioner.errors import ProvisionerError, Transient
from provisioner.github.client import NameTaken
from provisioner.github.records import Job, Runner
from provisioner.github.transport import FEW_TRIES, ONE_TRY, QUICK_READ
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.model.lease import COMPANION_MARKER, looks_served

_LABEL = "provisioner-companion"


class Companions:
    def __init__(self, context: Context, queue: QueueSnapshot) -> None:
        self._context = context
        self._queue = queue
        self._name: str | None = None
        self._marked_at = 0.0

    def find(self) -> None:
        """Notes in each run which of its jobs are companions, including this process's."""
        for run in self._queue.runs.values():
            running = [job for job in run.jobs if job.status == "in_progress"]
            run.companions = {j.id for j in running if _marker_name(run, j) in self._queue.runners}
            if own := self._own_job(run):
                run.companions.add(own.id)

    def serve_it_instead(self, run: WatchedRun) -> bool:
        """Returns whether a dispatcher must leave this run to its companion."""
        return not self._queue.is_companion and bool(run.companions)

    def keep_marked(self) -> None:
        """Registers this companion's marker, and does so again if GitHub has dropped it."""
        queue = self._queue
        run = queue.runs.get(self._context.settings.run.id)
        job = self._own_job(run) if run else None
        if run is None or job is None or queue.runners_read_at <= self._marked_at:
            return
        self._name = _marker_name(run, job)
        if self._name not in queue.runners:
            with suppress(NameTaken, Transient):
                self._context.github.mint(self._name, [_LABEL])
            self._marked_at = self._context.clock.now()

    def unmark(self) -> None:
        github = self._context.github
        with suppress(ProvisionerError):
            if self._name and (marker := github.runner(self._name, None, QUICK_READ)):
                github.remove(marker.id, FEW_TRIES)

    def remove_stale_markers(self) -> None:
        """Removes the markers of companions that were killed."""
        for runner in [r for r in self._queue.runners.values() if self._is_stale(r)]:
            with suppress(ProvisionerError):
                self._context.github.remove(runner.id, ONE_TRY)
                del self._queue.runners[runner.name]

    def _is_stale(self, runner: Runner) -> bool:
        match, queue = COMPANION_MARKER.fullmatch(runner.name), self._queue
        if match is None or runner.name == self._name:
            return False
        if run := queue.runs.get(match[1]):
            is_live = any(job.id == int(match[2]) and not job.finished for job in run.jobs)
            return run.read_at >= queue.runners_read_at and not is_live
        # An organization's list also has the markers of its other repositories.
        knows_all = not queue.is_companion and not self._context.settings.organization
        is_current = queue.runs_read_at >= queue.runners_read_at
        return knows_all and is_current and match[1] not in queue.unfinished

    def _own_job(self, run: WatchedRun) -> Job | None:
        settings = self._context.settings
        if not self._queue.is_companion:
            return None
        running = [job for job in run.jobs if job.status == "in_progress"]
        if named := [job for job in running if job.runner_name == settings.own_runner]:
            return named[0]
        # Without a match by name, the only job that is running elsewhere must be this one.
        elsewhere = [job for job in running if not looks_served(job.runner_name or "")]
        return elsewhere[0] if len(elsewhere) == 1 else None


def _marker_name(run: WatchedRun, job: Job) -> str:
    return f"provisioner-companion-{run.id}-{job.id}"
