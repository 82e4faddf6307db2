"""What GitHub last said about the watched runs, their jobs, and the runners.

A read that fails leaves the last answer in place, so an error is never taken for an empty queue.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from provisioner.errors import Denied, InputError, ProvisionerError
from provisioner.github.limiter import Meter
from provisioner.github.records import Job, Runner, RunState
from provisioner.github.runs import MOST_OTHER_RUNS, Runs
from provisioner.github.transport import FEW_TRIES, ONE_TRY
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.rule import Facts
from provisioner.lifecycle.serve.read_budget import ReadBudget
from provisioner.model.lease import MANUAL, Run
from provisioner.runtime.threads import gather

# Even a 304 counts towards GitHub's limit for a minute, most of which launches may need.
_LISTS_A_ROUND, _LISTS_WHILE_LAUNCHING, _URGENT_LISTS = 25, 5, 10
_OTHER_RUNS_LAST_S = 10


@dataclass(eq=False)
class WatchedRun:
    id: str
    state: RunState
    jobs: list[Job] = field(default_factory=list)  # These are of its latest attempt.
    read_at: float = 0  # This is when the jobs were asked for, and 0 until they have been read.
    attempt: int | None = None
    attempt_lock: threading.Lock = field(default_factory=threading.Lock)
    is_over: bool = False  # It has completed, and its jobs have been read since.


class QueueSnapshot:
    def __init__(self, context: Context, workflows: Collection[str]) -> None:
        """With no workflows, it watches only this process's own run."""
        self._context = context
        self._reader, meter = _choose_a_token(context)
        self._budget = ReadBudget(meter, context.clock)
        self._due = {"runs": 0.0, "runners": 0.0}
        self._others: tuple[float, Mapping[str, list[Job]]] = (0, {})
        self._others_lock = threading.Lock()
        own = context.settings.run
        self.own = self._reader.state(own.id, FEW_TRIES) if own.id != MANUAL else None
        self.is_companion = not workflows
        self._watches = _filter_for(context, workflows, self.own)
        self.runs: dict[str, WatchedRun] = {}
        if self.is_companion and self.own:
            self.runs[own.id] = WatchedRun(own.id, self.own, attempt=own.attempt)
        self.unfinished: Collection[str] = ()  # This also has the runs that are not watched.
        self.runs_read_at = 0.0
        self.runners: dict[str, Runner] = {}
        self.runners_read_at = 0.0
        self.trouble: ProvisionerError | None = None  # A read failed in the last round.

    def refresh(
        self, urgent: Collection[str], expected: Collection[str], *, launching: bool, is_rush: bool
    ) -> None:
        """Reads what is due. The urgent runs come first, and the expected runners should exist.

        In a rush, new jobs have just been found, and the reads that were kept back are spent.
        """
        before, self.trouble = self.trouble, None
        self.runs = {run_id: run for run_id, run in self.runs.items() if not run.is_over}
        # The runners come first, so that a job which takes one is never older news than that.
        self._when_due("runners", lambda: self._read_runners(expected))
        if not self.is_companion:
            self._when_due("runs", self._read_runs)
        affordable = self._budget.left() if is_rush else self._budget.left_for_routine()
        most = min(affordable, _LISTS_WHILE_LAUNCHING if launching else _LISTS_A_ROUND)
        oldest = sorted(self.runs.values(), key=lambda run: run.read_at)
        first = [run for run in oldest if run.id in urgent or not run.read_at][:_URGENT_LISTS]
        if self._budget.left() < -_URGENT_LISTS * 10:
            first = []
        rest = [run for run in oldest if run not in first][: max(0, most)]
        gather(self._read_jobs, first + rest)
        if self.trouble and not before:
            self._context.log.info(f"GitHub could not be read; trying again. {self.trouble}")

    def is_short_of_reads(self) -> bool:
        return self._budget.is_short()

    def all_read_since(self, moment: float) -> bool:
        lists = [run.read_at for run in list(self.runs.values())]
        return min(lists if self.is_companion else [*lists, self.runs_read_at]) >= moment

    def jobs_by_runner(self) -> dict[str, Job]:
        runs = list(self.runs.values())
        return {job.runner_name: job for run in runs for job in run.jobs if job.runner_name}

    def facts(self, since: float) -> Facts:
        """Returns what the ending rule needs. The runs that are not watched are read for it."""
        with self._others_lock:
            now = self._context.clock.now()
            if self._others[0] < max(since, now - _OTHER_RUNS_LAST_S):
                others = self._reader.unfinished_jobs(
                    FEW_TRIES, apart_from=list(self.runs), most=MOST_OTHER_RUNS
                )
                self._others = now, others
            jobs = {**self._others[1], **{run.id: run.jobs for run in list(self.runs.values())}}
        return Facts(now=now, jobs=jobs, unfinished=jobs.keys())

    def latest_attempt(self, run: WatchedRun) -> Run:
        with run.attempt_lock:  # The run's launches share one look-up.
            if run.attempt is None or (run.state.knows_attempt and not self.is_companion):
                run.attempt = self._reader.attempt_of(run.id, run.state, FEW_TRIES)
            return Run(run.id, run.attempt or 1)

    def _when_due(self, what: str, read: Callable[[], None]) -> None:
        if self._context.clock.now() >= self._due[what]:
            with self._noting_trouble():
                read()

    @contextmanager
    def _pacing(self, what: str) -> Iterator[None]:
        """Sets when the list is next due, by what reading it has cost."""
        began, reads = self._context.clock.now(), self._budget.reads
        yield
        self._due[what] = began + self._budget.pause_after(self._budget.reads - reads)

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except Denied:
            raise
        except ProvisionerError as error:
            self.trouble = error

    def _read_runners(self, expected: Collection[str]) -> None:
        github, began = self._context.github, self._context.clock.now()
        with self._pacing("runners"):
            found = {runner.name: runner for runner in github.all_runners(ONE_TRY)}
        if github.is_paged:  # Pages shift while they are read, so a runner can fall between two.
            missing = [name for name in expected if name not in found]
            again = gather(lambda name: github.runner(name, None, ONE_TRY), missing)
            found |= {runner.name: runner for runner in again if runner}
        self.runners, self.runners_read_at = found, began

    def _read_runs(self) -> None:
        with self._pacing("runs"):
            began, listed = self._context.clock.now(), self._reader.unfinished(ONE_TRY)
        for run_id, state in listed.items():
            if self._watches(state):
                self.runs.setdefault(run_id, WatchedRun(run_id, state)).state = state
        # A run can change its status between the lists, so its own record says if it is over.
        gather(self._read_unlisted, [run for run in self.runs.values() if run.id not in listed])
        self.unfinished = {*listed, *(run.id for run in self.runs.values() if not run.is_over)}
        self.runs_read_at = began

    def _read_unlisted(self, run: WatchedRun) -> None:
        with self._unless_deleted(run):
            run.state = self._reader.state(run.id, ONE_TRY)
            if run.state.finished:
                run.jobs = self._reader.latest_jobs(run.id, ONE_TRY)
                run.read_at, run.is_over = self._context.clock.now(), True

    def _read_jobs(self, run: WatchedRun) -> None:
        with self._unless_deleted(run):
            if not run.is_over:
                began, jobs = self._context.clock.now(), self._reader.latest_jobs(run.id, ONE_TRY)
                # The jobs of a new attempt have new ids.
                if not self.is_companion and {j.id for j in run.jobs} - {j.id for j in jobs}:
                    run.attempt = None
                run.jobs, run.read_at = jobs, began

    @contextmanager
    def _unless_deleted(self, run: WatchedRun) -> Iterator[None]:
        with self._noting_trouble():
            try:
                yield
            except Denied:
                if self.is_companion:
                    raise
                self._reader.check_readable(ONE_TRY)  # This raises if the token is at fault.
                run.jobs, run.is_over = [], True


