"""GitHub's queue of jobs: what is released when, which runner takes it, and how a run ends."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from provisioner.runtime.clock import Clock
from provisioner.sandbox.github_state import Job, Run, Runner

# GitHub takes this long to notice that a runner has died in a job.
_LOST_AFTER_S = 600
# A job that needs an approval reads as queued for this long first.
_WAITING_LAG_S = 20


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """This is a job as a workflow's file gives it, and what it does once it runs."""

    name: str
    runs_on: Sequence[str] = ("ubuntu-latest",)
    needs: Sequence[str] = ()
    takes_s: float | None = 60  # With None, it runs until it is finished by hand.
    result: str = "success"
    always: bool = False
    needs_approval: bool = False
    matrix: str = ""  # The jobs of one matrix have the same name here.
    max_parallel: int | None = None


@dataclass
class _Pipeline:
    specs: Sequence[JobSpec]
    group: str  # This is its concurrency group, if it has one.
    jobs: dict[str, Job] = field(default_factory=dict)  # These are of the latest attempt.
    is_approved: bool = False
    is_cancelled: bool = False


class Queue:
    def __init__(
        self, clock: Clock, runs: dict[int, Run], jobs: list[Job], runners: dict[int, Runner]
    ) -> None:
        self._clock = clock
        self._runs, self._jobs, self._runners = runs, jobs, runners
        self._pipelines: dict[int, _Pipeline] = {}
        self._ids = itertools.count(5001)
        self._working: dict[int, Runner] = {}  # The key is the job's id.
        self._lost_at: dict[int, float] = {}
        self.needs_lag_s = 3.0  # A job appears this long after those that it needs have ended.
        self.has_approvals = False
        self.shut_out: set[int] = set()  # These runner groups do not admit the repository.
        # These are the runs for which workflow_run has fired. A re-run is not "requested".
        self.events: list[int] = []
        self.workflows: dict[str, int] = {}  # This maps each name to its id.
        # This says whether a runner's job-started hook would refuse a fork's job.
        self.refuses_forks: Callable[[Runner, int], bool] = lambda runner, run_id: False
        self.on_finish: Callable[[Runner], None] = lambda runner: None

    def workflow_id(self, name: str) -> int:
        return self.workflows.setdefault(name, len(self.workflows) + 1)

    def submit(
        self,
        *specs: JobSpec,
        workflow: str = "CI",
        run_id: int | None = None,
        is_fork: bool = False,
        branch: str = "main",
        concurrency: str = "",
        repository: str = Run.repository,
    ) -> int:
        run_id = run_id or next(self._ids)
        self._runs[run_id] = Run(
            repository=repository,
            status="queued",
            workflow_id=self.workflow_id(workflow),
            is_fork=is_fork,
            branch=branch,
            updated_at=self._clock.now(),
            was=[(self._clock.now(), None)],
        )
        self._pipelines[run_id] = _Pipeline(specs, concurrency)
        self.has_approvals |= any(spec.needs_approval for spec in specs)
        self.events.append(run_id)
        self.tick()
        return run_id

    def job(self, run_id: int, name: str) -> Job:
        return self._pipelines[run_id].jobs[name]

    def approve(self, run_id: int) -> None:
        self._pipelines[run_id].is_approved = True
        self._runs[run_id].updated_at = self._clock.now()

    def delete(self, run_id: int) -> None:
        del self._runs[run_id], self._pipelines[run_id]
        self._jobs[:] = [job for job in self._jobs if job.run_id != run_id]

    def finish(self, job: Job, conclusion: str) -> None:
        job.status, job.conclusion, job.completed_at = "completed", conclusion, self._clock.now()
        if runner := self._working.pop(job.id, None):
            runner.busy = False
            if runner.ephemeral:
                self._runners.pop(runner.id, None)
                self.on_finish(runner)

    def cancel(self, run_id: int, *, by_force: bool) -> None:
        """A job with always() survives a plain cancel, even while it only queues."""
        if pipeline := self._pipelines.get(run_id):
            pipeline.is_cancelled = True
            for job in pipeline.jobs.values():
                if job.status != "completed" and (by_force or not job.always):
                    self.finish(job, "cancelled")
            if by_force:
                pipeline.specs = [replace(spec, always=False) for spec in pipeline.specs]

    def rerun(self, run_id: int, *, only_failed: bool) -> None:
        """Begins the run's next attempt, in which jobs that are not repeated appear as copies."""
        run = self._runs[run_id]
        run.change("queued", self._clock.now())
        run.attempt += 1
        if pipeline := self._pipelines.get(run_id):
            passed = {}
            for name, job in pipeline.jobs.items():
                if only_failed and job.conclusion == "success":
                    passed[name] = replace(job, id=next(self._ids), attempt=run.attempt)
            self._jobs += passed.values()
            pipeline.jobs, pipeline.is_cancelled = passed, False

    def tick(self) -> None:
        free = [runner for runner in self._runners.values() if self._is_free(runner)]
        now, groups = self._clock.now(), set()
        for run_id, pipeline in list(self._pipelines.items()):
            run = self._runs[run_id]
            if run.status == "completed":
                continue
            if pipeline.group and pipeline.group in groups and not pipeline.is_cancelled:
                run.change("pending", now)
                continue
            groups.add(pipeline.group)
            for spec in pipeline.specs:
                job = pipeline.jobs.get(spec.name) or self._release(run_id, pipeline, spec)
                is_waiting = spec.needs_approval and not pipeline.is_approved
                if job and job.status in ("queued", "waiting") and spec.needs_approval:
                    is_shown = now >= (job.created_at or now) + _WAITING_LAG_S
                    job.status = "waiting" if is_waiting and is_shown else "queued"
                if job and job.status == "queued" and not (is_waiting or _is_held(pipeline, spec)):
                    self._assign(job, run, free)
                if job and job.status == "in_progress":
                    self._advance(job, spec)
            was_running = run.status == "in_progress"
            _update(run, pipeline, now)
            if run.status == "in_progress" and not was_running:
                self.events.append(run_id)

    def _is_free(self, runner: Runner) -> bool:
        is_idle = runner.online and not runner.busy and runner not in self._working.values()
        return is_idle and runner.group_id not in self.shut_out

    def _release(self, run_id: int, pipeline: _Pipeline, spec: JobSpec) -> Job | None:
        """Lists the job once those that it needs are over. Until then GitHub does not show it."""
        needed = [pipeline.jobs.get(name) for name in spec.needs]
        if not all(job and job.status == "completed" for job in needed):
            return None
        is_clear = not pipeline.is_cancelled and all(
            j and j.conclusion == "success" for j in needed
        )
        last = max((job.completed_at or 0 for job in needed if job), default=0)
        if (is_clear or spec.always) and self._clock.now() < last + self.needs_lag_s:
            return None
        job = pipeline.jobs[spec.name] = Job(
            id=next(self._ids),
            name=spec.name,
            run_id=run_id,
            attempt=self._runs[run_id].attempt,
            labels=list(spec.runs_on),
            created_at=self._clock.now(),
            always=spec.always,
        )
        self._jobs.append(job)
        if not (is_clear or spec.always):
            self.finish(job, "skipped")
        return job

    def _assign(self, job: Job, run: Run, free: list[Runner]) -> None:
        """A runner fits if it has every label of the job, in any letter case."""
        asked = set(map(str.lower, job.labels))
        fitting = (r for r in free if asked <= set(map(str.lower, r.labels)))
        runner = next((r for r in fitting if r.serves(run.repository)), None)
        is_hosted = len(asked) == 1 and job.labels[0].startswith("ubuntu-")
        if runner is None and not is_hosted:
            return
        job.status, job.started_at = "in_progress", self._clock.now()
        job.runner_name = runner.name if runner else f"GitHub Actions {job.id}"
        if runner:
            free.remove(runner)
            runner.busy, self._working[job.id] = True, runner
            if run.is_fork and self.refuses_forks(runner, job.run_id):
                self.finish(job, "failure")

    def _advance(self, job: Job, spec: JobSpec) -> None:
        now, runner = self._clock.now(), self._working.get(job.id)
        if runner and runner.is_dead:
            if now >= self._lost_at.setdefault(job.id, now) + _LOST_AFTER_S:
                self.finish(job, "failure")
        elif spec.takes_s is not None and now >= (job.started_at or now) + spec.takes_s:
            self.finish(job, spec.result)


def _is_held(pipeline: _Pipeline, spec: JobSpec) -> bool:
    """A job that max-parallel holds back is listed as queued, but no runner is given it."""
    if spec.max_parallel is None:
        return False
    siblings = [other.name for other in pipeline.specs if other.matrix == spec.matrix]
    jobs = [pipeline.jobs.get(name) for name in siblings[: siblings.index(spec.name)]]
    return sum(not job or job.status != "completed" for job in jobs) >= spec.max_parallel


def _update(run: Run, pipeline: _Pipeline, now: float) -> None:
    statuses = {job.status for job in pipeline.jobs.values()}
    if len(pipeline.jobs) == len(pipeline.specs) and statuses <= {"completed"}:
        failed = any(job.conclusion == "failure" for job in pipeline.jobs.values())
        run.change("completed", now)
        run.ends_at = None
        run.conclusion = (
            "cancelled" if pipeline.is_cancelled else "failure" if failed else "success"
        )
    else:
        run.change(next((s for s in ("in_progress", "waiting") if s in statuses), "queued"), now)
