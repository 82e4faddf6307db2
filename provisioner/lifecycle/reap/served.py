"""Decides about served machines, which belong to no run. One goes if it has nothing to do."""

from collections.abc import Iterator, Sequence

from provisioner.errors import ProvisionerError
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.termination import ASSIGNMENT_LAG_S
from provisioner.lifecycle.reap.facts import GitHubFacts
from provisioner.lifecycle.reap.verdict import Verdict
from provisioner.model import Machine
from provisioner.model.lease import Lease

_IDLE = "it was served, and has nothing to do"


class ServedJudge:
    def __init__(self, context: Context, facts: GitHubFacts, dry_run: bool) -> None:
        self._context = context
        self._facts = facts
        self._dry_run = dry_run
        self.removed: set[str] = set()  # These runners were removed before their machines.

    def verdicts(self, machines: Sequence[tuple[Machine, Lease]]) -> Iterator[list[Verdict]]:
        """Removes the idle runners, and ends their machines once no job has turned up on them."""
        reasons = {m: self._why_needed(lease) or self._remove(lease) for m, lease in machines}
        yield [Verdict(machine, False, why) for machine, why in reasons.items() if why]
        idle = [(machine, lease) for machine, lease in machines if not reasons[machine]]
        if idle and not self._dry_run:
            self._context.clock.sleep(ASSIGNMENT_LAG_S)
            self._facts.forget_jobs()
        after = {machine: self._why_needed(lease, is_removed=True) for machine, lease in idle}
        yield [Verdict(machine, not why, why or _IDLE) for machine, why in after.items()]

    def _why_needed(self, lease: Lease, *, is_removed: bool = False) -> str | None:
        runners = self._facts.runners(lease.repository, [lease.runner])
        runs = self._facts.unfinished_jobs(lease.repository)
        if runners is None or runs is None:
            return "it was served, and whether it has a job could not be read"
        jobs = [job for jobs in runs.values() for job in jobs if not job.finished]
        runner = runners.get(lease.runner)
        if any(job.runner_name == lease.runner for job in jobs) or (runner and runner.busy):
            return "it was served, and has a job"
        if is_removed:
            return None
        # A machine in a cluster's queue is not registered yet.
        own_run = runs.get(lease.served_run.id if lease.served_run else "", [])
        is_awaited = (
            any(job.status == "queued" and runner.has_labels(job.labels) for job in jobs)
            if runner
            else any(job.status == "queued" for job in own_run)
        )
        return "it was served, and a job is queued for it" if is_awaited else None

    def _remove(self, lease: Lease) -> str | None:
        """Removes the machine's runner. If GitHub will not, this returns why it is spared."""
        runner = (self._facts.runners(lease.repository) or {}).get(lease.runner)
        if runner and not self._dry_run:
            try:
                self._context.github.of(lease.repository).remove(runner.id, FEW_TRIES)
            except ProvisionerError as error:
                return f"it was served, and its runner could not be removed ({error.cause})"
            self.removed.add(runner.name)
        return None
