"""Finds out which machines are held after a failed job, and keeps their number down.

A lease says only how long its machine may be held. GitHub says whether its job failed, and when.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import chain

from provisioner.boot.console import Console
from provisioner.errors import Denied, ProvisionerError
from provisioner.github.client import GitHub
from provisioner.github.records import Job
from provisioner.github.transport import FEW_TRIES, RetryPolicy
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.search import search_place
from provisioner.lifecycle.supply.record import MachineRecord, Phase, by_repository
from provisioner.model import Machine, Place
from provisioner.model.lease import Run, entry_name, run_of
from provisioner.runtime.threads import gather

# The first to fail keep their machines, since a person may be at work on one.
MOST_HELD = 2
TOO_MANY = f"its entry already holds {MOST_HELD} machines"
IN_THE_WAY = "a queued job needs its room"

_Finding = tuple[Job | None, str]  # This is a machine's job, and why the machine is not held.


class Holds:
    def __init__(self, context: Context, retries: RetryPolicy = FEW_TRIES) -> None:
        self._context = context
        self._retries = retries

    def look(
        self, records: Iterable[MachineRecord], places: Collection[Place] | None = None
    ) -> None:
        """Settles whether each is held, unless its job is unfinished. Raises in an outage.

        Given places, it also leaves no entry more holds than it may have, there and beside these.
        """
        findings = self._find([record for record in records if record.may_be_held])
        failed = [record for record, (job, why_not) in findings.items() if not why_not]
        since = {record: _ended_at(findings[record][0], self._context) for record in failed}
        surplus = self.surplus(since, places) if since and places is not None else ()
        # No record changes until all is known, since a stop may be judging them meanwhile.
        for record, (job, why_not) in findings.items():
            if job and job.finished:
                record.see_jobs({job.runner_name or "": job}, self._context.clock.now())
            record.why_not_held = TOO_MANY if record in surplus else why_not
            if record in since:
                record.become(Phase.HELD, since[record])

    def held_among(self, machines: Iterable[Machine]) -> list[MachineRecord]:
        """Returns those that are known to be held, the first to have failed first."""
        records = [MachineRecord.found(m) for m in machines if m.lease and m.lease.hold_s]
        with suppress(ProvisionerError):
            self.look(records)
        now = self._context.clock.now()
        return sorted((r for r in records if (r.held_until or 0) > now), key=lambda r: r.since)

    def surplus(
        self, since: dict[MachineRecord, float], places: Collection[Place]
    ) -> list[MachineRecord]:
        """Returns those of these new holds that come after their entry's first."""
        entries, own = set(map(self._entry_of, since)), {record.machine.id for record in since}
        beside = chain.from_iterable((r.machine.place, *r.lease.other_places) for r in since)
        listings = gather(lambda p: search_place(self._context, p).machines, {*places, *beside})
        rivals = [
            machine
            for machine in chain.from_iterable(listings)
            if machine.lease and machine.id not in own
            if self._entry_of(MachineRecord.found(machine)) in entries
        ]
        now = self._context.clock.now()
        times = {r: at for r, at in since.items() if now < at + r.lease.hold_s}
        times |= {record: record.since for record in self.held_among(rivals)}
        in_order = sorted(times, key=lambda record: (times[record], record.machine.id))
        kept = [[r for r in in_order if self._entry_of(r) == e][:MOST_HELD] for e in entries]
        return [r for r in since if r in times and not any(r in each for each in kept)]

    def _entry_of(self, record: MachineRecord) -> tuple[str, str]:
        """One serve's entries are for all its repositories."""
        lease, covered = record.lease, self._context.settings.repositories
        is_for_all = lease.served_run and covered and covered.has(lease.repository)
        return "" if is_for_all else lease.repository.lower(), entry_name(lease.label, lease.run)

    def _find(self, records: Sequence[MachineRecord]) -> dict[MachineRecord, _Finding]:
        findings: dict[MachineRecord, _Finding] = {}
        for repository, own in by_repository(records).items():
            try:
                findings |= self._find_in(self._context.github.of(repository), own)
            except Denied as error:
                self._context.log.warn(f"No machine is held, since its job cannot be read. {error}")
                findings |= dict.fromkeys(own, (None, "its job cannot be read"))
        return findings

    def _find_in(
        self, github: GitHub, records: list[MachineRecord]
    ) -> dict[MachineRecord, _Finding]:
        jobs = self._jobs_on(github, records)
        failed = list({job.run_id for job in jobs.values() if job.has_failed})
        states = gather(lambda run_id: github.runs.state(run_id, self._retries), failed)
        forks = {run_id for run_id, state in zip(failed, states, strict=True) if state.is_fork}

        def judge(record: MachineRecord) -> _Finding:
            job = jobs.get(record.lease.runner)
            if job is None or not job.has_failed:
                return job, "it has no job that failed"
            return job, "its job was a fork's" if job.run_id in forks else self._why_going(record)

        settled = [r for r in records if (j := jobs.get(r.lease.runner)) is None or j.finished]
        return dict(zip(settled, gather(judge, settled), strict=True))

    def _jobs_on(self, github: GitHub, records: Sequence[MachineRecord]) -> dict[str, Job]:
        """Most jobs are of the run that their machine was launched for, but any run's may be."""
        names = {record.lease.runner for record in records}

        def own(jobs: Iterable[Job]) -> dict[str, Job]:
            return {job.runner_name: job for job in jobs if job.runner_name in names}

        found = own(job for record in records for job in record.jobs if job.finished)
        runs = {Run(run.id) for run in map(run_of, names - found.keys()) if run}
        found |= own(
            chain.from_iterable(gather(lambda r: github.runs.jobs(r, self._retries), runs))
        )
        missing = names - found.keys()
        if missing and github.settings.token:  # A runner that is still there has finished no job.
            missing -= github.look_up(dict.fromkeys(missing), self._retries).keys()
        if missing:
            since = min(record.machine.launched_at for record in records)
            found |= own(github.runs.jobs_of_runs_since(since, self._retries))
        return found

    def _why_going(self, record: MachineRecord) -> str:
        """A job also fails when its machine is being taken back."""
        with suppress(ProvisionerError):
            machine = record.machine
            return Console(self._context.backend(machine.place).diagnostics(machine)).ending or ""
        return ""


def _ended_at(job: Job | None, context: Context) -> float:
    return job.completed_at if job and job.completed_at else context.clock.now()