def _choose_a_token(context: Context) -> tuple[Runs, Meter]:
    """Returns a reader with the first token that may read jobs. A workflow's has a lower limit."""
    settings, denial = context.settings, Denied()
    for token in filter(None, (settings.token, settings.workflow_token)):
        runs, meter = context.github.runs_with(token)
        try:
            runs.check_readable(FEW_TRIES)
        except Denied as error:
            denial = error
        else:
            return runs, meter
    raise Denied(
        f"Serve cannot read the jobs that it is to serve. {denial.cause}",
        context.settings.front_end.choose(
            action="Give 'github-token' the Actions (read) permission, or the job 'actions: read'.",
            command="Give GH_TOKEN, or the app, the Actions (read) permission.",
        ),
    )


def _filter_for(
    context: Context, names: Collection[str], own: RunState | None
) -> Callable[[RunState], bool]:
    """Returns the test for a watched run. A dispatcher never watches runs of its own workflow."""
    is_all = any(name.lower() == "all" for name in names)
    known = context.github.workflows.all(FEW_TRIES) if names and not is_all else []
    for name in () if is_all else names:
        if not any(workflow.is_called(name) for workflow in known):
            setting = context.settings.front_end.name_of("workflows")
            raise InputError(
                f"{setting} has {name!r}, which is no workflow of {context.settings.repository}.",
                f"Give 'all', or any of: {', '.join(repr(workflow.name) for workflow in known)}.",
            )
    ids = {workflow.id for workflow in known if any(map(workflow.is_called, names))}
    own_id = own.workflow_id if own else None
    return lambda run: (is_all or run.workflow_id in ids) and run.workflow_id != own_id
