"""Gets machines by trying the offers in order, and starts over while there is time."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from provisioner.backends import kind_of
from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.costs import ask_prices
from provisioner.lifecycle.journal import Trial
from provisioner.lifecycle.start.catalogue import OfferCatalogue
from provisioner.lifecycle.start.cloud_launch import BackendSilent, CloudLaunch, OfferRuledOut
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.messages import may_succeed_later, no_machine_message
from provisioner.lifecycle.start.pace import Pacer
from provisioner.lifecycle.start.quota_wait import PAUSE_S, QuotaWait, with_own_use
from provisioner.lifecycle.start.refusals import KnownRefusals
from provisioner.lifecycle.start.registrar import Registrar, Registration
from provisioner.lifecycle.start.remote_launch import RemoteLaunch
from provisioner.lifecycle.start.slot import Attempt, Slot
from provisioner.model import Machine, Market, Offer, Place, Refusal, Request
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import gather

_FIRST_PAUSE_S = 15
_LONGEST_PAUSE_S = 90
# Once this many of a runner's machines have been taken back, spot is tried last.
_RECLAIMS_BEFORE_ON_DEMAND = 2


class Walker:
    def __init__(
        self, context: Context, ledger: Ledger, registrar: Registrar | None, slots: Sequence[Slot]
    ) -> None:
        """With no registrar, the machines are for a command."""
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._slots = slots
        self._began_at = context.clock.now()
        self._refusals = KnownRefusals()
        self._pacers: dict[Place, Pacer] = {}
        self._silences: Counter[Place] = Counter()
        # A refused offer's registration is kept here for the next.
        self._kept: dict[Slot, Registration] = {}
        self._waiting: dict[Slot, None] = {}  # Every offer has refused these in this round.
        self._round = 1
        self._quota_wait = QuotaWait(context)
        self._holders: list[Machine] = []  # The next round is only for the quota that these hold.
        self.catalogue = OfferCatalogue(context)
        self.next_round_at: float | None = None

    def fill(self) -> None:
        """Tries for every empty slot that is due. Raises if one will never be filled."""
        if self.next_round_at is not None and self._context.clock.now() >= self.next_round_at:
            self._begin_round()
        gather(self._walk, [s for s in self._slots if not s.attempt and s not in self._waiting])
        if self._waiting and self.next_round_at is None:
            self._end_round()

    def note(self, request: Request, offer: Offer, refusal: Refusal) -> None:
        self._refusals.add(offer, refusal)
        if self._round == 1 or refusal.permanent:
            self._context.log.info(f"{request.name}: {offer} was refused. {refusal.reason}")

    def _begin_round(self) -> None:
        self._round += 1
        self.next_round_at = None
        self._waiting.clear()
        self._silences.clear()
        self._holders = []
        self._quota_wait.begin_round()
        self._refusals.forget_temporary()
        self.catalogue.forget_temporary()
        if self._registrar:
            gather(self._registrar.confirm, list(self._kept.values()))

    def _end_round(self) -> None:
        """Schedules the next round.

        Jitter keeps runs that were refused together from returning together.
        """
        now, first = self._context.clock.now(), next(iter(self._waiting))
        if self._holders:
            self.next_round_at = now + PAUSE_S
            self._context.log.info(
                f"Round {self._round}: the quota may be held by {self._holders[0]}, which is "
                f"shutting down. Trying again in {format_duration(PAUSE_S)}."
            )
            return
        left_s = max(0, self._began_at + min(s.request.wait_s for s in self._waiting) - now)
        longest_s = min(_LONGEST_PAUSE_S, _FIRST_PAUSE_S * 2 ** min(self._round - 1, 8))
        pause_s = min(left_s, longest_s * random.uniform(0.5, 1))
        self.next_round_at = now + pause_s
        self._context.log.info(
            f"Round {self._round}: no capacity for {len(self._waiting)} of {len(self._slots)} "
            f"runners ({first.request.name}). Trying again in {format_duration(pause_s)}; "
            f"{format_duration(left_s)} of 'capacity-wait' is left."
        )

    def _walk(self, slot: Slot) -> None:
        request = slot.request
        self._context.log.waiting("Launching")
        for offer in self._in_order(slot):
            if self._refusals.of(offer):
                continue
            if refusal := self.catalogue.over_price_cap(offer):
                self._record(request, offer).finish(refusal.reason, self._context.clock.now())
                self.note(request, offer, refusal)
                continue
            with self._refusals.first_runner_tries_alone(offer):
                if not self._refusals.of(offer) and self._launch(slot, offer):
                    return
        self._wait_or_give_up(slot)

    def _wait_or_give_up(self, slot: Slot) -> None:
        """Decides what follows when every offer has refused this runner in this round."""
        request = slot.request
        attempts = filter(None, (other.attempt for other in self._slots))
        own = [attempt.machine for attempt in attempts if not attempt.served]
        time_is_up = self._context.clock.now() >= self._began_at + request.wait_s
        refused = {}
        for offer in self._in_order(slot):
            if refusal := self._refusals.of(offer):
                refused[offer] = with_own_use(refusal, offer, own)
                if not (time_is_up or refused[offer].permanent):
                    break  # One refusal that may pass is reason enough to wait.
        lacks = [lack for s in request.sources if (lack := self.catalogue.lacks.get(s))]
        if time_is_up or not may_succeed_later(refused, lacks):
            holders = self._quota_wait.holders(refused)
            if not (holders and self._quota_wait.has_time_left()):
                runners = sum(other.request.sources == request.sources for other in self._slots)
                raise ProvisionerError(no_machine_message(slot, refused, lacks, runners, holders))
            self._holders = holders
        self._waiting[slot] = None

    def _in_order(self, slot: Slot) -> Iterator[Offer]:
        """Yields the offers one by one, so that a fallback costs nothing until it is reached.

        Offers that gave a bad machine come last, since the subnet or the type may be the cause. So
        do those whose machines were taken back, and all spot offers if that keeps happening.
        """
        suspects = Counter([*slot.reclaimed, *(offer for offer, _ in slot.bad)])
        avoids_spot = len(slot.reclaimed) >= _RECLAIMS_BEFORE_ON_DEMAND
        later: list[Offer] = []
        for source in slot.request.sources:
            for offer in self.catalogue.offers(source):
                if offer in suspects:
                    continue
                if avoids_spot and offer.market is Market.SPOT:
                    later.append(offer)
                else:
                    yield offer
        yield from later
        yield from sorted(suspects, key=suspects.__getitem__)

    def _launch(self, slot: Slot, offer: Offer) -> bool:
        context, request = self._context, slot.request
        launch = self._prepare(slot, offer)
        trial = self._record(request, offer)
        try:
            outcome: Machine | Refusal | None = launch.settle()
        except OfferRuledOut:
            outcome = None
            trial.finish("not sent, since it had been ruled out", context.clock.now())
        except BackendSilent as silence:
            outcome = self._give_up_on(offer, launch, silence)
        except ProvisionerError as error:
            trial.finish(str(error), context.clock.now())
            raise
        if isinstance(outcome, Machine):
            slot.attempt = Attempt(
                claim=launch.claim, offer=offer, machine=outcome, launched_at=outcome.launched_at
            )
            trial.finish(f"launched {outcome.id}", context.clock.now(), outcome.id)
            context.log.info(f"{request.name}: launched {outcome}.")
            context.journal.of(outcome)
            ask_prices(context, [outcome])
            return True
        if launch.registration:
            self._kept[slot] = launch.registration
        if outcome:
            trial.finish(outcome.reason, context.clock.now())
            self.note(request, offer, outcome)
        return False

    def _prepare(self, slot: Slot, offer: Offer) -> CloudLaunch | RemoteLaunch:
        context, ledger, kept = self._context, self._ledger, self._kept.pop(slot, None)
        if kind_of(offer.place).lends_machines:
            return RemoteLaunch(context, ledger, self._registrar, slot.request, offer, kept=kept)
        assert self._registrar is not None
        launch = CloudLaunch(
            context,
            ledger,
            self._registrar,
            slot.request,
            offer,
            kept=kept,
            turn=lambda: self._turn(offer, launch.in_doubt),
        )
        return launch

    def _turn(self, offer: Offer, in_doubt: bool) -> bool:
        def still_wanted() -> bool:
            self._ledger.check_open()
            return in_doubt or not self._refusals.of(offer)

        rate = self._context.cloud(offer.place).launch_rate
        if rate is None:
            return True
        pacer = self._pacers.setdefault(offer.place, Pacer(rate, self._context.clock))
        return pacer.take(still_wanted)

    def _record(self, request: Request, offer: Offer) -> Trial:
        trial = Trial(label=request.name, offer=offer, began_at=self._context.clock.now())
        self._context.journal.trials.append(trial)
        return trial

    def _give_up_on(
        self, offer: Offer, launch: CloudLaunch | RemoteLaunch, silence: BackendSilent
    ) -> Refusal:
        # One silent offer may be one zone's trouble. A second one, or no connection, rules out the
        # place.
        self._silences[offer.place] += 1
        whole_place = self._silences[offer.place] > 1 or not launch.in_doubt
        return Refusal(
            reason=str(silence),
            remedy="Check the provider's status and this machine's network, then run again.",
            permanent=False,
            rules_out=lambda other: whole_place and other.place == offer.place,
        )
