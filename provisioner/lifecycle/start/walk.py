"""Fills a start's slots by walking the offers, and starts over while there is time."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.messages import may_succeed_later, no_machine_message
from provisioner.lifecycle.start.offer_walk import OfferWalk
from provisioner.lifecycle.start.quota_wait import PAUSE_S, QuotaWait, with_own_use
from provisioner.lifecycle.start.registrar import Registrar
from provisioner.lifecycle.start.slot import Queued, Slot
from provisioner.model import Machine
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import gather

_FIRST_PAUSE_S = 15
_LONGEST_PAUSE_S = 90


@dataclass(frozen=True)
class _PausedWalk:
    walk: Iterator[Queued]
    machine: Machine
    due_at: float


class Walker(OfferWalk):
    def __init__(
        self, context: Context, ledger: Ledger, registrar: Registrar | None, slots: Sequence[Slot]
    ) -> None:
        """With no registrar, the machines are for a command."""
        super().__init__(context, ledger, registrar)
        self._slots = slots
        self._began_at = context.clock.now()
        self._waiting: dict[Slot, None] = {}  # Every offer has refused these in this round.
        self._quota_wait = QuotaWait(context)
        self._holders: list[Machine] = []  # The next round is only for the quota that these hold.
        self._paused: dict[Slot, _PausedWalk] = {}
        self.next_round_at: float | None = None

    @property
    def queued(self) -> list[Machine]:
        """Returns the machines that wait in a queue, and are in no slot yet."""
        return [paused.machine for paused in self._paused.values()]

    @property
    def is_waiting(self) -> bool:
        return self.next_round_at is not None or bool(self._paused)

    def fill(self) -> None:
        """Tries for every empty slot that is due. Raises if one will never be filled.

        It returns while a slot is in a queue only if another has a machine, which must be watched.
        """
        clock = self._context.clock
        self._step()
        while self._paused and not any(slot.attempt for slot in self._slots):
            due = [paused.due_at for paused in self._paused.values()]
            clock.sleep(max(0, min(*due, self.next_round_at or math.inf) - clock.now()))
            self._step()

    def _step(self) -> None:
        if self.next_round_at is not None and self._context.clock.now() >= self.next_round_at:
            self._begin_round()
        gather(self._walk, [s for s in self._slots if not s.attempt and s not in self._waiting])
        if self._waiting and self.next_round_at is None:
            self._end_round()

    def _begin_round(self) -> None:
        self.next_round_at = None
        self._waiting.clear()
        self._holders = []
        self._quota_wait.begin_round()
        self.begin_round()

    def _end_round(self) -> None:
        """Schedules the next round.

        Jitter keeps runs that were refused together from returning together.
        """
        now, first = self._context.clock.now(), next(iter(self._waiting))
        if self._holders:
            self.next_round_at = now + PAUSE_S
            self._context.log.info(
                f"Round {self.round}: the quota may be held by {self._holders[0]}, which is "
                f"shutting down. Trying again in {format_duration(PAUSE_S)}."
            )
            return
        left_s = max(0, self._began_at + min(s.request.wait_s for s in self._waiting) - now)
        longest_s = min(_LONGEST_PAUSE_S, _FIRST_PAUSE_S * 2 ** min(self.round - 1, 8))
        pause_s = min(left_s, longest_s * random.uniform(0.5, 1))
        self.next_round_at = now + pause_s
        self._context.log.info(
            f"Round {self.round}: no capacity for {len(self._waiting)} of {len(self._slots)} "
            f"runners ({first.request.name}). Trying again in {format_duration(pause_s)}; "
            f"{format_duration(left_s)} of 'capacity-wait' is left."
        )

    def _walk(self, slot: Slot) -> None:
        paused = self._paused.get(slot)
        if paused and self._context.clock.now() < paused.due_at:
            return
        walk = paused.walk if paused else self.steps(slot)
        if queued := next(walk, None):
            due_at = self._context.clock.now() + queued.pause_s
            self._paused[slot] = _PausedWalk(walk, queued.machine, due_at)
            return
        self._paused.pop(slot, None)
        if not slot.attempt:
            self._wait_or_give_up(slot)

    def _wait_or_give_up(self, slot: Slot) -> None:
        """Decides what follows when every offer has refused this runner in this round."""
        request = slot.request
        attempts = filter(None, (other.attempt for other in self._slots))
        own = [attempt.machine for attempt in attempts if not attempt.served]
        time_is_up = self._context.clock.now() >= self._began_at + request.wait_s
        refused = {}
        for offer, refusal in self.answers(slot):
            if refusal:
                refused[offer] = with_own_use(refusal, offer, own)
                if not (time_is_up or refused[offer].permanent):
                    break  # One refusal that may pass is reason enough to wait.
        lacks = self.lacks(request)
        if time_is_up or not may_succeed_later(refused, lacks):
            holders = self._quota_wait.holders(refused)
            if not (holders and self._quota_wait.has_time_left()):
                runners = sum(other.request.sources == request.sources for other in self._slots)
                raise ProvisionerError(no_machine_message(slot, refused, lacks, runners, holders))
            self._holders = holders
        self._waiting[slot] = None
