"""Reads from GitHub what the ending rule needs. Each answer is known as soon as it arrives."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.client import GitHub
from provisioner.github.records import Job, Runner, RunState
from provisioner.github.runs import MOST_OTHER_RUNS
from provisioner.github.transport import FEW_TRIES, RetryPolicy
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.held import Holds
from provisioner.lifecycle.ending.rule import Facts, Purpose
from provisioner.lifecycle.supply.record import MachineRecord, Phase, by_repository
from provisioner.model import Place
from provisioner.model.lease import MANUAL, Run
from provisioner.runtime.threads import gather, spawn

LONGEST_WAIT_S = 30
_WITHIN_THE_WAIT = RetryPolicy(attempts=6, timeout_s=10, longest_hold_s=20)
_BUSY_POLL_S = 5


@dataclass
class _Answers:
    """This holds what has been read of one repository."""

    github: GitHub
    states: dict[str, RunState | ProvisionerError] = field(default_factory=dict)
    live_runs: dict[Run, str | None] = field(default_factory=dict)
    # These runs' jobs were asked for by the run's id, and the others' by listing the runs.
    asked: dict[str, Future[None]] = field(default_factory=dict)
    jobs: dict[str, list[Job]] = field(default_factory=dict)
    others: dict[str, list[Job]] | None = None
    others_lock: threading.Lock = field(default_factory=threading.Lock)
    is_denied: bool = False


class Snapshot:
    """This reads each thing once, unless it is told to read the jobs again. It never raises.

    With a time budget it reads only the runners in question and the newest runs, since every step
    of every workflow shares one limit of requests.
    """

    def __init__(
        self, context: Context, *, has_time_budget: bool, places: Collection[Place] = ()
    ) -> None:
        """The places are searched for an entry's other held machines."""
        self._context = context
        self.has_time_budget = has_time_budget
        self._retries = _WITHIN_THE_WAIT if has_time_budget else FEW_TRIES
        self._holds = Holds(context, self._retries)
        self._places = places
        self._lock = threading.Lock()
        self._answers: dict[str, _Answers] = {}
        self._lists: dict[str, dict[str, Runner] | None] = {}  # The keys are GitHub's scopes.
        self.looked_up: set[str] = set()
        self.failure: ProvisionerError | None = None  # A read that the rule needs failed with this.

    def facts(self, repository: str) -> Facts:
        answers = self._of(repository)
        others = answers.others
        return Facts(
            now=self._context.clock.now(),
            own_runner=self._context.settings.own_runner,
            looked_up=frozenset(self.looked_up),
            jobs={**(others or {}), **answers.jobs},
            unfinished=None
            if others is None or answers.asked.keys() - answers.jobs.keys()
            else others.keys(),
            live_runs=dict(answers.live_runs),
            is_denied=answers.is_denied,
        )

    def read(self, machines: Mapping[MachineRecord, Purpose]) -> None:
        settings = self._context.settings
        if settings.token or settings.workflow_token:
            for repository, records in by_repository(machines).items():
                if self.has_time_budget:
                    self._read_little(repository, {record: machines[record] for record in records})
                else:
                    self._read_all(repository, records)
        # This comes last, so that a job which has ended meanwhile is seen either way.
        try:
            self._holds.look(machines, self._places)
        except ProvisionerError as error:
            self.failure = self.failure or error

    def read_jobs_again(self, records: Iterable[MachineRecord]) -> None:
        for repository, own in by_repository(records).items():
            answers = self._of(repository)
            runs = {record.lease.run for record in own if record.lease.run.id in answers.asked}
            reads = [spawn(partial(self._read_jobs, answers, run)) for run in runs]
            self._read_other_runs(repository, again=True)
            wait(reads)
            # A serve may have sent a shared machine another runner meanwhile.
            if shared := [record for record in own if record.has_seats]:
                self.looked_up.difference_update(record.lease.runner for record in shared)
                self._look_up(repository, shared)

    def ask_jobs(self, repository: str, run: Run) -> Future[None]:
        """Begins to read the run's jobs in the background, unless that has been done."""
        answers = self._of(repository)
        with self._lock:
            if run.id not in answers.asked:
                answers.asked[run.id] = spawn(partial(self._read_jobs, answers, run))
            return answers.asked[run.id]

    def runners(self, repository: str, expected: Collection[str] = ()) -> dict[str, Runner] | None:
        """Returns all the repository's runners by name, or None if they cannot be read."""
        github = self._of(repository).github
        scope = github.scope.lower()
        if scope not in self._lists:
            try:
                self._lists[scope] = _all_runners(github, expected, self._retries)
            except ProvisionerError as error:
                self._context.log.warn(
                    f"Without the list of runners, machines are reaped by expiry only. {error}"
                )
                self._lists[scope] = None
        return self._lists[scope]

    def read_runs(self, runs: Iterable[tuple[str, Run]]) -> None:
        def read(repository: str, run_id: str) -> None:
            answers = self._of(repository)
            try:
                answers.states[run_id] = answers.github.runs.state(run_id, self._retries)
            except ProvisionerError as error:
                answers.states[run_id] = error

        keys = {(repository.lower(), run.id) for repository, run in runs if run.id != MANUAL}
        gather(lambda key: read(*key), sorted(k for k in keys if k[1] not in self._of(k[0]).states))

    def why_live(self, repository: str, run: Run, *, quiet: bool = False) -> str | None:
        """Returns why a run that has been read may be live, or None if it is known to be over."""
        if run.id == MANUAL:
            return "it was started by hand, so only its expiry ends it"
        state = self._of(repository).states[run.id]
        if isinstance(state, ProvisionerError):
            if not quiet:
                self._context.log.warn(
                    f"What belongs to a run that cannot be read is kept. {state}"
                )
            return f"run {run.id} could not be looked up"
        if self._is_stale(state, repository, run):
            return f"attempt {run.attempt} of run {run.id} is newer than GitHub's answer"
        return None if state.finished else f"run {run.id} is {state.status.replace('_', ' ')}"

    def _of(self, repository: str) -> _Answers:
        with self._lock:
            if repository.lower() not in self._answers:
                self._answers[repository.lower()] = _Answers(self._context.github.of(repository))
            return self._answers[repository.lower()]

    def _read_all(self, repository: str, records: list[MachineRecord]) -> None:
        live_runs = self._of(repository).live_runs
        runs = {record.lease.run for record in records if not record.lease.served_run}
        self.read_runs((repository, run) for run in runs)
        live_runs |= {run: self.why_live(repository, run) for run in runs}
        records = [r for r in records if r.lease.served_run or not live_runs[r.lease.run]]
        names = [name for record in records for name in record.runner_names]
        if records and (listed := self.runners(repository, names)) is not None:
            self._show(records, listed)
            self._read_other_runs(repository)

    def _read_little(self, repository: str, machines: Mapping[MachineRecord, Purpose]) -> None:
        records, answers = list(machines), self._of(repository)
        runs = {record.lease.run.id: record.lease.run for record in records}
        if len(runs) == 1:  # The jobs are read beside the runners, to save time.
            self.ask_jobs(repository, *runs.values())
        is_listed = self._look_up(repository, records)
        in_doubt = [
            record
            for record in records
            if not is_listed
            or machines[record].needs_proof
            or any(r.listed for r in record.runners)
        ]
        unnamed = [record for record in records if machines[record] is not Purpose.GIVEN_UP]
        wait([self.ask_jobs(repository, record.lease.run) for record in (*in_doubt, *unnamed)])
        taken = self.facts(repository).by_runner
        # GitHub can list a working runner as idle, and then only its job shows that it is not.
        if not answers.is_denied and any(
            machines[record].needs_proof or not (record.lease.one_job and name in taken)
            for record in in_doubt
            for name in record.runner_names
        ):
            self._read_other_runs(repository)
        # Without the jobs, only time tells a working runner from one whose job has just ended.
        clock = self._context.clock
        deadline = clock.now() + LONGEST_WAIT_S - _BUSY_POLL_S
        unread = [record for record in records if record.lease.run.id not in answers.jobs]
        while is_listed and clock.now() < deadline and any(r.phase is Phase.BUSY for r in unread):
            clock.sleep(_BUSY_POLL_S)
            self._look_up(repository, unread)

    def _look_up(self, repository: str, records: Sequence[MachineRecord]) -> bool:
        if self._context.settings.token is None:
            return False
        try:
            self._show(records, runners_of(self._of(repository).github, records, self._retries))
        except ProvisionerError as error:
            self.failure = error
            return False
        return True

    def _show(self, records: Iterable[MachineRecord], listed: Mapping[str, Runner]) -> None:
        for record in records:
            record.see_all_runners(listed, self._context.clock.now())
            self.looked_up.update(record.runner_names)

    def _read_jobs(self, answers: _Answers, run: Run) -> None:
        try:
            answers.jobs[run.id] = answers.github.runs.jobs(run, self._retries)
        except ProvisionerError as error:
            answers.is_denied |= isinstance(error, Denied)
            self.failure = self.failure or error

    def _read_other_runs(self, repository: str, *, again: bool = False) -> None:
        answers, log = self._of(repository), self._context.log
        most = MOST_OTHER_RUNS if self.has_time_budget else None
        with answers.others_lock:
            if answers.is_denied or (answers.others is not None and not again):
                return
            try:
                answers.others = answers.github.runs.unfinished_jobs(
                    self._retries, apart_from=list(answers.asked), most=most
                )
            except ProvisionerError as error:
                answers.is_denied |= isinstance(error, Denied)
                answers.others = None
                if self.has_time_budget:
                    log.info(f"The jobs of other runs could not be read. {error}")
                else:
                    log.warn(
                        f"Without the unfinished jobs, machines are reaped by expiry only. {error}"
                    )

    def _is_stale(self, state: RunState, repository: str, run: Run) -> bool:
        """Returns whether the answer may be from before the re-run that made this attempt."""
        if state.knows_attempt or run.attempt == 1 or not state.finished:
            return state.knows_attempt and state.attempt < run.attempt
        try:
            return not self._of(repository).github.runs.has_finished(run, self._retries)
        except ProvisionerError:
            return True


def runners_of(
    github: GitHub, records: Sequence[MachineRecord], retries: RetryPolicy
) -> dict[str, Runner]:
    """Returns at least the machines' runners. Only the whole list shows all of a shared one's."""
    if any(record.has_seats for record in records):
        return _all_runners(github, [n for record in records for n in record.runner_names], retries)
    return github.look_up({r.name: r.claim.runner_id for m in records for r in m.runners}, retries)


def _all_runners(
    github: GitHub, expected: Collection[str], retries: RetryPolicy
) -> dict[str, Runner]:
    found = {runner.name: runner for runner in github.all_runners(retries)}
    # Pages shift while they are read, and a busy runner must not pass for a gone one.
    if github.is_paged and not found.keys() >= set(expected):
        found |= {runner.name: runner for runner in github.all_runners(retries)}
    return found
