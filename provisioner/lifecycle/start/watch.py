"""Waits for the runners with one poller, which also finds machines that will never become one."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from provisioner.errors import Denied, ProvisionerError, Transient
from provisioner.front_end import FrontEnd
from provisioner.github.transport import ONE_TRY
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.retire import retire
from provisioner.lifecycle.ending.rule import Basis, Purpose, Verdict
from provisioner.lifecycle.ending.snapshot import Snapshot
from provisioner.lifecycle.supply.bad_machines import CONSOLES_EVERY_S, BadMachines
from provisioner.lifecycle.supply.filling import SlotFiller
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.record import (
    JOB_LISTED_WITHIN_S,
    MachineRecord,
    Phase,
    note_online,
)
from provisioner.lifecycle.supply.slot import Slot
from provisioner.model import Machine, Place, State
from provisioner.model.lease import MANUAL
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import gather

_MACHINES_EVERY_S = 5
_PROGRESS_EVERY_S = 60
_SHORTEST_OUTAGE_S = 120
_READS_A_SECOND = 5
# A long queue of jobs that ask for any self-hosted runner would take every machine that we bought.
_MOST_TAKEN = 3
_ADVICE = (
    "Put the run id in the label, and set 'common-labels' to false, so that no other job fits it."
)


class Watcher:
    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        filler: SlotFiller,
        bad: BadMachines,
        slots: Sequence[Slot],
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._filler = filler
        self._bad = bad
        self._slots = slots
        self._due: dict[str, float] = {}
        self._listed: set[Place] = set()
        self._silent_since: float | None = None

    def check(self) -> bool:
        """Looks at every runner once. Returns True if a single read found them all online."""
        waiting = {s.record: s for s in self._slots if s.record and not s.is_settled}
        try:
            self._read_runners(waiting)
        except Transient as error:
            self._bear_with_github(error, waiting)
            return False
        if all(map(self._is_ready, self._slots)) or self._is_due("machines", _MACHINES_EVERY_S):
            gather(self._read_machines, self._ledger.places())
        booting = [record for record, slot in waiting.items() if not self._is_ready(slot)]
        if self._is_due("consoles", max(CONSOLES_EVERY_S, len(waiting) / _READS_A_SECOND)):
            gather(self._bad.read_console, {record.whole: None for record in booting})
        try:
            self._settle(waiting)
        except Transient as error:
            self._bear_with_github(error, waiting)
            return False
        self._silent_since = None
        self._report_progress(booting)
        return all(map(self._is_ready, self._slots))

    def pause_s(self) -> float:
        if self._silent_since is not None:
            return 5
        pause_s = max(1, self._context.github.cost_of(len(self._slots)) / _READS_A_SECOND)
        if (next_round_at := self._filler.next_round_at) is None:
            return pause_s
        # Start cannot return before that round, so there is no hurry.
        return max(
            0, min(max(pause_s, _MACHINES_EVERY_S), next_round_at - self._context.clock.now())
        )

    def _is_due(self, what: str, every_s: float) -> bool:
        now = self._context.clock.now()
        if now < self._due.setdefault(what, now + every_s):
            return False
        self._due[what] = now + every_s
        return True

    def _needs_its_job(self, slot: Slot) -> bool:
        # A start by hand has no job of its own, so any job may have its runner.
        return slot.request.one_job and self._context.settings.run.id != MANUAL

    def _is_ready(self, slot: Slot) -> bool:
        if slot.record is None or slot.is_settled:
            return slot.is_settled
        is_taken = slot.record.phase is Phase.BUSY and self._needs_its_job(slot)
        return slot.record.is_up and not is_taken and slot.record.phase is not Phase.DRAINING

    def _read_runners(self, records: Collection[MachineRecord]) -> None:
        context = self._context
        wanted = {r.name: r.claim.runner_id for record in records for r in record.runners}
        listed, now = context.github.look_up(wanted, ONE_TRY), context.clock.now()
        for record in records:
            was_online = record.was_online
            record.see_runners(listed, now)
            if record.was_online and not was_online:
                self._filler.note_online(record)
                news = note_online(context, record, now)
                # The command prints each runner as its result.
                if context.settings.front_end is FrontEnd.ACTION:
                    context.log.info(news)

    def _settle(self, waiting: Mapping[MachineRecord, Slot]) -> None:
        """Deals with the runners that a job has taken, and with those that will not come."""
        context = self._context
        for record in waiting:
            # A machine that has lost its runner to us keeps the fault that it had before.
            is_drained = any(runner.is_removed for runner in record.runners)
            record.fault = record.fault if is_drained else record.why_not_coming() or ""
        suspects = [
            record
            for record, slot in waiting.items()
            if record.fault or (record.phase is Phase.BUSY and self._needs_its_job(slot))
        ]
        snapshot = Snapshot(context, has_time_budget=True)
        self._find_own_jobs(suspects, snapshot)
        faulty = []
        for record in suspects:
            if self._has_own_job(waiting[record], record, snapshot):
                continue
            if _is_taken(record):
                self._leave_to_its_job(waiting[record], record)
            elif record.fault:
                faulty.append(record)
        verdicts: dict[MachineRecord, Verdict] = {}
        retire(
            context,
            dict.fromkeys(faulty, Purpose.UNWANTED),
            snapshot,
            verdicts.__setitem__,
            before_ending=lambda bad: gather(lambda r: self._discard(waiting[r], r), bad),
        )
        for record in (record for record in faulty if verdicts[record].basis is Basis.JOB):
            if not self._has_own_job(waiting[record], record, snapshot):
                self._leave_to_its_job(waiting[record], record)
        for found in (found for found in verdicts.values() if found.basis is Basis.SILENCE):
            raise Transient(f"{found.subject} is kept: {found.reason}.")

    def _find_own_jobs(self, records: Sequence[MachineRecord], snapshot: Snapshot) -> None:
        """A job of this run can take a runner, and even finish, before start returns."""
        settings = self._context.settings
        if any(
            record.was_online
            or not record.has_surely_failed
            or any(r.missing_since for r in record.runners)
            for record in records
        ):
            snapshot.ask_jobs(settings.repository, settings.run).result()
        if isinstance(error := snapshot.failure, Denied):
            self._context.log.warn(
                f"A runner that is not free is replaced without a check. {error}"
            )
        elif error:
            raise error

    def _has_own_job(self, slot: Slot, record: MachineRecord, snapshot: Snapshot) -> bool:
        settings = self._context.settings
        jobs = snapshot.facts(settings.repository).jobs.get(settings.run.id, ())
        for job in (job for job in jobs if job.runner_name in record.runner_names):
            slot.is_settled = True
            self._context.log.info(f"{job.runner_name} has already taken a job of this run.")
        return slot.is_settled

    def _leave_to_its_job(self, slot: Slot, record: MachineRecord) -> None:
        context, name = self._context, slot.request.name
        is_registered = not any(runner.is_removed for runner in record.runners)
        if is_registered and not self._needs_its_job(slot):
            slot.is_settled = True  # It is up, and start needs no more of it than that.
            return
        reason = "its runner has taken a job of another run, and it powers off when that is done"
        record.spared_for = reason
        context.journal.note(record.machine, f"was spared: {reason}")
        slot.record, slot.taken = None, slot.taken + 1
        if slot.taken >= _MOST_TAKEN:
            raise ProvisionerError(
                f"Jobs of other runs took {slot.taken} runners in a row for {name!r}.", _ADVICE
            )
        context.log.warn(f"{name}: Spared {record.machine}: {reason}. Launching another. {_ADVICE}")

    def _bear_with_github(self, error: Transient, records: Iterable[MachineRecord]) -> None:
        """Puts up with GitHub's silence for a bounded time, and blames no machine for it."""
        now = self._context.clock.now()
        if self._silent_since is None:
            self._silent_since = now
            self._context.log.info(f"Still trying. {error}")
        limit_s = max(
            [_SHORTEST_OUTAGE_S, *(r.offer.source.limits.boot_s for r in records if r.offer)]
        )
        if now - self._silent_since > limit_s:
            raise ProvisionerError(
                f"For {format_duration(limit_s)} it could not be read whether the runners are "
                f"online. {error.cause}",
                error.remedy,
            )

    def _read_machines(self, place: Place) -> None:
        context = self._context
        first = place not in self._listed
        try:
            machines = context.backend(place).find(place, None if first else context.settings.run)
        except Transient:
            return  # The next round reads again.
        except Denied as error:
            raise Denied(
                f"Stop could not find machines in {place}. {error.cause}", error.remedy
            ) from None
        self._listed.add(place)
        if first:
            self._warn_of_shared_labels(machines)
        for machine in machines:
            if record := self._ledger.add(machine):
                record.see_machine(machine)

    def _warn_of_shared_labels(self, machines: Sequence[Machine]) -> None:
        settings = self._context.settings
        labels = {slot.request.name.lower() for slot in self._slots}
        reach = f"{settings.organization}/" if settings.organization else f"{settings.repository}/"
        for machine in machines:
            lease = machine.lease
            if (
                lease is not None
                and machine.state is not State.ENDED
                and lease.label.lower() in labels
                and f"{lease.repository}/".lower().startswith(reach.lower())
                and not lease.belongs_to(settings.repository, settings.run)
            ):
                self._context.log.warn(
                    f"Run {lease.run} of {lease.repository} also has the label {lease.label!r}, "
                    "so the two runs may take each other's runners. Put the run id in the label."
                )

    def _discard(self, slot: Slot, record: MachineRecord) -> None:
        slot.record = None
        # One that came up, and was lost while others waited for capacity, shows no fault.
        was_waiting = record.was_online and self._filler.is_waiting
        self._bad.discard(slot, record, blameless=was_waiting)

    def _report_progress(self, booting: Sequence[MachineRecord]) -> None:
        awaited = f"{len(booting)} of {len(self._slots)} runners" if booting else "capacity"
        self._context.log.waiting(f"Waiting for {awaited}")
        if booting and self._is_due("progress", _PROGRESS_EVERY_S):
            first = booting[0]
            detail = f"; {first.console.progress}" if first.console else ""
            self._context.log.info(
                f"Waiting for {awaited}. {first.machine.id} is {first.machine.state.value}{detail}."
            )


def _is_taken(record: MachineRecord) -> bool:
    """Returns whether a job has the runner, or had it, that this run's list still does not show."""
    if record.has_surely_failed:
        return False
    if record.phase is Phase.BUSY:
        return max(r.read_at for r in record.runners) - record.since >= JOB_LISTED_WITHIN_S
    return any(r.taken_at and r.missing_since and not r.is_removed for r in record.runners)
