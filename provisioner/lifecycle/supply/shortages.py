"""The one wait for capacity: why a runner got no machine, when to ask again, and for how long."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from provisioner.errors import NoOffers, ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.supply.refusals import refusal_table
from provisioner.lifecycle.supply.slot import Slot
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Machine, Offer, Refusal
from provisioner.runtime.clock import format_duration

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 15, 90


@dataclass(frozen=True)
class Shortage:
    """This is why a runner got no machine in one round."""

    refused: Mapping[Offer, Refusal]
    lacks: Sequence[NoOffers]
    is_permanent: bool  # Waiting would not help.
    error: ProvisionerError | None = None  # The walk failed with this before its last offer.

    @cached_property
    def rests_on_memory(self) -> bool:
        """Returns whether it has a refusal that later rounds remember, and do not ask for again."""
        return any(r.permanent for r in self.refused.values()) or any(
            lack.permanent for lack in self.lacks
        )

    def message(self, slot: Slot, runners: int, holders: Sequence[Machine] = ()) -> str:
        """Returns what was tried, why it was refused, and what to do next.

        Runners is how many are wanted of this entry. The holders are machines that did not finish
        shutting down while their quota was waited for.
        """
        if self.error:
            return str(self.error)
        request, refused, lacks = slot.request, self.refused, self.lacks
        can_pass = not self.is_permanent
        waited = f" within {format_duration(request.wait_s)}" if request.wait_s and can_pass else ""
        # What the user must change comes before what may go away by itself.
        ordered = sorted(refused.values(), key=lambda r: (not (r.permanent or r.vcpus), r.vcpus))
        steps: dict[str, str] = {}
        for refusal in ordered:
            need = f" This entry needs {refusal.vcpus * runners} vCPUs, besides any in use."
            steps.setdefault(refusal.remedy, refusal.remedy + (need if refusal.vcpus else ""))
        advice = [*steps.values(), *dict.fromkeys(lack.remedy for lack in lacks)]
        if holders:
            names = ", ".join(machine.id for machine in holders)
            advice.insert(0, f"Run again once {names} has shut down and no longer holds the quota.")
        if can_pass:
            advice.append(
                f"Wait for capacity, with {'a longer ' if waited else ''}'capacity-wait'."
            )
        return "\n".join(
            [
                f"No machine could be started for {request.name!r}{waited}.",
                *(f"  {story}" for _, story in slot.bad),
                *(f"  {line}" for line in refusal_table(refused).splitlines()),
                *(f"  {lack.reason}" for lack in lacks),
                *(f"{'Or' if number else 'Next'}: {step}" for number, step in enumerate(advice)),
            ]
        )


class CapacityWait:
    """Every offer is tried once in a round, and the pause between rounds doubles."""

    def __init__(self, context: Context, walk: OfferWalk) -> None:
        self._clock = context.clock
        self._walk = walk
        self._pause_s: float = _FIRST_PAUSE_S
        self.next_round_at: float | None = None

    def shortage(
        self, slot: Slot, own: Sequence[Machine] = (), *, in_full: bool = True
    ) -> Shortage:
        """Returns what this round's refusals mean for the slot, beside our own other machines.

        Unless it is wanted in full, it ends at the first refusal that may pass.
        """
        refused, is_permanent = {}, True
        for offer, refusal in self._walk.answers(slot):
            if refusal:
                refused[offer] = refusal = _with_own_use(refusal, offer, own)
                is_permanent &= refusal.permanent
                if not (is_permanent or in_full):
                    break
        lacks = self._walk.lacks(slot.request)
        return Shortage(refused, lacks, is_permanent and all(lack.permanent for lack in lacks))

    def left_s(self, slot: Slot) -> float:
        """Returns what is left of the slot's 'capacity-wait', which begins now if it has not."""
        now = self._clock.now()
        slot.waiting_since = slot.waiting_since or now
        return max(0, slot.waiting_since + slot.request.wait_s - now)

    def schedule(self, within_s: float = math.inf) -> float:
        """Sets the next round, and returns the pause before it."""
        # Jitter keeps runs that were refused together from returning together.
        pause_s = min(within_s, self._pause_s * random.uniform(0.5, 1))
        self._pause_s = min(_LONGEST_PAUSE_S, self._pause_s * 2)
        self.next_round_at = self._clock.now() + pause_s
        return pause_s

    def forget_pauses(self) -> None:
        self._pause_s = _FIRST_PAUSE_S

    def begin_round_if_due(self, *, early: bool = False, afresh: bool = False) -> bool:
        if self.next_round_at is None or not (early or self._clock.now() >= self.next_round_at):
            return False
        self.next_round_at = None
        self._walk.begin_round(afresh=afresh)
        return True


def _with_own_use(refusal: Refusal, offer: Offer, own: Sequence[Machine]) -> Refusal:
    """Makes the refusal permanent if this start's other runners fill the quota."""
    quota = refusal.quota
    if quota is None or quota.limit is None:
        return refusal
    alike = [m for m in own if (m.place, m.market) == (offer.place, offer.market)]
    is_full = sum(map(quota.used_by, alike)) + quota.need > quota.limit
    return replace(refusal, permanent=True) if is_full else refusal
