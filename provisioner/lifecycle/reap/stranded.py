"""Jobs that wait for a runner of ours which will never come. GitHub lets them queue for a day."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from provisioner.errors import ProvisionerError
from provisioner.github.records import Job, Runner, RunState
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.model.lease import COMMON_LABELS, Lease, Run, looks_served, names_the_run, run_of
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import gather

QUEUED_TOO_LONG_S = 600
# Each run costs a request, and a workflow's token has 1,000 an hour for the whole repository.
_MOST_RUNS = 100


@dataclass(frozen=True, kw_only=True)
class StrandedRun:
    run_id: str
    run: RunState
    jobs: list[Job]  # These are the jobs that are stranded.
    all_jobs: list[Job]  # These are the jobs of every attempt.


@dataclass(frozen=True, kw_only=True)
class RunnerSupply:
    """This holds whatever could take a job, and whatever shows that a label is ours."""

    leases: Sequence[Lease]  # This includes the leases of ended machines.
    live: Sequence[Lease]
    runners: Collection[Runner] | None
    labels: Collection[str]  # These are the labels that reap was given.


def find_stranded(context: Context, supply: RunnerSupply) -> list[StrandedRun]:
    runs, now = context.github.runs, context.clock.now()
    ours = [runner for runner in supply.runners or () if run_of(runner.name)]
    labels = {*supply.labels, *(label for runner in ours for label in runner.labels)}
    labels.update(lease.label for lease in supply.leases)
    # Serve's jobs wait for their turn, and serve itself cancels those that can get no machine.
    of_serve = {lease.label.lower() for lease in supply.leases if lease.served_run}
    of_serve.update(
        x.lower() for runner in ours if looks_served(runner.name) for x in runner.labels
    )
    traced = {lease.run.id for lease in supply.leases}

    def read_jobs(run_id: str) -> list[Job]:
        try:
            return runs.jobs(Run(run_id), FEW_TRIES)
        except ProvisionerError as error:
            context.log.warn(f"Not every run was checked for queued jobs. {error}")
            return []

    @cache
    def jobs_of_other_runs() -> list[Job]:
        try:
            failed = runs.jobs_of_failed_runs(FEW_TRIES)
        except ProvisionerError as error:
            context.log.warn(f"Not every run was checked for queued jobs. {error}")
            failed = []
        return [*failed, *(job for jobs in jobs_of.values() for job in jobs)]

    def lost_its_runner(job: Job, run: Run) -> bool:
        """A fork's job that is refused uses up a one-job runner, and may be its only trace."""
        has_run_id = names_the_run(job.labels, run.id)
        return any(
            has_run_id or set(job.labels).difference(COMMON_LABELS).intersection(taker.labels)
            for taker in jobs_of_other_runs()
            if run.owns(name := taker.runner_name or "") and not looks_served(name)
            if taker not in jobs_of[run.id]
        )

    def examine(run_id: str) -> StrandedRun | None:
        run, jobs = Run(run_id), jobs_of[run_id]
        # A re-run can come days later, when only the earlier attempt shows whose label it is.
        served = [label for job in jobs if run.owns(job.runner_name or "") for label in job.labels]
        known = {_any_attempt(label, run) for label in [*labels, *served]}.difference(COMMON_LABELS)
        by_serve = (job for job in jobs if looks_served(job.runner_name or ""))
        known -= {
            _any_attempt(x, run) for x in [*of_serve, *(x for j in by_serve for x in j.labels)]
        }

        def is_ours(job: Job) -> bool:
            is_known = any(_any_attempt(x, run) in known or run.made(x) for x in job.labels)
            return is_known or lost_its_runner(job, run)

        stranded = [
            job
            for job in jobs
            if job.status == "queued"
            and now - (job.created_at or now) > QUEUED_TOO_LONG_S
            and not _can_be_served(job, supply)
            and is_ours(job)
        ]
        if not stranded:
            return None
        return StrandedRun(run_id=run_id, run=unfinished[run_id], jobs=stranded, all_jobs=jobs)

    try:
        unfinished = runs.unfinished(FEW_TRIES)
    except ProvisionerError as error:
        context.log.warn(f"Runs were not checked for queued jobs. {error}")
        return []
    likeliest = sorted(
        unfinished.items(),
        key=lambda run: (run[0] not in traced and run[1].attempt == 1, int(run[0])),
    )
    if len(likeliest) > _MOST_RUNS:
        context.log.info(f"Checking {_MOST_RUNS} of {len(likeliest)} runs for queued jobs.")
    ids = [run_id for run_id, _ in likeliest[:_MOST_RUNS]]
    jobs_of = dict(zip(ids, gather(read_jobs, ids), strict=True))
    return list(filter(None, map(examine, ids)))


def describe(job: Job, stranded: StrandedRun, context: Context) -> str:
    queued = format_duration(context.clock.now() - (job.created_at or 0))
    return (
        f"The job {job.name!r} of run {stranded.run_id} has queued for {queued} for "
        f"{', '.join(map(repr, job.labels))}, and no machine is behind that label."
    )


def _any_attempt(label: str, run: Run) -> str:
    """Returns the label without its attempt, which changes when a job is re-run without start."""
    return re.sub(rf"(?<![0-9]){run.id}[-_.][0-9]+", run.id, label.lower())


def _can_be_served(job: Job, supply: RunnerSupply) -> bool:
    wanted = set(map(str.lower, job.labels))
    runners = {runner.name: runner for runner in supply.runners or ()}

    return any(runner.online and runner.has_labels(wanted) for runner in runners.values()) or any(
        runners[lease.runner].has_labels(wanted)
        if lease.runner in runners
        else any(map(lease.answers_to, wanted))
        for lease in supply.live
    )
