"""Reports the stranded jobs and, if asked, cancels their runs and re-runs every job."""

from contextlib import suppress
from dataclasses import dataclass

from provisioner.errors import ProvisionerError
from provisioner.github.records import Job, RunState
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.reap.stranded import (
    QUEUED_TOO_LONG_S,
    RunnerSupply,
    StrandedRun,
    describe,
    find_stranded,
)
from provisioner.model.lease import Run
from provisioner.runtime.threads import gather

_REPEATS = ", which repeats the jobs that had succeeded"
# A cancelled run still runs its always() jobs, such as stop, and only then can be re-run.
_LONGEST_CANCEL_S = 420
_POLL_S = 5
# If no job of a cancelled run has been running for this long, the rest will never get a runner.
_STUCK_AFTER_S = 60
_WORKFLOWS_OWN_ACTOR = "github-actions[bot]"


@dataclass(frozen=True, kw_only=True)
class StrandedJob:
    run_id: str
    job: Job
    rescued: bool
    outcome: str


def check_queue(
    context: Context,
    supply: RunnerSupply,
    problems: list[str],
    *,
    searched_all: bool,
    rescuing: bool,
    dry_run: bool,
) -> list[StrandedJob]:
    """Returns the stranded jobs, and rescues them if asked. A failed rescue becomes a problem."""
    blind = None
    if not searched_all:
        blind = "a place could not be searched, and the machine may be there"
    elif supply.runners is None:
        blind = "the runners could not be read, and one of them may take the job"

    def settle(stranded: StrandedRun) -> tuple[bool, str]:
        by_hand = (
            f"Cancel it and re-run all its jobs at {context.github.runs.link(stranded.run_id)}"
        )
        if reason := blind or (rescuing and _obstacle(stranded)):
            return False, f"The run is not rescued: {reason}. {by_hand}"
        if not rescuing:
            return False, f"{by_hand} or give reap {context.settings.front_end.name_of('rescue')}."
        if dry_run:
            return False, f"The run would be cancelled and re-run{_REPEATS}."
        try:
            done = _rescue(context, stranded)
        except ProvisionerError as error:
            problems.append(f"Run {stranded.run_id} could not be rescued. {error}")
            return False, "The rescue failed."
        if not done:
            return False, "The run has since moved on."
        return True, f"The run was cancelled and re-run{_REPEATS}."

    def handle(stranded: StrandedRun) -> list[StrandedJob]:
        lines = [describe(job, stranded, context) for job in stranded.jobs]
        rescued, outcome = settle(stranded)
        for line in lines:
            context.log.warn(f"{line} {outcome}")
        return [
            StrandedJob(run_id=stranded.run_id, job=job, rescued=rescued, outcome=outcome)
            for job in stranded.jobs
        ]

    context.log.waiting("Looking for queued jobs")
    return [job for jobs in gather(handle, find_stranded(context, supply)) for job in jobs]


def _obstacle(stranded: StrandedRun) -> str | None:
    """Returns why the run must be left as it is, or None if it can be rescued."""
    if _was_rescued(stranded):
        return "it has been rescued once already"
    if any(job.status == "in_progress" for job in stranded.all_jobs):
        return "another job of it is running"
    # A cancel would reject what the reviewers are deciding on.
    if "waiting" in (stranded.run.status, *(job.status for job in stranded.all_jobs)):
        return "a job of it awaits approval"
    return None


def _rescue(context: Context, stranded: StrandedRun) -> bool:
    """Cancels and re-runs the run. Returns False if it has moved on since it was read."""
    runs, run_id, attempt = context.github.runs, stranded.run_id, stranded.run.attempt
    # Reap may have read it a while ago, and a cancellation cannot be taken back.
    if runs.jobs(Run(run_id), FEW_TRIES) != stranded.all_jobs:
        return False
    runs.cancel(run_id, FEW_TRIES)
    by_hand = f"It was cancelled; re-run all its jobs at {runs.link(run_id)}"
    has_ended = False
    try:
        if has_ended := _await_the_end(context, run_id, attempt).attempt <= attempt:
            runs.rerun(run_id, FEW_TRIES)
    except ProvisionerError as error:
        # A re-run whose reply was lost is refused the second time.
        with suppress(ProvisionerError):
            state = runs.state(run_id, FEW_TRIES)
            if state.attempt > attempt or (has_ended and not state.finished):
                return True
        raise ProvisionerError(str(error), by_hand) from None
    return True


def _await_the_end(context: Context, run_id: str, attempt: int) -> RunState:
    """Waits until the cancelled run is over.

    A job with always() survives the cancel, even while it only queues for a lost machine. Such a
    job is cancelled by force, but never while another is running, since that may be stop.
    """
    runs, clock = context.github.runs, context.clock
    began_at = quiet_since = clock.now()
    while (state := runs.state(run_id, FEW_TRIES)).attempt <= attempt and not state.finished:
        if clock.now() > began_at + _LONGEST_CANCEL_S:
            raise ProvisionerError("It is taking long to end.")
        if any(job.status == "in_progress" for job in runs.jobs(Run(run_id), FEW_TRIES)):
            quiet_since = clock.now()
        elif clock.now() >= quiet_since + _STUCK_AFTER_S:
            context.log.info(f"A job of run {run_id} survived the cancel; cancelling by force.")
            runs.force_cancel(run_id, FEW_TRIES)
            quiet_since = clock.now()
        clock.sleep(_POLL_S)
    return state


def _was_rescued(stranded: StrandedRun) -> bool:
    """Returns whether the run was rescued before, judging by the marks that a rescue leaves."""

    def was_given_up(job: Job) -> bool:
        known = job.completed_at and job.created_at
        waited_s = (job.completed_at or 0) - (job.created_at or 0)
        unserved = job.conclusion == "cancelled" and job.runner_name is None
        return unserved and (not known or waited_s >= QUEUED_TOO_LONG_S)

    run = stranded.run
    by_a_workflow = run.attempt > 1 and run.triggered_by == _WORKFLOWS_OWN_ACTOR
    # Where GitHub does not give the attempt, any job may be of an earlier one.
    earlier = [j for j in stranded.all_jobs if j.attempt < run.attempt or not run.knows_attempt]
    return by_a_workflow or any(map(was_given_up, earlier))
