"""Decides about the machines that have not expired, by their runs and their runners.

GitHub sometimes lists a working runner as idle, so a machine goes only if nothing shows a job.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.client import RunnerBusy
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.reap.facts import GitHubFacts
from provisioner.lifecycle.reap.verdict import Verdict
from provisioner.model import Machine
from provisioner.model.lease import Lease
from provisioner.runtime.threads import gather

# GitHub's limits slow a long list of removals, and the first machines need not wait for the last.
_BATCH = 200


class RunJudge:
    def __init__(self, context: Context, facts: GitHubFacts, dry_run: bool) -> None:
        self._context = context
        self._facts = facts
        self._dry_run = dry_run
        self.removed: set[str] = set()  # These runners were removed to prove that they were idle.

    def verdicts(self, machines: Sequence[tuple[Machine, Lease]]) -> Iterator[list[Verdict]]:
        """Yields the verdicts in batches, each of which is to be carried out before the next."""
        facts = self._facts
        facts.read_runs((lease.repository, lease.run) for _, lease in machines)
        live = {machine: facts.why_live(lease.repository, lease.run) for machine, lease in machines}
        expected = {lease.runner for machine, lease in machines if not live[machine]}
        spared, doomed = [], []
        for machine, lease in machines:
            if reason := live[machine] or self._why_working(lease, expected):
                spared.append(Verdict(machine, False, reason))
            else:
                doomed.append((machine, lease))
        yield spared
        for start in range(0, len(doomed), _BATCH):
            yield gather(lambda item: self._confirm(*item), doomed[start : start + _BATCH])

    def _why_working(self, lease: Lease, expected: set[str]) -> str | None:
        over = _over(lease)
        runners = self._facts.runners(lease.repository, expected)
        if runners and lease.runner in runners and runners[lease.runner].busy:
            return f"{over}, but its runner is busy"
        if runners is None or (runs := self._facts.unfinished_jobs(lease.repository)) is None:
            return f"{over}, but whether it is busy could not be read"
        if lease.run.id in runs:
            return f"run {lease.run.id} is still listed as unfinished"
        for run_id, jobs in runs.items():
            if any(job.runner_name == lease.runner for job in jobs):
                return f"{over}, but a job of run {run_id} names its runner"
        return None

    def _confirm(self, machine: Machine, lease: Lease) -> Verdict:
        """Removes the runner first. GitHub refuses if it has a job, and gives it none later."""
        verdict = Verdict(machine, True, _over(lease))
        runner = (self._facts.runners(lease.repository) or {}).get(lease.runner)
        if runner is None or self._dry_run:
            return verdict
        try:
            self._context.github.of(lease.repository).remove(runner.id, FEW_TRIES)
        except RunnerBusy:
            return replace(verdict, end=False, reason=f"{verdict.reason}, but its runner is busy")
        except Denied:
            return verdict  # No later reap would be allowed to ask either.
        except ProvisionerError as error:
            self._context.log.warn(f"A machine whose runner cannot be removed is kept. {error}")
            reason = f"{verdict.reason}, but its runner could not be removed"
            return replace(verdict, end=False, reason=reason)
        self.removed.add(runner.name)
        self._context.log.info(f"Removed the registration {runner.name}.")
        return verdict


def _over(lease: Lease) -> str:
    return f"run {lease.run.id} has completed"
