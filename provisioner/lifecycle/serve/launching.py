"""Launches a machine for each job that needs one, and judges the refusals."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from provisioner.backends import kind_of
from provisioner.errors import Denied, InputError, ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.machines import ServedMachines
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.wants import Want, Wants
from provisioner.lifecycle.supply.shortages import CapacityWait, Shortage
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Machine, Offer, Refusal, State
from provisioner.runtime.threads import spawn

# A job may have been taken or cancelled since an older list of its run's jobs. When reads are
# short, an older list must do, since reading it again would delay the news of other runs.
_FRESH_S, _FRESH_ENOUGH_S = 15, 120
# More launches than this would only wait for the provider's rate limit.
_AT_ONCE = 16


class Launcher:
    def __init__(
        self,
        context: Context,
        walk: OfferWalk,
        queue: QueueSnapshot,
        inventory: Inventory,
        wants: Wants,
        machines: ServedMachines,
    ) -> None:
        self._context = context
        self._walk = walk
        self._queue = queue
        self._inventory = inventory
        self._wants = wants
        self._machines = machines
        self.under_way: dict[Want, Future[Shortage | None]] = {}
        self._shortages: dict[object, Shortage] = {}
        # Until a launch succeeds for one of these keys, only its oldest job tries, and so is first.
        self._scarce: set[object] = set()
        self._wait = CapacityWait(context, walk)
        self._holders: set[str] = set()  # When one of these machines has gone, a round is due.
        self.urgent_runs: set[str] = set()  # A launch waits for a new list of these runs' jobs.

    def collect(self) -> None:
        """Takes the results of the walks that are over. Raises for a fault in our credentials."""
        for want, walk in list(self.under_way.items()):
            if not walk.done():
                continue
            del self.under_way[want]
            want.is_launching, shortage = False, walk.result()
            if record := want.slot.record:
                self._machines.add(record, want)
                want.slot.record, want.slot.waiting_since, want.verdict = None, None, ""
                self._wait.forget_pauses()
                self._scarce.discard(_key(want))
            elif shortage and (shortage.refused or shortage.lacks or shortage.error):
                self._note(want, shortage)
            elif shortage:
                self._wants.rule_out(want)
            if not self._wants.has(want):  # Its job went while the walk held a registration.
                self._walk.abandon(want.slot)

    def launch_for(self, unmet: Sequence[Want], elsewhere: Counter[str]) -> None:
        """Launches for the oldest jobs that have room.

        Elsewhere counts each entry's runners whose machines are not in any listing.
        """
        self._begin_a_round_if_due()
        now, self.urgent_runs = self._context.clock.now(), set()
        fresh_s = _FRESH_ENOUGH_S if self._queue.is_short_of_reads() else _FRESH_S
        walking = Counter(want.entry.label.lower() for want in self.under_way)
        taken = self._machines.count_by_entry() + elsewhere + walking
        held = {key: self._is_held(shortage) for key, shortage in self._shortages.items()}
        for want in unmet:
            entry, label = want.entry, want.entry.label.lower()
            places = [source.place for source in entry.sources]
            is_paced = all(kind_of(place).needs_pacing for place in places)
            at_once = 1 if _key(want) in self._scarce else _AT_ONCE
            if taken[label] >= entry.max_machines:
                want.slot.waiting_since, want.verdict = None, ""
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

    def _try(self, want: Want) -> Shortage | None:
        """Walks the offers. Returns None if that gave a machine, or must simply be done again."""
        slot, walk, began_in = want.slot, self._walk, self._walk.round
        try:
            assert slot.request.job is not None
            job = replace(slot.request.job, run=self._queue.latest_attempt(want.run))
            slot.request = replace(slot.request, job=job)
            if walk.try_offers(slot):
                return None
            shortage = self._wait.shortage(slot)
        except Denied:
            raise
        except ProvisionerError as error:
            return Shortage({}, [], is_permanent=isinstance(error, InputError), error=str(error))
        if walk.round == began_in:
            return shortage
        # A round that began meanwhile has forgotten some refusals, all of which were temporary.
        return replace(shortage, is_permanent=False) if shortage.refused or shortage.lacks else None

    def _note(self, want: Want, shortage: Shortage) -> None:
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
        if self._wait.next_round_at is None:
            self._wait.schedule()

    def _begin_a_round_if_due(self) -> None:
        is_freed = bool(self._holders - {machine.id for machine in self._holding()})
        if self._wait.begin_round_if_due(early=is_freed):
            self._shortages, self._holders = {}, set()

    def _refuse(self, want: Want, shortage: Shortage, *, is_held: bool) -> None:
        now, slot = self._context.clock.now(), want.slot
        if slot.waiting_since is None and not shortage.is_permanent:
            awaited = "one of the leased machines to end" if is_held else "capacity"
            self._context.log.info(f"{want.entry.label}: {want} waits for {awaited}.")
        if is_held:  # The wait does not count while a machine that will end stands in the way.
            slot.waiting_since, want.verdict = now, ""
        elif not self._wait.left_s(slot) or shortage.is_permanent:
            want.give_up(shortage.message(slot, runners=1), now, final=shortage.is_permanent)

    def _is_held(self, shortage: Shortage) -> bool:
        holders = {
            machine.id
            for machine in self._holding()
            if any(_holds(machine, offer, refusal) for offer, refusal in shortage.refused.items())
        }
        self._holders |= holders
        return bool(holders)

    def _holding(self) -> list[Machine]:
        """Returns the leased machines, whoever they belong to, that hold a quota or a host."""
        new = [record.machine for record in self._machines.all if record.is_live]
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
    return kind_of(offer.place).has_queue or machine.machine_type == offer.machine_type
