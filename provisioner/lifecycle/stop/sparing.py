"""Decides which selected machines someone still needs. GitHub gets two seconds to say."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

from provisioner.errors import explain
from provisioner.github.records import Job, Runner
from provisioner.github.transport import QUICK_READ
from provisioner.lifecycle.context import Context
from provisioner.model import Machine, State
from provisioner.model.lease import Lease, Run
from provisioner.model.selection import Selection, UnnamedMachines
from provisioner.runtime.threads import spawn

T = TypeVar("T")

ANSWER_WITHIN_S = 2.0
# GitHub can go on calling a runner busy for a while after its job has ended.
_BUSY_LAG_S = 60


class SparingJudge:
    def __init__(self, context: Context, selection: Selection) -> None:
        self._context = context
        self._selection = selection
        self._lock = threading.Lock()
        self._jobs: dict[str, Future[list[Job]]] = {}

    def reasons(self, machines: Sequence[Machine]) -> dict[str, str]:
        """Returns the reason to spare each machine, by id.

        If GitHub is silent, nothing is spared.
        """
        now = self._context.clock.now()
        leases = {
            machine: machine.lease
            for machine in machines
            if machine.lease
            and machine.state is not State.STOPPED
            and machine.lease.expires.timestamp() > now
        }
        if not leases or self._selection.force or self._context.settings.token is None:
            return {}
        deadline = time.monotonic() + ANSWER_WITHIN_S
        if not self._selection.any_run:
            # The jobs are read beside the runners, to save time.
            self._read_jobs(self._context.settings.run)
        wanted = dict.fromkeys(lease.runner for lease in leases.values())
        runners = self._answer(
            spawn(lambda: self._context.github.look_up(wanted, QUICK_READ)), deadline
        )
        # Only a busy runner, or a machine that was not named, can be spared.
        candidates = {
            machine: (lease, runner)
            for machine, lease in leases.items()
            if (runner := (runners or {}).get(lease.runner))
            and (runner.busy or self._only_if_unneeded(machine))
        }
        reads = {machine: self._read_jobs(lease.run) for machine, (lease, _) in candidates.items()}
        return {
            machine.id: reason
            for machine, (lease, runner) in candidates.items()
            if (jobs := self._answer(reads[machine], deadline)) is not None
            and (reason := self._reason(machine, lease, runner, jobs))
        }

    def others_unfinished(self) -> bool:
        """Returns whether another job of the run may be in the middle of a start."""
        read = self._read_jobs(self._context.settings.run)
        jobs = self._answer(read, time.monotonic() + ANSWER_WITHIN_S, quiet=True)
        return jobs is not None and self._others_among(jobs)

    def _only_if_unneeded(self, machine: Machine) -> bool:
        return (
            self._selection.rest is UnnamedMachines.END_UNLESS_NEEDED
            and not self._selection.names(machine)
        )

    def _reason(
        self, machine: Machine, lease: Lease, runner: Runner, jobs: list[Job]
    ) -> str | None:
        if runner.busy and not any(self._occupies(job, runner) for job in jobs):
            return (
                "its runner is busy with a job of another run; it powers off when done, "
                f"and by {lease.fields()['expires']} at the latest "
                "('provisioner stop --force' ends it now)"
            )
        if self._only_if_unneeded(machine) and self._others_among(jobs):
            return (
                f"other jobs of this run are unfinished and may need its label {lease.label!r}; "
                "give stop that label to end it"
            )
        return None

    def _occupies(self, job: Job, runner: Runner) -> bool:
        if job.runner_name != runner.name:
            return False
        if not runner.takes_many_jobs or job.completed_at is None:
            return True
        return self._context.clock.now() - job.completed_at < _BUSY_LAG_S

    def _others_among(self, jobs: list[Job]) -> bool:
        """Returns whether any job is unfinished, apart from the one that is running this stop."""
        settings = self._context.settings
        unfinished = [job for job in jobs if not job.finished]
        if len(unfinished) != 1:
            return bool(unfinished)
        return not _could_be_this(unfinished[0], settings.run, settings.own_runner)

    def _read_jobs(self, run: Run) -> Future[list[Job]]:
        with self._lock:
            if run.id not in self._jobs:
                self._jobs[run.id] = spawn(lambda: self._context.github.runs.jobs(run, QUICK_READ))
            return self._jobs[run.id]

    def _answer(self, read: Future[T], deadline: float, *, quiet: bool = False) -> T | None:
        wait([read], timeout=max(0, deadline - time.monotonic()))
        if not read.done():
            cause = f"It did not answer within {ANSWER_WITHIN_S:.0f} s."
        elif error := read.exception():
            cause = explain(error)
        else:
            return read.result()
        if not quiet:
            self._context.log.warn(
                f"GitHub could not say which machines are in use, so none is spared. {cause}"
            )
        return None


def _could_be_this(job: Job, run: Run, own_runner: str | None) -> bool:
    if job.runner_name and job.runner_name == own_runner:
        return True
    return job.status == "in_progress" and not run.owns(job.runner_name or "")
