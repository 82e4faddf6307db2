"""Decides which selected machines someone still needs.

GitHub gets two seconds to say, and then whatever is certain is ended. The rest wait for its answer.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from provisioner.github.records import Job, Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet import usage
from provisioner.lifecycle.fleet.usage import RunJobs, Usage
from provisioner.model import Machine, State
from provisioner.model.lease import Lease, Run
from provisioner.model.selection import Selection, UnnamedMachines
from provisioner.runtime.threads import spawn

ANSWER_WITHIN_S = 2.0
# GitHub can go on calling a runner busy for a while after its job has ended.
_BUSY_LAG_S = 60

# This gives the reason to spare each machine, or None for one that is to be ended.
Decisions = dict[Machine, str | None]


class SparingJudge:
    def __init__(
        self, context: Context, selection: Selection, last_seen: Mapping[str, Runner] | None = None
    ) -> None:
        self._context = context
        self._selection = selection
        self._last_seen = last_seen or {}
        self._jobs = RunJobs(context)
        self._others_unfinished: bool | None = None

    def decide(self, machines: Sequence[Machine]) -> Iterator[Decisions]:
        """Yields the decisions that are certain, and then any that had to wait."""
        leases = {m: m.lease for m in machines if m.lease and self._may_be_spared(m, m.lease)}
        if not leases:
            yield dict.fromkeys(machines)
            return
        if not self._selection.any_run:
            # The jobs are read beside the runners, to save time.
            self._jobs.read(self._context.settings.run)
        seen, began = Usage(self._context, self._jobs, self._last_seen), time.monotonic()
        by_jobs = [lease for m, lease in leases.items() if not self._is_asked_for(m)]
        reading = spawn(lambda: seen.read(list(leases.values()), by_jobs))
        left = list(machines)
        if not self._wait(reading, ANSWER_WITHIN_S):
            certain = [m for m in left if m not in leases or self._is_certain(m, leases[m], seen)]
            left = [machine for machine in left if machine not in certain]
            if certain:
                self._warn_of_silence(seen, certain, ANSWER_WITHIN_S)
                yield dict.fromkeys(certain)
            if not left:
                return
            self._wait(reading, began + usage.LONGEST_WAIT_S - time.monotonic())
        self._warn_of_silence(seen, left, time.monotonic() - began)
        yield {m: self._reason(m, leases[m], seen) if m in leases else None for m in left}

    def reasons(self, machines: Sequence[Machine]) -> dict[str, str]:
        """Returns the reason to spare each machine, by id, once all are decided."""
        return {m.id: why for part in self.decide(machines) for m, why in part.items() if why}

    def others_unfinished(self) -> bool:
        """Returns whether another job of the run may be in the middle of a start."""
        if self._others_unfinished is None:
            run = self._context.settings.run
            self._wait(self._jobs.read(run), usage.LONGEST_WAIT_S)
            self._others_unfinished = self._others_among(self._jobs.known(run) or [])
        return self._others_unfinished

    def _may_be_spared(self, machine: Machine, lease: Lease) -> bool:
        settings = self._context.settings
        if self._selection.force or not (settings.token or settings.workflow_token):
            return False
        # A command has no runner, so only another job of its own run can need it.
        if machine.holds_results and self._is_asked_for(machine):
            return False
        has_expired = lease.expires.timestamp() <= self._context.clock.now()
        return machine.state is not State.STOPPED and not has_expired

    def _wait(self, read: Future[Any], timeout_s: float) -> bool:
        # After a signal, the rest of the time is needed for ending machines.
        return self._context.interrupt.wait(read, grace_s=ANSWER_WITHIN_S, timeout_s=timeout_s)

    def _is_asked_for(self, machine: Machine) -> bool:
        """Returns whether the user meant this machine, even if the run's other jobs want it."""
        return self._selection.names(machine) or self._selection.rest is UnnamedMachines.END

    def _is_certain(self, machine: Machine, lease: Lease, seen: Usage) -> bool:
        """Returns whether the machine can be ended without the answers that are still to come."""
        if self._reason(machine, lease, seen):
            return False
        if self._is_asked_for(machine):
            return True
        if self._jobs.known(lease.run) is not None:
            return seen.is_listed
        return _has_left(machine, lease, seen)

    def _reason(self, machine: Machine, lease: Lease, seen: Usage) -> str | None:
        jobs = self._jobs.known(lease.run)
        until = (
            f"it powers off when done, and by {lease.fields()['expires']} at the latest "
            "('provisioner stop --force' ends it now)"
        )
        if (run_id := seen.other_runs.get(lease.runner)) not in (None, lease.run.id):
            return f"its runner is busy with a job of another run ({run_id}); {until}"
        if seen.is_busy(lease):
            if jobs is None:
                return f"its runner is busy, and GitHub did not say with whose job; {until}"
            if not any(self._occupies(job, lease, seen.runners[lease.runner]) for job in jobs):
                return f"its runner is busy with a job of another run; {until}"
        if not self._is_asked_for(machine) and self._is_needed(machine, lease, seen, jobs or []):
            return (
                f"other jobs of this run are unfinished and may need its label {lease.label!r}; "
                "give stop that label to end it"
            )
        return None

    def _is_needed(self, machine: Machine, lease: Lease, seen: Usage, jobs: list[Job]) -> bool:
        if not self._others_among(jobs):
            return False
        unfinished = [job for job in jobs if not job.finished]
        if any(job.runner_name == lease.runner for job in unfinished):
            return True
        if _has_left(machine, lease, seen):
            return False
        if self._selection.named_earlier(machine) or not (seen.is_listed or machine.holds_results):
            return any(any(map(lease.answers_to, job.labels)) for job in unfinished)
        return True

    def _occupies(self, job: Job, lease: Lease, runner: Runner) -> bool:
        if job.runner_name != runner.name:
            return False
        one_job = not runner.takes_many_jobs if lease.one_job is None else lease.one_job
        if one_job or job.completed_at is None:
            return True
        return self._context.clock.now() - job.completed_at < _BUSY_LAG_S

    def _others_among(self, jobs: list[Job]) -> bool:
        """Returns whether any job is unfinished, apart from the one that is running this stop."""
        settings = self._context.settings
        unfinished = [job for job in jobs if not job.finished]
        if len(unfinished) != 1:
            return bool(unfinished)
        return not _could_be_this(unfinished[0], settings.run, settings.own_runner)

    def _warn_of_silence(self, seen: Usage, machines: Sequence[Machine], waited_s: float) -> None:
        cause = seen.failure
        if not cause and not seen.is_listed and self._context.settings.token is not None:
            cause = f"It did not answer within {waited_s:.0f} s."
        if cause and not all(machine.holds_results for machine in machines):
            self._context.log.warn(f"GitHub could not say which machines are in use. {cause}")


def _has_left(machine: Machine, lease: Lease, seen: Usage) -> bool:
    """Returns whether the machine's runner has been registered and is gone.

    A runner for many jobs registers itself only when it has booted, and a command never does.
    """
    is_missing = seen.is_listed and lease.runner not in seen.runners
    return is_missing and lease.one_job is not False and not machine.holds_results


def _could_be_this(job: Job, run: Run, own_runner: str | None) -> bool:
    if job.runner_name and job.runner_name == own_runner:
        return True
    return job.status == "in_progress" and not run.owns(job.runner_name or "")
