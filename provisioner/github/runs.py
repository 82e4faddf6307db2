"""The calls about runs, jobs and commit statuses."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from provisioner.errors import Denied, NotFound
from provisioner.github import replies
from provisioner.github.records import Job, RunState
from provisioner.github.repository import RepositoryCalls
from provisioner.github.transport import MANY_TRIES, BadGateway, RetryPolicy, Transport
from provisioner.model import CommitStatus
from provisioner.model.lease import MANUAL, Run
from provisioner.model.settings import Settings
from provisioner.runtime.threads import gather

_UNFINISHED = ("queued", "in_progress", "waiting", "pending", "requested")
# A run with a queued job has one of these, unless another of its jobs awaits approval.
UNDER_WAY = _UNFINISHED[:2]
_SHORT_PAGE = {"per_page": "30"}
# Any step may ask, and a workflow's token has 1,000 requests an hour for the whole repository.
MOST_OTHER_RUNS = 30


class Runs(RepositoryCalls):
    def __init__(self, settings: Settings, transport: Transport) -> None:
        super().__init__(settings, transport)
        self._need_short_pages: set[str] = set()  # These are the ids of runs.

    def jobs(self, run: Run, retries: RetryPolicy) -> list[Job]:
        """Returns the jobs of every attempt of the run."""
        return [] if run.id == MANUAL else self._jobs(run.id, retries, {"filter": "all"})

    def latest_jobs(self, run_id: str, retries: RetryPolicy) -> list[Job]:
        return self._jobs(run_id, retries, {})

    def attempt_of(self, run_id: str, state: RunState, retries: RetryPolicy) -> int:
        """Returns the run's latest attempt. Where GitHub did not say, each is asked for."""
        attempt = state.attempt
        with suppress(Denied):
            while not state.knows_attempt:
                self.has_finished(Run(run_id, attempt + 1), retries)
                attempt += 1
        return attempt

    def state(self, run_id: str, retries: RetryPolicy) -> RunState:
        return RunState.read(self._read(f"/runs/{run_id}", replies.RUN, retries, {})[0])

    def has_finished(self, run: Run, retries: RetryPolicy) -> bool:
        """Returns whether this very attempt is over. Raises Denied if GitHub does not know it."""
        [attempt] = self._read(f"/runs/{run.id}/attempts/{run.attempt}", replies.RUN, retries, {})
        return RunState.read(attempt).finished

    def unfinished(self, retries: RetryPolicy) -> dict[str, RunState]:
        """Returns the runs that are not completed."""
        older, newest = gather(lambda read: read(retries), (self.listed_as_unfinished, self.newest))
        return {run_id: run for run_id, run in (older | newest).items() if not run.finished}

    def newest(self, retries: RetryPolicy) -> dict[str, RunState]:
        """Returns the newest runs, whatever their status. Only this list is never out of date."""
        [body] = self._read("/runs", replies.RUNS, retries, _SHORT_PAGE)
        return {str(run["id"]): RunState.read(run) for run in body["workflow_runs"]}

    def listed_as_unfinished(
        self, retries: RetryPolicy, statuses: Sequence[str] = _UNFINISHED
    ) -> dict[str, RunState]:
        """Returns what the lists by status say, which may have been true some time ago."""

        def read(status: str) -> list[Any]:
            return self._read("/runs", replies.RUNS, retries, {"status": status}, paged=True)

        return {
            str(run["id"]): RunState.read(run)
            for bodies in gather(read, statuses)
            for body in bodies
            for run in body["workflow_runs"]
        }

    def unfinished_jobs(
        self, retries: RetryPolicy, *, apart_from: Collection[str], most: int | None
    ) -> dict[str, list[Job]]:
        """Returns the jobs of each unfinished run. Each run costs a request, newest first."""
        ids = sorted(set(self.unfinished(retries)).difference(apart_from), key=int, reverse=True)
        jobs = gather(lambda run_id: self.jobs(Run(run_id), retries), ids[:most])
        return dict(zip(ids, jobs, strict=False))

    def jobs_of_failed_runs(self, retries: RetryPolicy) -> list[Job]:
        """Returns the jobs of the newest runs that have failed."""
        query = {"status": "failure", "per_page": str(MOST_OTHER_RUNS)}
        [body] = self._read("/runs", replies.RUNS, retries, query)
        runs = [Run(str(run["id"])) for run in body["workflow_runs"]]
        return [job for jobs in gather(lambda run: self.jobs(run, retries), runs) for job in jobs]

    def jobs_of_runs_since(self, moment: float, retries: RetryPolicy) -> list[Job]:
        """Returns the jobs of the newest runs, and the newest failed, that have changed since."""
        query = {"status": "failure", **_SHORT_PAGE}
        [body] = self._read("/runs", replies.RUNS, retries, query)
        runs = {str(run["id"]): RunState.read(run) for run in body["workflow_runs"]}
        recent = [
            Run(run_id)
            for run_id, run in (runs | self.newest(retries)).items()
            if not run.finished or (run.updated_at or moment) >= moment
        ]
        return [job for jobs in gather(lambda run: self.jobs(run, retries), recent) for job in jobs]

    def can_hold_jobs(self, retries: RetryPolicy) -> bool:
        """Returns whether any environment makes its jobs wait, for an approval or a timer."""
        try:
            bodies = self._read(
                "/environments", replies.ENVIRONMENTS, retries, {}, paged=True, under=""
            )
        except NotFound:  # Its plan has no environments.
            return False
        return any(
            rule["type"] != "branch_policy"
            for body in bodies
            for environment in body.get("environments") or ()
            for rule in environment.get("protection_rules") or ()
        )

    def check_readable(self, retries: RetryPolicy) -> None:
        self._read("/runs", replies.RUNS, retries, {"per_page": "1"})

    def cancel(self, run_id: str, retries: RetryPolicy) -> None:
        self._cancel(f"/actions/runs/{run_id}/cancel", retries)

    def force_cancel(self, run_id: str, retries: RetryPolicy) -> None:
        """Cancels the run, including its jobs with always(), which survive a plain cancel."""
        self._cancel(f"/actions/runs/{run_id}/force-cancel", retries)

    def rerun(self, run_id: str, retries: RetryPolicy) -> None:
        # What a workflow's own token causes starts no other workflow. Those that follow this run
        # by workflow_run would then never hear of the new attempt.
        path = f"/actions/runs/{run_id}/rerun"
        self._write(path, {}, retries, "actions", replies.RERUNNING, workflow_token_last=True)

    def rerun_failed_jobs(self, run_id: str, retries: RetryPolicy) -> None:
        path = f"/actions/runs/{run_id}/rerun-failed-jobs"
        self._write(path, {}, retries, "actions", replies.RERUNNING, workflow_token_last=True)

    def post_status(self, status: CommitStatus, retries: RetryPolicy = MANY_TRIES) -> None:
        body = {"state": status.state, "context": status.context, "description": status.description}
        if (run := self._settings.run).id != MANUAL:
            body["target_url"] = self.link(run.id, self._settings.run_repository)
        self._write(f"/statuses/{status.sha}", body, retries, "statuses", replies.STATUS)

    def link(self, run_id: str, repository: str = "") -> str:
        settings = self._settings
        return f"{settings.server_url}/{repository or settings.repository}/actions/runs/{run_id}"

    def _jobs(self, run_id: str, retries: RetryPolicy, query: dict[str, str]) -> list[Job]:
        """Some runs' lists always give 502 at the longest page, and work at a shorter one."""

        def read(page: dict[str, str]) -> list[Job]:
            path = f"/runs/{run_id}/jobs"
            bodies = self._read(path, replies.JOBS, retries, query | page, paged=True)
            return [Job.read(job, run_id) for body in bodies for job in body["jobs"]]

        if run_id not in self._need_short_pages:
            with suppress(BadGateway):
                return read({})
        jobs = read(_SHORT_PAGE)
        if len(jobs) > int(_SHORT_PAGE["per_page"]):
            self._need_short_pages.add(run_id)
        return jobs

    def _cancel(self, path: str, retries: RetryPolicy) -> None:
        # A 409 means that the run has ended meanwhile.
        self._write(path, None, retries, "actions", replies.CANCELLING, harmless=(409,))
