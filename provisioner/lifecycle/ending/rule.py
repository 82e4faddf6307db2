"""The one rule that says whether a machine may be ended. It does no input or output.

It asks five questions, and the first that gets a yes decides:

1. Is the machine beyond use: forced, expired, stopped, or at the end of its hold? Then it is ended.
2. Is it held, because its job has failed? Then it is spared, whoever has named it.
3. Does a job run on it? Then it is spared, unless the job's own run is giving it up.
4. May a job still come for it? Then it is spared. The purpose says whose jobs count.
5. Has GitHub left one of those open? Then it is spared if the purpose needs proof.

GitHub sometimes lists a working runner as idle, and a finished one as busy. So a runner is judged
both by its own entry and by the jobs that name it. A shared machine is working while any of its
runners is, even with a job of the run that gives it up.
"""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import chain

from provisioner.github.records import Job, Runner
from provisioner.lifecycle.supply.record import MachineRecord, Phase, RunnerRecord
from provisioner.model import Machine
from provisioner.model.lease import Lease, Run
from provisioner.runtime.clock import format_duration, format_time

# The machine's own deadline gets the first chance before a reaper, and clocks may differ.
EXPIRY_GRACE_S = 300
# GitHub can go on calling a runner busy for a while after its job has ended.
_BUSY_LAG_S = 60


class Purpose(Enum):
    """This says why the machine's end is asked for."""

    FORCED = auto()  # A person has said that nothing is to be spared.
    GIVEN_UP = auto()  # Its run has named it to stop, or its start is rolling back.
    UNNAMED = auto()  # Its run is stopping, and has not said which machines it means.
    EARLIER_ATTEMPT = auto()  # Stop was given its label, as that is in a later attempt.
    UNWANTED = auto()  # The start or the serve that looks after it has no use for it.
    ABANDONED = auto()  # A reaper has found it.

    @property
    def needs_proof(self) -> bool:
        """Returns whether silence spares the machine. The others will not be asked for again."""
        return self in (Purpose.UNWANTED, Purpose.ABANDONED)


@dataclass(frozen=True, kw_only=True)
class Facts:
    """This is what GitHub has said of one repository. What is missing is not known."""

    now: float
    own_runner: str | None = None  # This process runs on that runner.
    looked_up: Container[str] = ()  # The records of these runners are up to date.
    jobs: Mapping[str, Sequence[Job]] = field(default_factory=dict)  # The keys are runs' ids.
    unfinished: Collection[str] | None = None  # The jobs of these unfinished runs have been read.
    # For each run that was asked about, this says why it may be live, or is None if it is over.
    live_runs: Mapping[Run, str | None] = field(default_factory=dict)
    is_denied: bool = False  # We may not read the jobs, so asking again would not help.

    @cached_property
    def by_runner(self) -> Mapping[str | None, Sequence[Job]]:
        found: dict[str | None, list[Job]] = {}
        for job in chain.from_iterable(self.jobs.values()):
            found.setdefault(job.runner_name, []).append(job)
        return found

    def has_other_jobs(self, run: Run) -> bool:
        """Returns whether a job of the run is unfinished, apart from the one that is asking."""
        unfinished = [job for job in self.jobs.get(run.id, ()) if not job.finished]
        if len(unfinished) != 1:
            return bool(unfinished)
        name = unfinished[0].runner_name
        could_be_this = unfinished[0].status == "in_progress" and not run.owns(name or "")
        return not (could_be_this or (name and name == self.own_runner))


class Basis(Enum):
    MACHINE = auto()  # Nothing that GitHub could say would change the verdict.
    HOLD = auto()
    JOB = auto()  # A job runs on it.
    FACTS = auto()
    SILENCE = auto()  # An answer that has not come could change the verdict.


@dataclass(frozen=True)
class Verdict:
    subject: Machine | Runner
    end: bool
    reason: str
    basis: Basis = Basis.FACTS


def verdict(record: MachineRecord, facts: Facts, purpose: Purpose) -> Verdict:
    machine = record.machine
    if reason := _why_beyond_use(record, facts, purpose):
        return Verdict(machine, True, reason, Basis.MACHINE)
    if until := record.held_until:
        reason = f"it is held after a failure, until {format_time(until)}"
        return Verdict(machine, False, reason, Basis.HOLD)
    for runner in _runners_of(record, facts):
        if reason := _why_working(runner, record.lease, facts, purpose):
            return Verdict(machine, False, reason, Basis.JOB)
    if reason := _why_awaited(record, facts, purpose):
        return Verdict(machine, False, reason)
    if not _is_proven(record, facts, purpose):
        reason = "whether it has a job could not be read"
        return Verdict(machine, not purpose.needs_proof, reason, Basis.SILENCE)
    is_of_a_finished_run = purpose is Purpose.ABANDONED and not record.lease.served_run
    reason = f"run {record.lease.run.id} has completed"
    return Verdict(machine, True, reason if is_of_a_finished_run else "it has nothing to do")


def _runners_of(record: MachineRecord, facts: Facts) -> list[RunnerRecord]:
    """A job can name a runner of a shared machine that GitHub no longer lists."""
    return [*record.runners, *record.others_among(facts.by_runner)]


