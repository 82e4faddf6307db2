"""What GitHub last said about the watched runs, their jobs, and the runners.

A read that fails leaves the last answer in place, so an error is never taken for an empty queue.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace

from provisioner.errors import Denied, InputError, NotFound, Transient
from provisioner.github.records import Job, Runner, RunState
from provisioner.github.runs import MOST_OTHER_RUNS, UNDER_WAY
from provisioner.github.transport import FEW_TRIES, ONE_TRY, RetryPolicy
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.rule import Facts
from provisioner.lifecycle.serve.commons import QueueAccess
from provisioner.lifecycle.serve.watched_run import Reading, Trouble, WatchedRun
from provisioner.model import ServeOptions
from provisioner.model.lease import Run
from provisioner.runtime.threads import gather, spawn_each

# Even a 304 counts towards GitHub's limit for a minute, most of which launches may need.
_LISTS_A_ROUND, _LISTS_WHILE_LAUNCHING, _URGENT_LISTS = 25, 5, 10
_OTHER_RUNS_LAST_S = 10
# The lists by status lag anyway, and only show what is too old for the list of the newest runs.
_BY_STATUS_EVERY_S = 20
# Many repositories share the same limits, so each gets less.
_LISTS_AMONG_MANY, _BY_STATUS_AMONG_MANY_S, _BY_STATUS_WHILE_QUIET_S = 5, 60, 120
# This is real time. A list of jobs that takes longer is used by a later round.
_JOBS_WITHIN_S = 2


class QueueSnapshot:
    def __init__(self, context: Context, options: ServeOptions, access: QueueAccess) -> None:
        """With no workflows, it watches only this process's own run."""
        self._context = context
        self._reader, _ = context.github.runs_with(access.token)
        self._budget = access.budget
        self._is_one_of_many = context.settings.repositories is not None
        self._due = dict.fromkeys(("runners", "runs by status", "newest runs"), 0.0)
        self._troubles = {what: Trouble(context, f"The {what}") for what in self._due}
        self._others: tuple[float, Mapping[str, list[Job]]] = (0, {})
        self._others_lock = threading.Lock()
        own = context.settings.run
        self.is_companion = not options.workflows
        self._watches = _filter_for(context, options.workflows, access.own)
        self.runs: dict[str, WatchedRun] = {}
        if self.is_companion and access.own:
            self._watch(own.id, access.own).attempt = own.attempt
        elif options.woken_by and not self._is_one_of_many:  # No list need show it yet.
            self._look_up(options.woken_by, FEW_TRIES)
        self._by_status: dict[str, RunState] | None = None
        self._has_every_status = False
        self._readings: dict[WatchedRun, Future[Reading]] = {}
        self.unfinished: Collection[str] = ()  # This also has the runs that are not watched.
        self.runs_read_at = 0.0
        self.runners: dict[str, Runner] = {}
        self.runners_read_at = 0.0

    @property
    def is_blind(self) -> bool:
        """Returns whether a list that every run depends on cannot be read."""
        return any(trouble.has_lasted for trouble in self._troubles.values())

    def refresh(
        self,
        urgent: Collection[str],
        expected: Collection[str],
        *,
        launching: bool,
        is_rush: bool,
        is_told_of_news: bool,
    ) -> None:
        """Reads what is due. The urgent runs come first, and the expected runners should exist.

        In a rush, new jobs have just been found, and the reads that were kept back are spent.
        Where a webhook tells of new jobs, a run whose status has changed is not read out of turn.
        """
        self._drop_what_is_over()
        # The runners come first, so that a job which takes one is never older news than that.
        self._when_due("runners", lambda: self._read_runners(expected))
        if not self.is_companion:
            if not self._has_every_status:
                self._due["runs by status"] = 0
            every_s = _BY_STATUS_AMONG_MANY_S if self._is_one_of_many else _BY_STATUS_EVERY_S
            self._when_due("runs by status", self._read_by_status, every_s)
            self._when_due("newest runs", self._read_runs)
        is_rush &= not is_told_of_news
        affordable = self._budget.left() if is_rush else self._budget.left_for_routine()
        most = min(affordable, _LISTS_WHILE_LAUNCHING if launching else _LISTS_A_ROUND)
        self._read_due_jobs(urgent, most, is_told_of_news)

    def glance(self, *, is_told_of_news: bool) -> None:
        """Reads only enough to show whether a quiet repository has a queued job."""
        self._drop_what_is_over()
        if self._budget.left_for_routine() > 0:
            self._when_due("runs by status", self._read_those_under_way, _BY_STATUS_WHILE_QUIET_S)
        self._when_due("newest runs", self._read_runs)
        self._read_due_jobs((), self._budget.left_for_routine(), is_told_of_news)

    @property
    def has_been_searched(self) -> bool:
        """Returns whether each run has been read, as far as GitHub allows."""
        is_listed = self.is_companion or self._by_status is not None
        are_read = all(run.read_at or run.trouble.has_lasted for run in self.runs.values())
        return self.is_blind or (is_listed and are_read and not self._is_failing)

    @property
    def _is_failing(self) -> bool:
        return any(trouble.has_begun for trouble in self._troubles.values())

    def _drop_what_is_over(self) -> None:
        self.runs = {run_id: run for run_id, run in self.runs.items() if not run.is_over}

    def _read_due_jobs(self, urgent: Collection[str], most: int, is_told_of_news: bool) -> None:
        most = min(most, _LISTS_AMONG_MANY) if self._is_one_of_many else most
        due = [
            run for run in self.runs.values() if run.trouble.may_try and run not in self._readings
        ]
        due.sort(key=lambda run: run.asked_at)
        first = [run for run in due if run.id in urgent or (run.has_news and not is_told_of_news)]
        first = sorted(first, key=lambda run: run.id not in urgent)[:_URGENT_LISTS]
        if self._budget.left() < -_URGENT_LISTS * 10:
            first = []
        self._read_jobs(first + [run for run in due if run not in first][: max(0, most)])

    def look_at(self, run_ids: Collection[str]) -> None:
        """Begins to watch runs that no list need show yet."""

        def look(run_id: str) -> None:
            with suppress(Transient):  # It is asked for again in the next round.
                self._look_up(run_id, ONE_TRY)

        new = [run_id for run_id in run_ids if run_id not in self.runs or self.runs[run_id].is_over]
        self.runs = {run_id: run for run_id, run in self.runs.items() if run_id not in new}
        gather(look, new[:_LISTS_A_ROUND])
        for run in filter(None, map(self.runs.get, run_ids)):
            run.is_noted = True

    def is_short_of_reads(self) -> bool:
        return self._budget.is_short()

    def all_read_since(self, moment: float, is_needed: Callable[[WatchedRun], bool]) -> bool:
        """A run that cannot be read is passed over, unless it is needed."""
        runs = (run for run in list(self.runs.values()) if run.read_at < moment)
        if any(not run.trouble.has_lasted or is_needed(run) for run in runs):
            return False
        return self.is_companion or self.runs_read_at >= moment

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

    def can_hold_jobs(self) -> bool:
        return self._reader.can_hold_jobs(ONE_TRY)

    def latest_attempt(self, run: WatchedRun) -> Run:
        with run.attempt_lock:  # The run's launches share one look-up.
            if run.attempt is None or (run.state.knows_attempt and not self.is_companion):
                run.attempt = self._reader.attempt_of(run.id, run.state, FEW_TRIES)
            return Run(run.id, run.newest_attempt)

    def _look_up(self, run_id: str, retries: RetryPolicy) -> None:
        with suppress(NotFound):
            state = self._reader.state(run_id, retries)
            if self._watches(state) and not state.finished:
                self._watch(run_id, state)

    def _watch(self, run_id: str, state: RunState) -> WatchedRun:
        if run_id not in self.runs:
            trouble = Trouble(self._context, f"The jobs of run {run_id}")
            self.runs[run_id] = WatchedRun(run_id, state, trouble)
        return self.runs[run_id]

    def _when_due(self, what: str, read: Callable[[], None], every_s: float = 0) -> None:
        """Reads the list, and sets when it is next due by what that has cost."""
        began, reads = self._context.clock.now(), self._budget.reads
        if began >= self._due[what]:
            with self._troubles[what].noting():
                read()
                # Among many, the count has others' reads too, and Pace sets the pause.
                cost = 0 if self._is_one_of_many else self._budget.reads - reads
                pause_s = self._budget.pause_after(cost)
                self._due[what] = began + max(every_s, pause_s)

    def _read_runners(self, expected: Collection[str]) -> None:
        github, began = self._context.github, self._context.clock.now()
        found = {runner.name: runner for runner in github.all_runners(ONE_TRY)}
        if github.is_paged:  # Pages shift while they are read, so a runner can fall between two.
            missing = [name for name in expected if name not in found]
            again = gather(lambda name: github.runner(name, None, ONE_TRY), missing)
            found |= {runner.name: runner for runner in again if runner}
        self.runners, self.runners_read_at = found, began

    def _read_by_status(self) -> None:
        self._by_status = self._reader.listed_as_unfinished(ONE_TRY)
        self._has_every_status = True

    def _read_those_under_way(self) -> None:
        self._by_status = self._reader.listed_as_unfinished(ONE_TRY, UNDER_WAY)
        self._has_every_status = False

    def _read_runs(self) -> None:
        began = self._context.clock.now()
        listed = (self._by_status or {}) | self._reader.newest(ONE_TRY)
        for run_id, state in listed.items():
            if self._watches(state) and not state.finished:
                self._watch(run_id, state)
        for run in self.runs.values():
            run.see_in_a_list(listed.get(run.id))
        self.unfinished = {*self.runs, *(key for key, run in listed.items() if not run.finished)}
        if self._has_every_status:
            self.runs_read_at = began

    def _read_jobs(self, runs: list[WatchedRun]) -> None:
        """A run whose list hangs holds up no other."""
        for run, future in zip(runs, spawn_each(self._read_run, runs), strict=True):
            run.asked_at, self._readings[run] = self._context.clock.now(), future
        awaited = [self._readings[run] for run in runs if not run.trouble.has_lasted]
        wait(awaited, timeout=_JOBS_WITHIN_S)
        for run in [run for run, future in self._readings.items() if future.done()]:
            with run.trouble.noting():
                reading = self._readings.pop(run).result()
                run.see(reading, self._context.clock.now(), knows_attempt=self.is_companion)
            run.is_over |= run.state.finished and run.trouble.has_lasted

    def _read_run(self, run: WatchedRun) -> Reading:
        began = self._context.clock.now()
        try:
            # A run can be missing from every list, so its own record says if it is over.
            state = run.state if run.is_listed else self._reader.state(run.id, ONE_TRY)
            jobs = self._reader.latest_jobs(run.id, ONE_TRY)
        except Denied:
            if self.is_companion:
                raise
            self._reader.check_readable(ONE_TRY)  # This raises if the token is at fault.
            state, jobs = replace(run.state, status="completed"), []  # It has been deleted.
        return Reading(began, state, jobs)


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
