"""The commit status that says why a workflow's job has no machine, until one is served."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from provisioner.errors import ProvisionerError
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.wants import Wants
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.model import CommitStatus

_LONGEST_DESCRIPTION = 140


class Statuses:
    def __init__(self, context: Context, wants: Wants) -> None:
        self._context = context
        self._wants = wants
        self._red: set[tuple[str, str]] = set()  # Each is a commit and a context.
        self._green_attempt: WeakKeyDictionary[WatchedRun, int] = WeakKeyDictionary()

    def complain(self, run: WatchedRun, reason: str) -> None:
        self._red.add(_key(run))
        self._post(run, "error", reason)

    def turn_green(self, runs: Iterable[WatchedRun]) -> None:
        """Serve stores nothing, so it assumes that any re-run may follow a complaint."""
        for run in runs:
            is_rerun = run.newest_attempt > self._green_attempt.get(run, 1)
            if (is_rerun or _key(run) in self._red) and self._is_served(run):
                self._red.discard(_key(run))
                self._green_attempt[run] = run.newest_attempt
                self._post(run, "success", f"Each job of run {run.id} has had its machine.")

    def _is_served(self, run: WatchedRun) -> bool:
        unserved = (job for job in run.jobs if not job.runner_name)
        return all(job.conclusion == "skipped" for job in unserved) and any(
            job.runner_name and self._wants.is_ours(job) for job in run.jobs
        )

    def _post(self, run: WatchedRun, state: str, text: str) -> None:
        log, (sha, name) = self._context.log, _key(run)
        description = log.redact(text.partition("\n")[0])[:_LONGEST_DESCRIPTION]
        status = CommitStatus(sha=sha, context=name, state=state, description=description)
        try:
            self._context.github.runs.post_status(status, FEW_TRIES)
        except ProvisionerError as error:
            log.info(f"The status of run {run.id} could not be posted on its commit. {error}")


def _key(run: WatchedRun) -> tuple[str, str]:
    return run.state.sha, f"provisioner / {run.state.workflow_file}"