def _why_beyond_use(record: MachineRecord, facts: Facts, purpose: Purpose) -> str | None:
    overdue_s = facts.now - record.lease.expires.timestamp()
    if purpose is Purpose.FORCED:
        return "nothing is to be spared"
    if overdue_s >= (EXPIRY_GRACE_S if purpose is Purpose.ABANDONED else 0):
        return f"its lease expired {format_duration(overdue_s)} ago"
    if record.phase is Phase.HELD and record.is_live:
        is_over = facts.now >= (record.held_until or 0)
        return record.why_not_held or "its hold is over" if is_over else None
    if record.machine.holds_results:
        # It has no runner, and even once it has stopped its run may want its files.
        return "its run has given it up" if purpose is Purpose.GIVEN_UP else None
    if not record.is_live:
        return "it is stopped"
    if record.has_surely_failed:
        return "its boot has failed"
    is_done = record.has_done_its_job and not record.may_be_held
    return "its job is over" if purpose is Purpose.UNWANTED and is_done else None


def _why_working(runner: RunnerRecord, lease: Lease, facts: Facts, purpose: Purpose) -> str | None:
    jobs = facts.by_runner.get(runner.name) or ([runner.job] if runner.job else [])
    # A run that gives a machine up means its own job there to end too.
    given_up_by = None if purpose.needs_proof or lease.share else lease.run.id
    for job in jobs:
        if not job.finished and job.run_id != given_up_by:
            whose = "its run" if job.run_id == lease.run.id else "another run"
            return f"its runner is busy with a job of {whose} ({job.run_id})"
    if runner.listed is None or not runner.listed.busy:
        return None
    one_job = not runner.listed.takes_many_jobs if lease.one_job is None else lease.one_job

    def explains_it(job: Job) -> bool:
        is_recent = facts.now - (job.completed_at or facts.now) < _BUSY_LAG_S
        return one_job or (job.run_id == given_up_by and is_recent)

    if any(map(explains_it, jobs)):
        return None
    if given_up_by is None:
        return "its runner is busy"
    if given_up_by not in facts.jobs:
        return "its runner is busy, and GitHub did not say with whose job"
    return "its runner is busy with a job of another run"


def _why_awaited(record: MachineRecord, facts: Facts, purpose: Purpose) -> str | None:
    lease = record.lease
    if purpose in (Purpose.UNNAMED, Purpose.EARLIER_ATTEMPT):
        if not _may_a_sibling_need_it(record, facts, purpose):
            return None
        return (
            f"other jobs of this run are unfinished and may need its label {lease.label!r}; "
            "give stop that label to end it"
        )
    is_drained = record.has_seats and record.phase is Phase.DRAINING and purpose.needs_proof
    if is_drained and any(runner.listed and not runner.is_removed for runner in record.runners):
        return "it has been sent another runner"
    if purpose is not Purpose.ABANDONED:
        return None
    if lease.served_run:
        is_awaited = _is_a_job_queued_for_it(record, lease.served_run, facts)
        return "it was served, and a job is queued for it" if is_awaited else None
    if reason := facts.live_runs.get(lease.run):
        return reason
    if lease.run.id in (facts.unfinished or ()):
        return f"run {lease.run.id} is still listed as unfinished"
    # A run that has used the runner may have more jobs for it.
    for job in (j for r in _runners_of(record, facts) for j in facts.by_runner.get(r.name, ())):
        return f"a job of run {job.run_id} names its runner"
    return None


def _may_a_sibling_need_it(record: MachineRecord, facts: Facts, purpose: Purpose) -> bool:
    lease = record.lease
    if not facts.has_other_jobs(lease.run):
        return False
    unfinished = [job for job in facts.jobs[lease.run.id] if not job.finished]
    if any(job.runner_name in record.runner_names for job in unfinished):
        return True
    if _has_left(record, facts):
        return False
    if purpose is Purpose.EARLIER_ATTEMPT or not _is_looked_up(record, facts):
        return any(any(map(lease.answers_to, job.labels)) for job in unfinished)
    return True


def _is_a_job_queued_for_it(record: MachineRecord, launched_for: Run, facts: Facts) -> bool:
    if record.phase is Phase.DRAINING:
        return False
    queued = [job for job in facts.by_runner.get(None, ()) if job.status == "queued"]
    label = record.lease.label.lower()
    if record.has_seats and any(x.lower().startswith(label) for job in queued for x in job.labels):
        return True
    if listed := [runner.listed for runner in record.runners if runner.listed]:
        return any(runner.has_labels(job.labels) for runner in listed for job in queued)
    # A machine in a cluster's queue is not registered yet.
    return any(job.run_id == launched_for.id for job in queued)


def _is_proven(record: MachineRecord, facts: Facts, purpose: Purpose) -> bool:
    """Returns whether everything is known that could spare the machine."""
    if record.may_be_held:
        return False
    if purpose is Purpose.GIVEN_UP:
        return True  # What the run has named goes unless it is known to be working.
    if purpose is Purpose.UNWANTED:
        return facts.unfinished is not None or facts.is_denied
    if purpose is Purpose.ABANDONED:
        is_run_known = bool(record.lease.served_run) or record.lease.run in facts.live_runs
        return is_run_known and facts.unfinished is not None and _is_looked_up(record, facts)
    if record.lease.run.id in facts.jobs:
        return _is_looked_up(record, facts)
    return _has_left(record, facts)


def _is_looked_up(record: MachineRecord, facts: Facts) -> bool:
    return all(name in facts.looked_up for name in record.runner_names)


def _has_left(record: MachineRecord, facts: Facts) -> bool:
    """Returns whether the machine's runners have done their one job and gone.

    A lease that says that its runner takes many jobs may be of one that registers as it boots.
    """
    is_missing = _is_looked_up(record, facts) and not any(r.listed for r in record.runners)
    return is_missing and bool(record.runner_names) and record.lease.one_job is not False
