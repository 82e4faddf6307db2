"""The calls about runs, jobs and commit statuses. The workflow's own token is tried first."""

import base64
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from provisioner.errors import Denied, ProvisionerError
from provisioner.github import replies
from provisioner.github.records import Job, RunState
from provisioner.github.transport import DENIAL_STATUSES, MANY_TRIES, Reply, RetryPolicy, Transport
from provisioner.model import CommitStatus
from provisioner.model.lease import MANUAL, Run
from provisioner.model.settings import Settings
from provisioner.runtime.threads import gather

_UNFINISHED = ("queued", "in_progress", "waiting")
# Any step may ask, and a workflow's token has 1,000 requests an hour for the whole repository.
_MOST_OTHER_RUNS = 30


class Runs:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._settings = settings
        self._transport = transport
        self._repository = f"/repos/{settings.repository}"

    def jobs(self, run: Run, patience: RetryPolicy) -> list[Job]:
        """Returns the jobs of every attempt of the run."""
        if run.id == MANUAL:
            return []
        bodies = self._read(
            f"/{run.id}/jobs", replies.JOBS, patience, {"filter": "all"}, paged=True
        )
        return [Job.read(job) for body in bodies for job in body["jobs"]]

    def state(self, run_id: str, patience: RetryPolicy) -> RunState:
        return RunState.read(self._read(f"/{run_id}", replies.RUN, patience, {})[0])

    def has_finished(self, run: Run, patience: RetryPolicy) -> bool:
        """Returns whether this very attempt is over. Raises Denied if GitHub does not know it."""
        [attempt] = self._read(f"/{run.id}/attempts/{run.attempt}", replies.RUN, patience, {})
        return RunState.read(attempt).finished

    def unfinished(self, patience: RetryPolicy) -> dict[str, RunState]:
        def read(status: str) -> list[Any]:
            return self._read("", replies.RUNS, patience, {"status": status}, paged=True)

        return {
            str(run["id"]): RunState.read(run)
            for bodies in gather(read, _UNFINISHED)
            for body in bodies
            for run in body["workflow_runs"]
        }

    def unfinished_jobs(
        self, patience: RetryPolicy, *, apart_from: Collection[str] = (), most: int | None = None
    ) -> dict[str, list[Job]]:
        """Returns the jobs of each unfinished run. Each run costs a request, newest first."""
        ids = sorted(set(self.unfinished(patience)).difference(apart_from), key=int, reverse=True)
        jobs = gather(lambda run_id: self.jobs(Run(run_id), patience), ids[:most])
        return dict(zip(ids, jobs, strict=False))

    def runners_in_use(self, own: Collection[str], patience: RetryPolicy) -> dict[str, str]:
        """Maps each runner that another run's unfinished job names to that run's id."""
        runs = self.unfinished_jobs(patience, apart_from=own, most=_MOST_OTHER_RUNS)
        return {
            job.runner_name: run_id
            for run_id, jobs in runs.items()
            for job in jobs
            if job.runner_name and not job.finished
        }

    def check_readable(self, patience: RetryPolicy) -> None:
        self._read("", replies.RUNS, patience, {"per_page": "1"})

    def cancel(self, run_id: str, patience: RetryPolicy) -> None:
        self._cancel(f"/actions/runs/{run_id}/cancel", patience)

    def force_cancel(self, run_id: str, patience: RetryPolicy) -> None:
        """Cancels the run, including its jobs with always(), which survive a plain cancel."""
        self._cancel(f"/actions/runs/{run_id}/force-cancel", patience)

    def rerun(self, run_id: str, patience: RetryPolicy) -> None:
        # What a workflow's own token causes starts no other workflow. Those that follow this run
        # by workflow_run would then never hear of the new attempt.
        path = f"/actions/runs/{run_id}/rerun"
        self._write(path, {}, patience, "actions", replies.RERUNNING, workflow_token_last=True)

    def post_status(self, status: CommitStatus) -> None:
        body = {"state": status.state, "context": status.context, "description": status.description}
        if (run := self._settings.run).id != MANUAL:
            body["target_url"] = self.link(run.id)
        self._write(f"/statuses/{status.sha}", body, MANY_TRIES, "statuses", replies.STATUS)

    def read_file(
        self, repository: str, path: str, ref: str, patience: RetryPolicy
    ) -> bytes | None:
        """Returns a file of any repository, or None if the path is something else."""
        get = partial(self._transport.request, "GET", f"/repos/{repository}/contents/{quote(path)}")
        query = {"ref": ref} if ref else {}
        [found] = self._with_a_token(
            lambda token: [
                get(token=token, patience=patience, query=query, success=replies.CONTENTS)
            ],
            (200,),
            lambda message: (
                f"GitHub would not show it ({message}).",
                "Check the path, and that the job has 'contents: read' or the token may read it.",
            ),
        )
        is_file = isinstance(found, dict) and found["type"] == "file" and found.get("content")
        return base64.b64decode(found["content"]) if is_file else None

    def link(self, run_id: str) -> str:
        return f"{self._settings.server_url}/{self._settings.repository}/actions/runs/{run_id}"

    def _cancel(self, path: str, patience: RetryPolicy) -> None:
        # A 409 means that the run has ended meanwhile.
        self._write(path, None, patience, "actions", replies.CANCELLING, harmless=(409,))

    def _read(
        self,
        rest: str,
        success: replies.Success,
        patience: RetryPolicy,
        query: Mapping[str, str],
        *,
        paged: bool = False,
    ) -> list[Any]:
        path, transport = f"{self._repository}/actions/runs{rest}", self._transport

        def read(token: str) -> list[Reply]:
            asked: dict[str, Any] = {"patience": patience, "query": query, "success": success}
            if paged:
                return list(transport.pages(path, token=token, **asked))
            return [transport.request("GET", path, token=token, **asked)]

        return self._with_a_token(
            read,
            (200,),
            lambda message: (
                f"GitHub would not show a run of {self._settings.repository} ({message}).",
                "Unless the run was deleted, add 'actions: read' to the job's permissions, or "
                "Actions (read) to the token.",
            ),
        )

    def _write(
        self,
        rest: str,
        body: object,
        patience: RetryPolicy,
        permission: str,
        success: replies.Success,
        *,
        harmless: tuple[int, ...] = (),
        workflow_token_last: bool = False,
    ) -> None:
        post = partial(self._transport.request, "POST", self._repository + rest, success=success)
        self._with_a_token(
            lambda token: [post(token=token, patience=patience, body=body)],
            (success.status, *harmless),
            lambda message: (
                f"GitHub refused to change {self._settings.repository} ({message}).",
                f"Add '{permission}: write' to the job's permissions; a fork's run cannot have it.",
            ),
            workflow_token_last=workflow_token_last,
        )

    def _with_a_token(
        self,
        call: Callable[[str], list[Reply]],
        good: tuple[int, ...],
        denial: Callable[[str], tuple[str, str]],
        *,
        workflow_token_last: bool = False,
    ) -> list[Any]:
        tokens, message = [self._settings.workflow_token, self._settings.token], "no token"
        if workflow_token_last:
            tokens.reverse()
        for token in dict.fromkeys(filter(None, tokens)):
            pages = call(token)
            message = pages[-1].message
            if pages[-1].status in good:
                return [page.body for page in pages]
            if pages[-1].status not in DENIAL_STATUSES:
                raise ProvisionerError(f"GitHub rejected a request: {message}.")
        raise Denied(*denial(message))
