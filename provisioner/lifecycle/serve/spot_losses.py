"""Re-runs, once, the jobs of a run that failed only because their spot machines were taken back."""

from collections.abc import Collection

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.records import Job
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.model.lease import looks_served

# GitHub promises no event for a re-run, so serve waits this long for the attempt to be listed.
_LISTED_WITHIN_S = 300


class SpotRetries:
    def __init__(self, context: Context, queue: QueueSnapshot) -> None:
        self._context = context
        self._queue = queue
        self._finished: dict[str, tuple[WatchedRun, float]] = {}
        self._awaited: dict[str, float] = {}

    def review(self, lost: Collection[str], undecided: Collection[str]) -> bool:
        """Returns whether a re-run is still to come or to appear.

        The lost runners' machines were taken back, and the undecided ones' may have been.
        """
        now = self._context.clock.now()
        for run in self._queue.runs.values():
            if run.is_over and any(map(_may_be_lost, run.jobs)):
                self._finished[run.id] = (run, now)
            elif not run.is_over:
                self._awaited.pop(run.id, None)
        for run, since in list(self._finished.values()):
            is_possible = _is_explained(run, {*lost, *undecided}) and now < since + _LISTED_WITHIN_S
            if not is_possible or (_is_explained(run, lost) and self._rerun(run)):
                del self._finished[run.id]
        return bool(self._finished) or any(now < until for until in self._awaited.values())

    def _rerun(self, run: WatchedRun) -> bool:
        """Returns whether the matter is settled."""
        github, log = self._context.github, self._context.log
        try:
            state = github.runs.state(run.id, FEW_TRIES)
            # This also keeps a re-run whose reply was lost from being asked for twice.
            if not state.finished or github.runs.attempt_of(run.id, state, FEW_TRIES) > 1:
                return True
            # A re-run could cancel the newer run, through their concurrency group.
            if github.workflows.is_superseded(run.id, state, FEW_TRIES):
                log.info(f"Run {run.id} lost a spot machine, but a newer run has replaced it.")
                return True
            self._awaited[run.id] = self._context.clock.now() + _LISTED_WITHIN_S
            github.runs.rerun_failed_jobs(run.id, FEW_TRIES)
        except ProvisionerError as error:
            log.warn(f"Run {run.id} lost a spot machine, and could not be re-run. {error}")
            return isinstance(error, Denied)
        remark = f"Run {run.id} failed only by losing spot machines, so those jobs are re-run."
        self._context.remark(remark)
        log.info(remark)
        return True


def _may_be_lost(job: Job) -> bool:
    """GitHub records a job whose runner has shut down as failed, or sometimes as cancelled."""
    return job.has_failed or job.conclusion == "cancelled"


def _is_explained(run: WatchedRun, lost_runners: Collection[str]) -> bool:
    """Returns whether the loss of these runners accounts for every job that went wrong."""
    wrong = list(filter(_may_be_lost, run.jobs))
    lost = [job for job in wrong if job.runner_name in lost_runners]
    if not lost:
        return False
    lost_at = min(job.completed_at or 0 for job in lost)

    def follows_from_it(job: Job) -> bool:
        if not job.has_failed:  # A matrix cancels the rest of its jobs when one fails.
            return any(each.has_failed for each in lost)
        # A job that sums up the others fails with them. One on a GPU must have waited for them.
        began_at = job.created_at if looks_served(job.runner_name or "") else job.started_at
        return (began_at or 0) >= lost_at

    return all(job in lost or follows_from_it(job) for job in wrong)
