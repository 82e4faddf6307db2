"""Reporting stranded jobs and, if asked, rescuing their runs."""

from dataclasses import dataclass

from provisioner.errors import ProvisionerError
from provisioner.github.records import Job
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.reap.rescue import obstacle, rescue
from provisioner.lifecycle.reap.stranded import RunnerSupply, StrandedRun, describe, find_stranded
from provisioner.runtime.threads import gather

_REPEATS = ", which repeats the jobs that had succeeded"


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
        if reason := blind or (rescuing and obstacle(stranded)):
            return False, f"The run is not rescued: {reason}. {by_hand}"
        if not rescuing:
            return False, f"{by_hand} or give reap {context.settings.front_end.name_of('rescue')}."
        if dry_run:
            return False, f"The run would be cancelled and re-run{_REPEATS}."
        try:
            done = rescue(context, stranded)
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
