"""The half of the GitHub stand-in that is about workflows, runs and jobs."""

import json
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from provisioner.runtime.clock import Clock
from provisioner.sandbox import shapes
from provisioner.sandbox.github_state import Job, Run, Runner
from provisioner.sandbox.queue import Queue
from provisioner.sandbox.service import Answer, Call, Service
from provisioner.sandbox.shapes import Json

# Users report that a page of about so many jobs takes GitHub too long.
_TOO_LONG_A_PAGE = 90


def error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Answer:
    body = {"message": message, "documentation_url": "https://docs.github.com/rest"}
    return Answer.json(status, body, headers)


class RunCalls(Service):
    def __init__(self, clock: Clock, lock: "threading.RLock", tick: Callable[[], None]) -> None:
        super().__init__(clock, lock, tick)
        self.workflow_token = f"ghs_{secrets.token_hex(18)}"
        self.sends_optional_fields = False
        self.private = False
        self.lists_lag_s = 60.0  # A list of runs by status is this far out of date.
        self.runners: dict[int, Runner] = {}
        self.jobs: list[Job] = []
        self.runs: dict[int, Run] = {}
        self.queue = Queue(clock, self.runs, self.jobs, self.runners)
        self.dispatches: list[tuple[int, str]] = []  # Each is a workflow's id and a ref.

    def _workflows(self, call: Call) -> Answer:
        known = self.queue.workflows.items()
        return self._page(call, "workflows", [shapes.workflow(self.url, *each) for each in known])

    def _workflow_runs(self, call: Call, repository: str, workflow_id: str) -> Answer:
        newest_first = [
            self._run_json(run, number)
            for number, run in sorted(self.runs.items(), reverse=True)
            if (run.repository, run.workflow_id) == (repository, int(workflow_id))
            and call.parameters.get("branch") in (None, run.branch)
        ]
        return self._page(call, "workflow_runs", newest_first)

    def _dispatch(self, call: Call, workflow_id: str) -> Answer:
        self.dispatches.append((int(workflow_id), json.loads(call.body)["ref"]))
        return Answer(204)

    def _jobs(self, call: Call, run_id: str) -> Answer:
        jobs = [job for job in self.jobs if job.run_id == int(run_id)]
        if min(len(jobs), int(call.parameters.get("per_page", 30))) >= _TOO_LONG_A_PAGE:
            call.faulted = True
            return error(502, "Server Error")
        if call.parameters.get("filter") != "all":
            latest = max((job.attempt for job in jobs), default=0)
            jobs = [job for job in jobs if job.attempt == latest]
        return self._page(
            call,
            "jobs",
            list(enumerate(jobs, 1)),
            lambda each: self._without(each[1].json(self.url, each[0]), "run_attempt"),
        )

    def _run(self, call: Call, repository: str, run_id: str) -> Answer:
        run = self.runs.get(int(run_id))
        is_held = any(job.run_id == int(run_id) and job.status != "completed" for job in self.jobs)
        if run and run.ends_at is not None and run.ends_at <= self.clock.now() and not is_held:
            run.status, run.ends_at = "completed", None
        if run is None or run.repository.lower() != repository.lower():
            return error(404, "Not Found")
        return Answer.json(200, self._run_json(run, int(run_id)))

    def _attempt(self, call: Call, run_id: str, attempt: str) -> Answer:
        run = self.runs.get(int(run_id))
        if run is None or int(attempt) > run.attempt:
            return error(404, "Not Found")
        if int(attempt) < run.attempt:
            run = replace(run, attempt=int(attempt), status="completed")
        return Answer.json(200, self._run_json(run, int(run_id)))

    def _runs(self, call: Call, repository: str) -> Answer:
        asked, then = call.parameters.get("status"), self.clock.now() - self.lists_lag_s
        listed = []
        for number, run in reversed(self.runs.items()):
            status = run.status_at(then) if asked else run.status
            is_asked_for = asked in (None, status, status == "completed" and run.conclusion)
            if run.repository == repository and status and is_asked_for:
                listed.append(
                    (run if status == run.status else replace(run, status=status), number)
                )
        return self._page(call, "workflow_runs", listed, lambda each: self._run_json(*each))

    def _force_cancel(self, call: Call, run_id: str) -> Answer:
        return self._cancel(call, run_id, by_force=True)

    def _cancel(self, call: Call, run_id: str, *, by_force: bool = False) -> Answer:
        run, now = self.runs[int(run_id)], self.clock.now()
        if run.status == "completed":
            return error(409, "Cannot cancel a workflow run that is completed.")
        self.queue.cancel(int(run_id), by_force=by_force)
        for job in self.jobs:
            survives = job.always and not by_force
            if job.run_id == int(run_id) and job.status != "completed" and not survives:
                job.status, job.conclusion, job.completed_at = "completed", "cancelled", now
        run.ends_at = now + (0 if by_force else run.cancelling_takes_s)
        return Answer.json(202, {})

    def _rerun_failed(self, call: Call, run_id: str) -> Answer:
        return self._rerun(call, run_id, only_failed=True)

    def _rerun(self, call: Call, run_id: str, *, only_failed: bool = False) -> Answer:
        run = self.runs[int(run_id)]
        if run.status != "completed":
            return error(403, "This workflow is already running")
        self.queue.rerun(int(run_id), only_failed=only_failed)
        by_workflow = call.headers["authorization"].endswith(self.workflow_token)
        run.triggered_by = "github-actions[bot]" if by_workflow else "acme"
        return Answer.json(201, {})

    def _run_json(self, run: Run, number: int) -> Json:
        return self._without(
            run.json(self.url, number, self._json_of(run.repository)),
            "run_attempt",
            "triggering_actor",
        )

    def _json_of(self, repository: str) -> Json:
        raise NotImplementedError

    def _without(self, data: Json, *optional: str) -> Json:
        """Leaves out the fields that GitHub's description makes optional, unless asked not to."""
        left_out = () if self.sends_optional_fields else optional
        return {name: value for name, value in data.items() if name not in left_out}

    def _page(
        self, call: Call, key: str, items: Sequence[Any], show: Callable[[Any], Json] = dict
    ) -> Answer:
        """With no key, the reply is the bare list."""
        size = min(100, int(call.parameters.get("per_page", 30)))
        page = int(call.parameters.get("page", 1))
        link = f'<{self.url}{call.path}?per_page={size}&page={page + 1}>; rel="next"'
        shown = list(map(show, items[(page - 1) * size : page * size]))
        body = {"total_count": len(items), key: shown} if key else shown
        return Answer.json(200, body, {"Link": link} if page * size < len(items) else {})
