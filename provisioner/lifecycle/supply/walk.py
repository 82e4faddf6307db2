"""Tries a runner's offers in order, and remembers the refusals."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from provisioner.backends import kind_of
from provisioner.errors import NoOffers, ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import Trial
from provisioner.lifecycle.prices import ask_prices
from provisioner.lifecycle.supply.cloud_launch import (
    BackendSilent,
    CloudLaunch,
    OfferRuledOut,
    Pacer,
)
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.offers import OfferCatalogue, OfferOrder, within_limits
from provisioner.lifecycle.supply.quota_wait import free_quota
from provisioner.lifecycle.supply.record import MachineRecord, RunnerRecord
from provisioner.lifecycle.supply.refusals import KnownRefusals
from provisioner.lifecycle.supply.registrar import Registrar, Registration
from provisioner.lifecycle.supply.remote_launch import RemoteLaunch
from provisioner.lifecycle.supply.room import Room
from provisioner.lifecycle.supply.seats import Seats
from provisioner.lifecycle.supply.slot import Queued, Slot, to_the_end
from provisioner.lifecycle.supply.streaks import Streaks
from provisioner.lifecycle.supply.user_data import validate
from provisioner.model import Machine, Market, Offer, Place, Refusal, Request
from provisioner.model.lease import in_lower_case
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import gather


class LaunchLimits:
    """These bound the launches of one process, whichever repository each is for."""

    def __init__(self, context: Context) -> None:
        self.pacers: dict[Place, Pacer] = {}
        self.streaks = Streaks()
        self.budget = None
        if context.settings.store:
            from provisioner.lifecycle.spend.budget import Budget

            self.budget = Budget(context)


class OfferWalk:
    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        registrar: Registrar | None,
        limits: LaunchLimits | None = None,
    ) -> None:
        """With no registrar, the machines are for a command."""
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._limits = limits or LaunchLimits(context)
        self._room = Room(context)
        self._refusals = KnownRefusals()
        self._silences: Counter[Place] = Counter()
        # A refused offer's registration is kept here for the next.
        self._kept: dict[Slot, Registration] = {}
        self.round = 1
        self.streaks = self._limits.streaks
        self.seats = Seats(context, ledger, registrar)
        self.catalogue = OfferCatalogue(context)
        self._order = OfferOrder(context, self.catalogue)

    def try_offers(self, slot: Slot) -> bool:
        """Tries the offers that are not ruled out. Returns whether the slot has a machine."""
        return to_the_end(self.steps(slot), self._context.clock)

    def steps(self, slot: Slot) -> Generator[Queued, None, bool]:
        """Does the work of try_offers, and pauses whenever a machine waits in a queue."""
        request = slot.request
        self._context.log.waiting("Launching")
        for offer in self._offers_of(slot):
            if slot.is_abandoned:
                return False
            if self._refusals.of(offer):
                continue
            allowed = within_limits(self._context, offer)
            if isinstance(allowed, Refusal):
                self._begin_trial(request, offer).finish(allowed.reason, self._context.clock.now())
                self.note(request, offer, allowed)
                continue
            if (yield from self._take_a_seat_or(slot, allowed)):
                return True
        return (yield from self._take_a_seat_or(slot, None)) or (yield from self._end_a_hold(slot))

    def _end_a_hold(self, slot: Slot) -> Generator[Queued, None, bool]:
        """A quota comes free only later, which the wait for capacity notices."""
        refused = {o: r for o, r in self.answers(slot) if r and not r.permanent}
        crowded = {o: r for o, r in refused.items() if r.quota or kind_of(o.place).has_queue}

        def offers_behind(machine: Machine) -> list[Offer]:
            here = (offer for offer in crowded if offer.place == machine.place)
            return [o for o in here if not (quota := crowded[o].quota) or quota.used_by(machine)]

        places = [offer.place for offer in crowded]
        ended = self._room.make(places, lambda machine: bool(offers_behind(machine)))
        if ended and kind_of(ended.place).has_queue:
            return (yield from self._launch(slot, offers_behind(ended)[0]))
        return False

    def _take_a_seat_or(self, slot: Slot, offer: Offer | None) -> Generator[Queued, None, bool]:
        """Launches the offer only if no shared machine has room. One that fails is closed."""
        while True:
            with self._alone_if_first(offer), self.seats.before_buying(slot, offer):
                if not slot.seat:
                    if offer is None or self._refusals.of(offer):
                        return False
                    return (yield from self._launch(slot, offer))
            if self.seats.fill(slot):
                self.abandon(slot)
                return True

    def _alone_if_first(self, offer: Offer | None) -> AbstractContextManager[None]:
        # A place with a queue answers late, so the others would gain nothing by waiting.
        if offer is None or offer.source.queue_wait_s > 0:
            return nullcontext()
        return self._refusals.first_runner_tries_alone(offer)

    def answers(self, slot: Slot) -> Iterator[tuple[Offer, Refusal | None]]:
        """Yields each of the slot's offers, with the refusal that rules it out in this round."""
        return ((offer, self._refusals.of(offer)) for offer in self._offers_of(slot))

    def lacks(self, request: Request) -> list[NoOffers]:
        return [lack for s in request.sources if (lack := self.catalogue.lacks.get(s))]

    def note(self, request: Request, offer: Offer, refusal: Refusal) -> None:
        self._refusals.add(offer, refusal)
        if self.round == 1 or refusal.permanent:
            self._context.log.info(f"{request.name}: {offer} was refused. {refusal.reason}")

    def begin_round(self, *, afresh: bool) -> None:
        """Forgets the refusals that may have passed, and afresh, also the permanent ones."""
        self.round += 1
        self._silences.clear()
        self._refusals.forget(permanent_too=afresh)
        self.catalogue.forget(permanent_too=afresh)
        if self._registrar:
            gather(self._registrar.confirm, list(self._kept.values()))

    def abandon(self, slot: Slot) -> None:
        if kept := self._kept.pop(slot, None):
            kept.claim.give_up()

    def _offers_of(self, slot: Slot) -> Iterator[Offer]:
        """A cluster would otherwise hand out the same idle node again, dead GPU and all."""
        for offer in self._in_order(slot):
            nodes = tuple(node for place, node in slot.bad_nodes if place == offer.place)
            yield replace(offer, not_on=nodes) if nodes else offer

    def _in_order(self, slot: Slot) -> Iterator[Offer]:
        """Yields the offers one by one, so that a fallback costs nothing until it is reached.

        Offers that gave a bad machine come last, since the subnet or the type may be the cause. So
        do those whose machines were taken back, and all spot offers if the slot avoids those.
        """
        suspects = Counter([*slot.reclaimed, *(offer for offer, _ in slot.bad)])
        request, job = slot.request, slot.request.job
        if slot.avoids_spot:
            request = replace(request, avoids_spot=True)
        wanted = job and job.architecture
        for offer in self._order.of(request):
            # A lent machine's architecture is not known beforehand.
            is_misfit = wanted not in (None, offer.architecture) and offer.market is not Market.OWN
            if not (is_misfit or offer in suspects or offer in slot.excluded):
                yield offer
        # The price may have changed since one of these had its lifetime shortened.
        for offer in sorted(suspects, key=suspects.__getitem__):
            yield replace(offer, shortened_to_s=None)

    def _launch(self, slot: Slot, offer: Offer) -> Generator[Queued, None, bool]:
        context, request = self._context, slot.request
        launch = self._prepare(slot, offer)
        trial = self._begin_trial(request, offer)
        try:
            outcome: Machine | Refusal | None = (
                (yield from launch.steps()) if isinstance(launch, RemoteLaunch) else launch.settle()
            )
        except OfferRuledOut:
            outcome = None
            why = "its job had gone" if slot.is_abandoned else "it had been ruled out"
            trial.finish(f"given up, since {why}", context.clock.now())
        except BackendSilent as silence:
            outcome = self._give_up_on(offer, launch, silence)
        except ProvisionerError as error:
            trial.finish(str(error), context.clock.now())
            if launch.registration:
                self._kept[slot] = launch.registration
            raise
        if isinstance(outcome, Machine):
            slot.record = self._record_of(outcome, request, offer, launch.registration)
            slot.machines[outcome.id] = outcome
            trial.finish(f"launched {outcome.id}", context.clock.now(), outcome.id)
            context.log.info(f"{request.name}: launched {outcome}.")
            history = context.journal.of(outcome)
            history.request, history.offer = request, offer
            if offer.shortened_to_s:
                lasts, budget = format_duration(offer.shortened_to_s), offer.source.max_cost
                event = f"ends after {lasts}, which is what 'max-cost' (${budget:g}) buys"
                context.journal.note(outcome, event)
                context.log.info(f"{request.name}: {outcome.id} {event}.")
            ask_prices(context, [outcome])
            return True
        if launch.registration:
            self._kept[slot] = launch.registration
        if outcome:
            trial.finish(outcome.reason, context.clock.now())
            if outcome.instead:
                return (yield from self._launch(slot, outcome.instead))
            self.note(request, offer, outcome)
            free_quota(context, offer.place, outcome)
        return False

    def _record_of(
        self, machine: Machine, request: Request, offer: Offer, registration: Registration | None
    ) -> MachineRecord:
        record = self._ledger.add(machine)
        assert record is not None
        record.machine, record.launched_at = machine, machine.launched_at
        offer, now = replace(offer, not_on=()), self._context.clock.now()
        record.known_at = record.since = now
        own = record.add_seat(request, offer, now) if record.has_seats else record
        # A lent machine has had a name of no runner until now.
        if registration:
            record.runners = []
            own.add_runner(RunnerRecord(registration.claim, in_lower_case(registration.labels)))
        # This comes last, since it opens a shared machine's other seats.
        record.request, record.offer = request, offer
        return own

    def _prepare(self, slot: Slot, offer: Offer) -> CloudLaunch | RemoteLaunch:
        context, ledger, kept = self._context, self._ledger, self._kept.pop(slot, None)
        if kind_of(offer.place).has_queue:
            return RemoteLaunch(
                context, ledger, self._registrar, self._room, slot, offer, kept=kept
            )
        assert self._registrar is not None
        launch = CloudLaunch(
            context,
            ledger,
            self._registrar,
            self._limits.budget if context.keeps_books_for(offer.place) else None,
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
        pacer = self._limits.pacers.setdefault(offer.place, Pacer(rate, self._context.clock))
        return pacer.take(still_wanted)

    def _begin_trial(self, request: Request, offer: Offer) -> Trial:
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


def plan(context: Context, requests: Sequence[Request]) -> list[tuple[Request, list[Offer]]]:
    """Returns the offers that a start would try, in order. It makes nothing."""
    validate(context, requests)
    catalogue = OfferCatalogue(context)
    catalogue.check(requests)
    order = OfferOrder(context, catalogue)

    def offers(request: Request) -> list[Offer]:
        listed = list(order.of(request))
        answers = gather(lambda offer: within_limits(context, offer), listed)
        for offer, answer in zip(listed, answers, strict=True):
            if isinstance(answer, Refusal):
                context.log.info(f"{offer} would be passed over: {answer.reason}")
        return [answer for answer in answers if isinstance(answer, Offer)]

    planned = list(zip(requests, gather(offers, requests), strict=True))
    for lack in catalogue.lacks.values():
        context.log.warn(str(lack))
    return planned
