"""Waits for the runners with one poller, which also finds machines that will never become one."""

from collections.abc import Sequence

from provisioner.errors import Denied, ProvisionerError, Transient
from provisioner.front_end import FrontEnd
from provisioner.github.transport import ONE_TRY
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.start import sightings
from provisioner.lifecycle.start.bad_machines import CONSOLES_EVERY_S, BadMachines
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.slot import Attempt, Slot
from provisioner.lifecycle.start.takers import Takers
from provisioner.lifecycle.start.walk import Walker
from provisioner.model import Machine, Place, State
from provisioner.model.lease import MANUAL
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import gather

_MACHINES_EVERY_S = 5
_PROGRESS_EVERY_S = 60
_SHORTEST_OUTAGE_S = 120
_READS_A_SECOND = 5


class Watcher:
    def __init__(
        self, context: Context, ledger: Ledger, walker: Walker, slots: Sequence[Slot]
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._walker = walker
        self._slots = slots
        self._bad = BadMachines(context, walker, lambda: filter(None, (s.attempt for s in slots)))
        self._takers = Takers(context, ledger)
        self._due: dict[str, float] = {}
        self._listed: set[Place] = set()
        self._silent_since: float | None = None

    def check(self) -> bool:
        """Looks at every runner once. Returns True if a single read found them all online."""
        waiting = [(s, s.attempt) for s in self._slots if s.attempt and not s.attempt.served]
        attempts = [attempt for _, attempt in waiting]
        try:
            read_at = self._context.clock.now()
            self._read_runners(waiting)
        except Transient as error:
            self._bear_with_github(error, attempts)
            return False
        last = all(s.attempt for s in self._slots) and all(a.ready for a in attempts)
        if last or self._is_due("machines", _MACHINES_EVERY_S):
            gather(self._read_machines, self._ledger.places())
        if self._is_due("consoles", max(CONSOLES_EVERY_S, len(attempts) / _READS_A_SECOND)):
            gather(self._bad.read_console, [attempt for attempt in attempts if not attempt.ready])
        try:
            faults = self._takers.settle(waiting, read_at)
        except Transient as error:
            self._bear_with_github(error, attempts)
            return False
        self._silent_since = None
        gather(lambda item: self._discard(*item), faults)
        self._report_progress(attempts)
        return all(s.attempt and (s.attempt.ready or s.attempt.served) for s in self._slots)

    def pause_s(self) -> float:
        if self._silent_since is not None:
            return 5
        pause_s = max(1, self._context.github.cost_of(len(self._slots)) / _READS_A_SECOND)
        if (next_round_at := self._walker.next_round_at) is None:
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

    def _read_runners(self, waiting: Sequence[tuple[Slot, Attempt]]) -> None:
        context = self._context
        wanted = {attempt.claim.name: attempt.claim.runner_id for _, attempt in waiting}
        runners, now = context.github.look_up(wanted, ONE_TRY), context.clock.now()
        for slot, attempt in waiting:
            name, was_online = attempt.claim.name, attempt.was_online
            if name in runners:
                self._ledger.last_seen[name] = runners[name]
            else:
                self._ledger.last_seen.pop(name, None)
            # A start by hand has no job of its own, so any job may have its runner.
            needs_its_job = slot.request.one_job and context.settings.run.id != MANUAL
            sightings.observe(attempt, runners.get(name), now, needs_its_job=needs_its_job)
            if attempt.was_online and not was_online:
                context.journal.note(attempt.machine, "came online").online_at = now
                took = format_duration(now - attempt.launched_at)
                # The command prints each runner as its result.
                if context.settings.front_end is FrontEnd.ACTION:
                    context.log.info(f"{name} is online, {took} after launch.")

    def _bear_with_github(self, error: Transient, attempts: Sequence[Attempt]) -> None:
        """Puts up with GitHub's silence for a bounded time, and blames no machine for it."""
        now = self._context.clock.now()
        if self._silent_since is None:
            self._silent_since = now
            self._context.log.info(f"Still trying. {error}")
        limit_s = max([_SHORTEST_OUTAGE_S, *(a.offer.source.limits.boot_s for a in attempts)])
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
        held = {slot.attempt.machine.id: slot.attempt for slot in self._slots if slot.attempt}
        for machine in machines:
            self._ledger.add(machine)
            if machine.id in held:
                held[machine.id].machine = machine
        self._ledger.ended(machine for machine in machines if machine.state is State.ENDED)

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

    def _discard(self, slot: Slot, attempt: Attempt, fault: str) -> None:
        """Frees the slot. Its machine is ended, as a stray, before another is launched."""
        slot.attempt = None
        # One that came up, and was lost while others waited for capacity, shows no fault.
        was_waiting = attempt.was_online and self._walker.is_waiting
        self._bad.discard(slot, attempt, fault, blameless=was_waiting)

    def _report_progress(self, attempts: Sequence[Attempt]) -> None:
        booting = [attempt for attempt in attempts if not attempt.ready]
        awaited = f"{len(booting)} of {len(self._slots)} runners" if booting else "capacity"
        self._context.log.waiting(f"Waiting for {awaited}")
        if booting and self._is_due("progress", _PROGRESS_EVERY_S):
            first = booting[0]
            detail = f"; {first.console.progress}" if first.console else ""
            self._context.log.info(
                f"Waiting for {len(booting)} of {len(self._slots)} runners. "
                f"{first.machine.id} is {first.machine.state.value}{detail}."
            )
