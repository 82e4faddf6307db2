"""Fills the slots of a start or a run, in rounds for as long as there is time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.termination import end
from provisioner.lifecycle.supply.bad_machines import why_spent
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.quota_wait import PAUSE_S, QuotaWait
from provisioner.lifecycle.supply.record import MachineRecord
from provisioner.lifecycle.supply.shortages import CapacityWait
from provisioner.lifecycle.supply.slot import Queued, Slot
from provisioner.lifecycle.supply.streaks import Streak
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Machine
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import gather


@dataclass(frozen=True)
class _PausedWalk:
    walk: Iterator[Queued]
    machine: Machine
    due_at: float


class SlotFiller:
    """This fills a fixed set of slots, for a caller that needs them all."""

    def __init__(self, context: Context, walk: OfferWalk, slots: Sequence[Slot]) -> None:
        self._context = context
        self._walk = walk
        self._slots = slots
        self._wait = CapacityWait(context, walk)
        self._waiting: dict[Slot, None] = {}  # Every offer has refused these in this round.
        self._quota_wait = QuotaWait(context)
        self._holders: list[Machine] = []  # The next round is only for the quota that these hold.
        self._paused: dict[Slot, _PausedWalk] = {}
        for slot in slots:
            slot.waiting_since = context.clock.now()

    @property
    def next_round_at(self) -> float | None:
        return self._wait.next_round_at

    @property
    def is_waiting(self) -> bool:
        return self.next_round_at is not None or bool(self._paused)

    def fill(self) -> None:
        """Tries for every empty slot that is due. Raises if one will never be filled.

        It returns while a slot is in a queue only if another has a machine, which must be watched.
        """
        clock = self._context.clock
        self._step()
        while self._paused and not any(slot.record for slot in self._slots):
            due = [paused.due_at for paused in self._paused.values()]
            clock.sleep(max(0, min(*due, self.next_round_at or math.inf) - clock.now()))
            self._step()

    def note_online(self, record: MachineRecord) -> None:
        assert record.request is not None
        self._walk.streaks.of(record.request).note_good(record)

    def end_strays(self, ledger: Ledger) -> list[MachineRecord]:
        """Ends the machines that no slot holds or waits for, such as those of lost launches.

        They have no runner, so no job can be on them. A shared one is left to any job that it has.
        """
        held = {slot.record.machine.id for slot in self._slots if slot.record}
        held |= {paused.machine.id for paused in self._paused.values()}
        for record in (record for record in ledger.live() if record.machine.id not in held):
            record.spared_for = next(filter(None, (seat.spared_for for seat in record.seats)), "")
        strays = [record for record in ledger.live() if record.machine.id not in held]
        end(self._context, strays)
        return strays

    def _step(self) -> None:
        if self._wait.begin_round_if_due():
            self._waiting, self._holders = {}, []
            self._quota_wait.begin_round()
        gather(self._try, self._allowed_to_try())
        if self._waiting and self.next_round_at is None:
            self._end_round()

    def _allowed_to_try(self) -> list[Slot]:
        """Returns the empty slots that may launch now. Raises if too much has been spent."""
        allowed, on_trial = [], None
        for slot in (s for s in self._slots if not s.record and s not in self._waiting):
            if reason := why_spent(self._context.journal, slot):
                raise ProvisionerError(reason)
            streak = self._walk.streaks.of(slot.request)
            if streak.is_one_at_a_time(slot) and slot not in self._paused:
                on_trial = self._on_trial() if on_trial is None else on_trial
                if streak in on_trial:
                    continue
                if streak.is_hopeless(slot):
                    streak.give_up([slot])
                    raise ProvisionerError(streak.given_up[slot])
                on_trial.add(streak)
            allowed.append(slot)
        return allowed

    def _on_trial(self) -> set[Streak]:
        booting = [slot for slot in self._slots if slot.record and not slot.record.was_online]
        trying = (*booting, *self._paused, *self._waiting)
        return {self._walk.streaks.of(slot.request) for slot in trying if not slot.is_settled}

    def _end_round(self) -> None:
        log, number = self._context.log, self._walk.round
        if self._holders:
            self._wait.next_round_at = self._context.clock.now() + PAUSE_S
            log.info(
                f"Round {number}: the quota may be held by {self._holders[0]}, which is "
                f"shutting down. Trying again in {format_duration(PAUSE_S)}."
            )
            return
        left_s = min(map(self._wait.left_s, self._waiting))
        pause_s, first = self._wait.schedule(left_s), next(iter(self._waiting))
        log.info(
            f"Round {number}: no capacity for {len(self._waiting)} of {len(self._slots)} "
            f"runners ({first.request.name}). Trying again in {format_duration(pause_s)}; "
            f"{format_duration(left_s)} of 'capacity-wait' is left."
        )

    def _try(self, slot: Slot) -> None:
        paused = self._paused.get(slot)
        if paused and self._context.clock.now() < paused.due_at:
            return
        walk = paused.walk if paused else self._walk.steps(slot)
        if queued := next(walk, None):
            due_at = self._context.clock.now() + queued.pause_s
            self._paused[slot] = _PausedWalk(walk, queued.machine, due_at)
            return
        self._paused.pop(slot, None)
        if not slot.record:
            self._wait_or_give_up(slot)

    def _wait_or_give_up(self, slot: Slot) -> None:
        """Decides what follows when every offer has refused this runner in this round."""
        own = [s.record.machine for s in self._slots if s.record and not s.is_settled]
        time_is_up = not self._wait.left_s(slot)
        shortage = self._wait.shortage(slot, own, in_full=time_is_up)
        if time_is_up or shortage.is_permanent:
            holders = self._quota_wait.holders(shortage.refused)
            if not (holders and self._quota_wait.has_time_left()):
                runners = sum(s.request.sources == slot.request.sources for s in self._slots)
                raise ProvisionerError(shortage.message(slot, runners, holders))
            self._holders = holders
        self._waiting[slot] = None
