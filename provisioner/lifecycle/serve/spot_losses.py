"""Re-runs, once, the jobs of a run that failed only because their spot machines were taken back."""

from collections.abc import Collection

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot, WatchedRun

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
            if run.is_over and any(job.has_failed for job in run.jobs):
                self._finished[run.id] = (run, now)
            elif not run.is_over:
                self._awaited.pop(run.id, None)
        for run, since in list(self._finished.values()):
            runners = {job.runner_name for job in run.jobs if job.has_failed}
            is_possible = runners <= {*lost, *undecided} and now < since + _LISTED_WITHIN_S
            if not is_possible or (runners <= set(lost) and self._rerun(run)):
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
        self._context.journal.remarks.append(remark)
        log.info(remark)
        return True
