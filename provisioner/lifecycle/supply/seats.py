"""Gives a runner a seat on a shared machine, so that no machine need be launched for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.mailboxes import Outbox, has_a_mailbox
from provisioner.lifecycle.supply.record import TAKEN_UP_WITHIN_S, MachineRecord, RunnerRecord
from provisioner.lifecycle.supply.registrar import Registrar
from provisioner.lifecycle.supply.slot import Slot
from provisioner.model import Market, Offer, Request
from provisioner.model.lease import in_lower_case


@dataclass(eq=False)
class _Launch:
    """This launch is under way, and its machine would have seats to spare."""

    scope: str
    spare: int
    is_over: threading.Event = field(default_factory=threading.Event)


class Seats:
    def __init__(self, context: Context, ledger: Ledger, registrar: Registrar | None) -> None:
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._lock = threading.RLock()
        self._launches: list[_Launch] = []
        self._outboxes: WeakKeyDictionary[MachineRecord, Outbox] = WeakKeyDictionary()

    def is_open(self, record: MachineRecord) -> bool:
        """Returns whether the machine is shared, and will still take a runner that is sent now."""
        share = record.lease.share
        if not (share and record.offer) or record.is_closed or record.has_surely_failed:
            return False
        return self._context.clock.now() + TAKEN_UP_WITHIN_S < share.open_until.timestamp()

    def with_room(self, request: Request, *, spot_too: bool) -> MachineRecord | None:
        """Returns the best machine that has a seat for the request.

        One that has booted comes first, and then the fullest, so that others can fall vacant.
        """

        def suits(record: MachineRecord) -> bool:
            share = record.lease.share
            is_allowed = spot_too or record.machine.market is not Market.SPOT
            in_scope = share is not None and share.scope == request.scope
            return in_scope and is_allowed and self.is_open(record) and free_seats(record) > 0

        found = filter(suits, self._ledger.live() if request.may_share else ())
        return min(found, key=lambda r: (not r.was_online, free_seats(r)), default=None)

    def reserve(self, slot: Slot, *, spot_too: bool) -> bool:
        with self._lock:
            if record := self.with_room(slot.request, spot_too=spot_too):
                slot.seat = record.add_seat(slot.request, record.offer, self._context.clock.now())
            return record is not None

    def close_if_vacant(self, record: MachineRecord) -> bool:
        with self._lock:
            record.is_closed |= not record.seats
            return not record.seats

    @contextmanager
    def before_buying(self, slot: Slot, offer: Offer | None) -> Iterator[None]:
        """Reserves a seat if there is one, or will be once a launch that is under way returns.

        Otherwise the caller launches the offer in the block, and others may wait for its seats.
        With no offer, the slot has nothing left to try.
        """
        is_lent = offer is not None and offer.market is Market.OWN
        if is_lent or not slot.request.may_share:
            yield
            return
        spot_too = not slot.avoids_spot or offer is None or offer.market is Market.SPOT
        spare = offer.room_for_jobs - 1 if offer and has_a_mailbox(offer.source) else 0
        own = _Launch(slot.request.scope, spare)
        while other := self._join(slot, own, spot_too):
            other.is_over.wait()
        try:
            yield
        finally:
            with self._lock:
                self._launches = [launch for launch in self._launches if launch is not own]
            own.is_over.set()

    def fill(self, slot: Slot) -> bool:
        """Registers a runner for the reserved seat, and sends it. Returns whether that worked."""
        context, seat, slot.seat = self._context, slot.seat, None
        assert seat is not None
        assert seat.offer is not None
        assert self._registrar is not None
        whole = seat.whole
        try:
            made = self._registrar.register_beside(slot.request, seat.offer, whole.lease.runner)
        except Exception:
            seat.free_seat(context.clock.now())
            raise
        # A list of runners from before this moment says nothing of the new one.
        runner = RunnerRecord(made.claim, in_lower_case(made.labels), read_at=context.clock.now())
        seat.add_runner(runner)
        with self._lock:
            outbox = self._outboxes.setdefault(whole, Outbox())
        try:
            outbox.send(context, whole, runner, made.enrolment.files)
        except ProvisionerError as error:
            made.claim.give_up()
            seat.free_seat(context.clock.now())
            context.log.warn(f"{whole.machine} could not be sent another runner. {error}")
            return False
        seat.known_at = context.clock.now()
        slot.record, slot.machines[seat.machine.id] = seat, seat.machine
        context.log.info(f"{slot.request.name}: {runner.name} shares {seat.machine}.")
        return True

    def _join(self, slot: Slot, own: _Launch, spot_too: bool) -> _Launch | None:
        """Returns a launch to wait for, or None once the slot has a seat or is to launch."""
        with self._lock:
            if self.reserve(slot, spot_too=spot_too):
                return None
            for other in self._launches:
                if other.scope == own.scope and other.spare > 0:
                    other.spare -= 1
                    return other
            self._launches.append(own)
            return None


def free_seats(record: MachineRecord) -> int:
    """A seat is free as soon as its runner has done its one job, before it has been retired."""

    def is_over(runner: RunnerRecord) -> bool:
        return runner.job.finished if runner.job else bool(runner.taken_at and not runner.listed)

    taken = sum(not any(map(is_over, seat.runners)) for seat in record.seats)
    return (record.lease.share.seats if record.lease.share else 0) - taken
