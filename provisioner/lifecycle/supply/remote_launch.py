"""Takes one offer of a host or a cluster: reserves it, waits for it, and only then registers.

Registering comes last because a queue can outlast a registration, and a cluster may keep a job's
script.
"""

from collections.abc import Generator
from dataclasses import replace

from provisioner.errors import NoAnswer, ProvisionerError, Transient
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.termination import end
from provisioner.lifecycle.supply.claim import Claim
from provisioner.lifecycle.supply.cloud_launch import BackendSilent, OfferRuledOut
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.registrar import Registrar, Registration
from provisioner.lifecycle.supply.room import Room
from provisioner.lifecycle.supply.slot import Queued, Slot
from provisioner.model import Alike, Machine, Offer, Refusal, State
from provisioner.model.remote import Allocation
from provisioner.runtime.clock import format_duration
from provisioner.runtime.retry import retrying

_ATTEMPTS = 4
_REMINDER_S = 300
# After this long in a queue, a held machine of ours may be what it is waiting for.
_STUCK_AFTER_S = 120


class RemoteLaunch:
    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        registrar: Registrar | None,
        room: Room,
        slot: Slot,
        offer: Offer,
        *,
        kept: Registration | None,
    ) -> None:
        """With no registrar, the machine is left waiting for a command."""
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._room = room
        self._slot = slot
        self._request = request = slot.request
        self._offer = offer
        self._backend = context.remote(offer.place)
        self.registration = kept
        self.in_doubt = False
        # The machine bears this name until it has a runner's.
        self.claim: Claim = ledger.claim(request.new_runner_name(context.settings.run))
        self.claim.mark_unregistered()

    def steps(self) -> Generator[Queued, None, Machine | Refusal]:
        """Pauses between its looks at the queue, so that the caller can watch other runners."""
        try:
            machine = retrying(self._context.clock, attempts=_ATTEMPTS)(self._reserve)
        except Transient as error:
            raise BackendSilent(str(error)) from None
        if isinstance(machine, Refusal):
            return machine
        record = self._ledger.add(machine)
        assert record is not None
        outcome = yield from self._await(machine)
        if isinstance(outcome, Allocation) and outcome.processor:
            outcome = self._wrong_architecture(outcome) or outcome
        if isinstance(outcome, Refusal) or self._slot.is_abandoned:
            record.machine = replace(machine, holds_results=False)
            end(self._context, [record])
            if self._slot.is_abandoned or isinstance(outcome, Allocation):
                raise OfferRuledOut
            return outcome
        if outcome.resources:
            self._context.log.info(f"{self._request.name}: {machine} has {outcome.resources}.")
        record.node = outcome.node
        record.architecture = outcome.architecture
        machine = replace(machine, state=State.RUNNING, zone=outcome.node or machine.zone)
        if self._registrar:
            machine = self._hand_over(machine, outcome, self._registrar)
        return machine

    def _reserve(self) -> Machine | Refusal:
        source = self._offer.source
        lease = self._context.new_lease(
            label=self._request.label,
            runner=self.claim.name,
            lasts_s=source.queue_wait_s + source.limits.lifetime_s,
        )
        with self._ledger.calling(self.claim, self._offer.place):
            try:
                outcome = self._backend.reserve(self._offer, lease, for_command=not self._registrar)
                if isinstance(outcome, Machine):
                    self._ledger.add(outcome)
                return outcome
            except NoAnswer:
                self.in_doubt = True
                raise
            finally:
                if not self.in_doubt:
                    self.claim.settle_launch(self._offer.place)

    def _await(self, machine: Machine) -> Generator[Queued, None, Allocation | Refusal]:
        context, source = self._context, self._offer.source
        began = told_at = context.clock.now()
        deadline, told, pause_s = began + (source.queue_wait_s or source.limits.boot_s), "", 0.5
        granted, make_room_at = False, began + _STUCK_AFTER_S
        while True:
            self._ledger.check_open()
            try:
                found = self._backend.allocation(machine, self._offer)
            except Transient as error:  # The job keeps its place in the queue meanwhile.
                found = Allocation(waiting=str(error))
            now = context.clock.now()
            if isinstance(found, Refusal) or found.processor or self._slot.is_abandoned:
                return found
            if found.granted and not granted:
                granted, deadline, pause_s = True, now + source.limits.boot_s, 0.5
            if now >= deadline:
                return self._too_long(found, now - began)
            if not granted and now >= make_room_at:
                make_room_at = now + _STUCK_AFTER_S
                self._room.make([machine.place], lambda m: m.machine_type == machine.machine_type)
            if found.waiting != told or now - told_at > _REMINDER_S:
                told, told_at = found.waiting, now
                context.log.info(f"{self._request.name}: {machine} is waiting ({told}).")
            context.log.waiting(f"Waiting in the queue ({told})")
            yield Queued(machine, min(pause_s, deadline - now))
            pause_s = min(found.longest_pause_s, pause_s * 1.3)

    def _too_long(self, found: Allocation, waited_s: float) -> Refusal:
        return Refusal(
            reason=f"It was still waiting after {format_duration(waited_s)} ({found.waiting}).",
            remedy=found.remedy,
            permanent=False,
            rules_out=Alike.only(self._offer),
        )

    def _wrong_architecture(self, found: Allocation) -> Refusal | None:
        """A lent machine's processor is known only once it is ours."""
        wanted = self._request.job and self._request.job.architecture
        if wanted in (None, found.architecture):
            return None
        return Refusal(
            reason=f"It is {found.processor}, and the job asks for {wanted}.",
            remedy="Correct the job's 'runs-on'.",
            permanent=False,
            rules_out=Alike.only(self._offer),
        )

    def _hand_over(self, machine: Machine, found: Allocation, registrar: Registrar) -> Machine:
        offer = replace(self._backend.as_sent(self._offer), architecture=found.architecture)
        try:
            archive = None if found.can_download else registrar.archive(offer.architecture)
            self.registration = registrar.registration_for(self._request, offer, self.registration)
            handover = registrar.handover(self._request, offer, self.registration)
        except Transient as error:  # GitHub's trouble must not pass for the host's.
            raise ProvisionerError(error.cause, error.remedy) from None
        self.claim = self.registration.claim
        self._ledger.check_open()
        try:
            programs = [*handover.programs, *filter(None, [archive])]
            return self._backend.hand_over(machine, replace(handover, programs=programs))
        except Transient as error:
            self.claim.give_up()  # The work may have arrived, so the machine is ended as a stray.
            raise BackendSilent(str(error)) from None
