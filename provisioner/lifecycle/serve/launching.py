"""Launches a machine for each job that needs one, with start's walk, and judges the refusals."""

import random
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

from provisioner.backends import kind_of
from provisioner.errors import Denied, InputError, NoOffers, ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.board import Board
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.served import ServedMachines
from provisioner.lifecycle.serve.wants import Want, Wants
from provisioner.lifecycle.start.messages import no_machine_message
from provisioner.lifecycle.start.offer_walk import OfferWalk
from provisioner.model import Machine, Offer, Refusal, State
from provisioner.runtime.threads import spawn

# A job may have been taken or cancelled since an older list of its run's jobs. When reads are
# short, an older list must do, since reading it again would delay the news of other runs.
_FRESH_S, _FRESH_ENOUGH_S = 15, 120
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 15, 90
# More launches than this would only wait for the provider's rate limit.
_AT_ONCE = 16


@dataclass(frozen=True)
class _Shortage:
    """This is why an entry had no machine in one round."""

    refused: dict[Offer, Refusal]
    lacks: list[NoOffers]
    is_permanent: bool
    error: str = ""  # The walk failed with this before it had tried every offer.


class Launcher:
    def __init__(
        self,
        context: Context,
        walk: OfferWalk,
        board: Board,
        inventory: Inventory,
        wants: Wants,
        machines: ServedMachines,
    ) -> None:
        self._context = context
        self._walk = walk
        self._board = board
        self._inventory = inventory
        self._wants = wants
        self._machines = machines
        self.under_way: dict[Want, Future[_Shortage | None]] = {}
        self._shortages: dict[object, _Shortage] = {}
        # Until a launch succeeds for one of these keys, only its oldest job tries, and so is first.
        self._scarce: set[object] = set()
        self._next_round_at: float | None = None
        self._pause_s: float = _FIRST_PAUSE_S
        self._holders: set[str] = set()  # When one of these machines has gone, a round is due.
        self.urgent_runs: set[str] = set()  # A launch waits for a new list of these runs' jobs.

    def collect(self) -> None:
        """Takes the results of the walks that are over. Raises for a fault in our credentials."""
        for want, walk in list(self.under_way.items()):
            if not walk.done():
                continue
            del self.under_way[want]
            want.is_launching, shortage = False, walk.result()
            if attempt := want.slot.attempt:
                self._machines.add(attempt, want)
                want.slot.attempt, want.refused_since, want.verdict = None, None, ""
                self._pause_s = _FIRST_PAUSE_S
                self._scarce.discard(_key(want))
            elif shortage and (shortage.refused or shortage.lacks or shortage.error):
                self._note(want, shortage)
            elif shortage:
                self._wants.rule_out(want)

    def launch_for(self, unmet: Sequence[Want], elsewhere: Counter[str]) -> None:
        """Launches for the oldest jobs that have room.

        Elsewhere counts each entry's runners whose machines are not in any listing.
        """
        self._begin_a_round_if_due()
        now, self.urgent_runs = self._context.clock.now(), set()
        fresh_s = _FRESH_ENOUGH_S if self._board.is_short_of_reads() else _FRESH_S
        walking = Counter(want.entry.label.lower() for want in self.under_way)
        taken = self._machines.count_by_entry() + elsewhere + walking
        held = {key: self._is_held(shortage) for key, shortage in self._shortages.items()}
        for want in unmet:
            entry, label = want.entry, want.entry.label.lower()
            places = [source.place for source in entry.sources]
            # A place in a cluster's queue costs no request while it waits.
            is_paced = not any(kind_of(place).lends_machines for place in places)
            at_once = 1 if _key(want) in self._scarce else _AT_ONCE
            if taken[label] >= entry.max_machines:
                want.refused_since, want.verdict = None, ""
            elif shortage := self._shortages.get(_key(want)):
                self._refuse(want, shortage, is_held=held[_key(want)])
            elif self._inventory.can_count(places) and not (is_paced and walking[label] >= at_once):
                taken[label] += 1
                walking[label] += 1
                if now - want.run.read_at > fresh_s:
                    self.urgent_runs.add(want.run.id)
                else:
                    want.is_launching = True
                    self.under_way[want] = spawn(partial(self._try, want))

    def _try(self, want: Want) -> _Shortage | None:
        """Walks the offers. Returns None if that gave a machine, or must simply be done again."""
        slot, walk, began_in = want.slot, self._walk, self._walk.round
        try:
            assert slot.request.job is not None
            job = replace(slot.request.job, run=self._board.latest_attempt(want.run))
            slot.request = replace(slot.request, job=job)
            if walk.try_offers(slot):
                return None
            answers = dict(walk.answers(slot))
        except Denied:
            raise
        except ProvisionerError as error:
            return _Shortage({}, [], is_permanent=isinstance(error, InputError), error=str(error))
        refused = {offer: refusal for offer, refusal in answers.items() if refusal}
        lacks = walk.lacks(slot.request)
        if walk.round != began_in and not (refused or lacks):
            return None
        # A round that began meanwhile has forgotten some refusals, all of which were temporary.
        is_whole = len(refused) == len(answers) and walk.round == began_in
        permanent = [refusal.permanent for refusal in refused.values()]
        permanent += [lack.permanent for lack in lacks]
        return _Shortage(refused, lacks, is_permanent=is_whole and all(permanent))

    def _note(self, want: Want, shortage: _Shortage) -> None:
        own_faults = [refusal for refusal in shortage.refused.values() if refusal.of_credentials]
        if shortage.is_permanent and own_faults:
            raise Denied(
                f"Serve may not launch for {want.entry.label!r}: {own_faults[0].reason}",
                own_faults[0].remedy,
            )
        self._shortages[_key(want)] = shortage
        self._scarce.add(_key(want))
        if shortage.error:
            self._context.log.warn(f"{want.entry.label}: {shortage.error}")
        if self._next_round_at is None:
            self._next_round_at = self._context.clock.now() + self._pause_s * random.uniform(0.5, 1)
            self._pause_s = min(_LONGEST_PAUSE_S, self._pause_s * 2)

    def _begin_a_round_if_due(self) -> None:
        is_freed = bool(self._holders - {machine.id for machine in self._holding()})
        if self._next_round_at and (is_freed or self._context.clock.now() >= self._next_round_at):
            self._next_round_at, self._shortages, self._holders = None, {}, set()
            self._walk.begin_round()

    def _refuse(self, want: Want, shortage: _Shortage, *, is_held: bool) -> None:
        now = self._context.clock.now()
        if want.refused_since is None and not shortage.is_permanent:
            awaited = "one of the leased machines to end" if is_held else "capacity"
            self._context.log.info(f"{want.entry.label}: {want} waits for {awaited}.")
        # The wait does not count while a machine that will end is what stands in the way.
        want.refused_since = now if is_held else want.refused_since or now
        if is_held:
            want.verdict = ""
        elif shortage.is_permanent or now - want.refused_since >= want.entry.wait_s:
            table = no_machine_message(want.slot, shortage.refused, shortage.lacks, runners=1)
            want.give_up(shortage.error or table, now, final=shortage.is_permanent)

    def _is_held(self, shortage: _Shortage) -> bool:
        holders = {
            machine.id
            for machine in self._holding()
            if any(_holds(machine, offer, refusal) for offer, refusal in shortage.refused.items())
        }
        self._holders |= holders
        return bool(holders)

    def _holding(self) -> list[Machine]:
        """Returns the leased machines, whoever they belong to, that hold a quota or a host."""
        new = [served.machine for served in self._machines.all if served.is_live]
        listed = self._inventory.machines()
        return new + [
            m for m in listed if m.shutting_down or m.state in (State.PENDING, State.RUNNING)
        ]


def _key(want: Want) -> object:
    """Jobs with the same key have the same offers, so one's refusals hold for all."""
    return id(want.entry), want.architecture


def _holds(machine: Machine, offer: Offer, refusal: Refusal) -> bool:
    if refusal.permanent or machine.place != offer.place:
        return False
    if refusal.quota:
        return refusal.quota.used_by(machine) > 0
    return kind_of(offer.place).lends_machines or machine.machine_type == offer.machine_type
