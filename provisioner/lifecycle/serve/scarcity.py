"""What the refusals of this round mean for each job: a wait, or the end of its hopes."""

import math

from provisioner.backends import kind_of
from provisioner.errors import Denied, Transient
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.machines import ServedMachines
from provisioner.lifecycle.serve.wants import Want, Wants
from provisioner.lifecycle.supply.cloud_launch import GitHubDown
from provisioner.lifecycle.supply.shortages import CapacityWait, Shortage
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Machine, Offer, Refusal, State


class Scarcity:
    def __init__(
        self,
        context: Context,
        walk: OfferWalk,
        inventory: Inventory,
        wants: Wants,
        machines: ServedMachines,
    ) -> None:
        self._context = context
        self._inventory = inventory
        self._wants = wants
        self._machines = machines
        self.wait = CapacityWait(context, walk)
        # Refusals are kept under a key that jobs share. An error is kept under its own want.
        self._shortages: dict[object, Shortage] = {}
        # Until a launch succeeds for one of these keys, only its oldest job tries, and so is first.
        self._scarce: set[object] = set()
        self._holders: dict[object, set[str]] = {}  # When one has gone, a round is due.
        self._untried: set[str] = set()  # These machines of ours have never been online.
        self._remembers_from = math.inf  # No permanent refusal is older than this.
        self._must_ask_again = False

    def is_scarce(self, want: Want) -> bool:
        return _key(want) in self._scarce

    def has_failed(self, want: Want) -> bool:
        """Returns whether the last try for the job ended in an error, in this round."""
        return want in self._shortages

    def note_a_walk(self) -> None:
        self._remembers_from = min(self._remembers_from, self._context.clock.now())

    def note_a_launch(self, want: Want) -> None:
        """The wait goes on until a runner is online, since a launch can be refused after all."""
        want.verdict = want.denial = ""
        if self.is_scarce(want):
            self._scarce.discard(_key(want))
            for other in self._wants.all:
                if other.entry is want.entry and not other.is_final:
                    other.verdict = other.denial = ""

    def note(self, want: Want, shortage: Shortage) -> None:
        if shortage.error:
            self._shortages[want] = shortage
            self._context.log.warn(f"{want.entry.label}: {shortage.error}")
        else:
            self._shortages[_key(want)] = shortage
            self._scarce.add(_key(want))
        if self.wait.next_round_at is None:
            self.wait.schedule()

    def update(self) -> None:
        if came_online := self._machines.came_online:
            self.wait.forget_pauses()
            for want in (w for w in self._wants.all if w.entry.label.lower() in came_online):
                want.slot.waiting_since = None
                want.verdict = want.verdict if want.is_final else ""
        holding, own = self._holding(), self._machines.all
        ids = {machine.id for machine in holding}
        self._untried = (self._untried & ids) | {record.machine.id for record in own}
        self._untried -= {record.machine.id for record in own if record.was_online}
        is_freed = any(holders - ids for holders in self._holders.values())
        afresh = self._must_ask_again or any(want.denial for want in self._wants.all)
        if self.wait.begin_round_if_due(early=is_freed or self._must_ask_again, afresh=afresh):
            self._shortages, self._must_ask_again = {}, False
            self._remembers_from = math.inf if afresh else self._remembers_from
        self._holders = {
            key: {
                m.id for m in holding if any(_holds(m, *each) for each in shortage.refused.items())
            }
            for key, shortage in self._shortages.items()
        }

    def refuses(self, want: Want) -> bool:
        """Returns whether the job can get no machine in this round, and notes what that means."""
        key = want if want in self._shortages else _key(want)
        if (shortage := self._shortages.get(key)) is None:
            return False
        now, slot, holders = self._context.clock.now(), want.slot, self._holders.get(key)
        if slot.waiting_since is None and not shortage.is_permanent:
            awaited = "one of the leased machines to end" if holders else "capacity"
            awaited = "another try" if shortage.error else awaited
            self._context.log.info(f"{want.entry.label}: {want} waits for {awaited}.")
        denial = _denial_behind(shortage)
        want.denial = want.denial if denial else ""
        is_over = not self.wait.left_s(slot) or shortage.is_permanent
        if holders or isinstance(shortage.error, Transient | GitHubDown):
            want.verdict = ""
            # The wait does not count while a working machine or an outage stands in the way.
            if not holders or holders - self._untried:
                slot.waiting_since = now
        elif denial:
            want.denied_at = want.denied_at if want.denial else now
            want.verdict = ""
            want.denial = f"Serve may not launch for {want.entry.label!r}: {denial}"
            self._context.log.warn(want.denial)
        elif is_over and shortage.rests_on_memory and want.noticed_at > self._remembers_from:
            self._must_ask_again = True  # It may have been mended since an earlier job met it.
        elif is_over and (shortage.is_permanent or not want.verdict):
            want.give_up(shortage.message(slot, runners=1), now, final=shortage.is_permanent)
        return True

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


def _denial_behind(shortage: Shortage) -> str | None:
    """Returns the fault in our own credentials that leaves no offer, if there is one."""
    if isinstance(shortage.error, Denied):
        return str(shortage.error)
    faults = (r for r in shortage.refused.values() if r.of_credentials)
    return next((f"{r.reason} {r.remedy}" for r in faults), None) if shortage.is_permanent else None


def _holds(machine: Machine, offer: Offer, refusal: Refusal) -> bool:
    if refusal.permanent or machine.place != offer.place:
        return False
    if refusal.quota:
        return refusal.quota.used_by(machine) > 0
    # A machine that is shutting down may be one that was refused after its launch.
    is_alike = machine.machine_type == offer.machine_type and not machine.shutting_down
    return is_alike or kind_of(offer.place).has_queue
