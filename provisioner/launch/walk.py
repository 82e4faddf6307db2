"""Getting one machine: the offers in order, until one is accepted."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence

from provisioner.context import Context
from provisioner.errors import ProvisionerError
from provisioner.journal import Trial
from provisioner.launch.ledger import Ledger
from provisioner.launch.registrar import Registrar
from provisioner.launch.settle import Launch, Silence
from provisioner.launch.slot import Attempt, Slot
from provisioner.model import Machine, Offer, Place, Refusal, Request, Source


class Walker:
    """Shared by the runners of a start, so that a refusal to one is not asked for again."""

    def __init__(self, context: Context, ledger: Ledger, registrar: Registrar) -> None:
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._offers: dict[Source, Sequence[Offer]] = {}
        self._offer_locks: dict[Source, threading.Lock] = {}
        self._refusals: list[tuple[Offer, Refusal]] = []
        self._silences: Counter[Place] = Counter()

    def fill(self, slot: Slot) -> None:
        request, kept = slot.request, None
        self._context.log.waiting("Launching")
        for offer in self._in_order(slot):
            if self._refusal_of(offer):
                continue
            launch = Launch(self._context, self._ledger, self._registrar, request, offer, kept)
            outcome = self._try(request, offer, launch)
            kept = launch.registration
            if isinstance(outcome, Machine):
                assert kept is not None
                slot.attempt = Attempt(
                    claim=kept.claim, offer=offer, machine=outcome, launched_at=outcome.launched_at
                )
                self._context.log.info(f"{request.name}: launched {outcome}.")
                return
            self.note(request, offer, outcome)
        raise ProvisionerError(self._nothing_left(slot))

    def _try(self, request: Request, offer: Offer, launch: Launch) -> Machine | Refusal:
        clock, journal = self._context.clock, self._context.journal
        trial = Trial(label=request.name, offer=offer, began_at=clock.now())
        journal.trials.append(trial)
        try:
            outcome = launch.settle()
        except Silence as silence:
            outcome = self._give_up_on(offer, launch, silence)
        except ProvisionerError as error:
            trial.answer = str(error)
            raise
        finally:
            trial.ended_at = clock.now()
        if isinstance(outcome, Machine):
            trial.answer, trial.machine_id = f"launched {outcome.id}", outcome.id
            journal.of(outcome)
        else:
            trial.answer = outcome.reason
        return outcome

    def note(self, request: Request, offer: Offer, refusal: Refusal) -> None:
        self._refusals.append((offer, refusal))
        self._context.log.info(f"{request.name}: {offer} was refused. {refusal.reason}")

    def _in_order(self, slot: Slot) -> Iterator[Offer]:
        """Lazily, so that a fallback costs nothing until it is reached.

        Offers that gave a bad machine come last: the subnet or the type may be the cause.
        """
        suspects = Counter(offer for offer, _ in slot.bad)
        for source in slot.request.sources:
            yield from (offer for offer in self._offers_of(source) if offer not in suspects)
        yield from sorted(suspects, key=suspects.__getitem__)

    def _offers_of(self, source: Source) -> Sequence[Offer]:
        with self._offer_locks.setdefault(source, threading.Lock()):
            if source not in self._offers:
                self._offers[source] = self._context.backend(source.place).offers(source)
            return self._offers[source]

    def _refusal_of(self, offer: Offer) -> tuple[Offer, Refusal] | None:
        for refused, refusal in self._refusals:
            if refused == offer or refusal.rules_out(offer):
                return refused, refusal
        return None

    def _give_up_on(self, offer: Offer, launch: Launch, silence: Silence) -> Refusal:
        # One silent offer may be one zone's trouble; a second, or no connection, is the place's.
        self._silences[offer.place] += 1
        whole_place = self._silences[offer.place] > 1 or not launch.in_doubt
        return Refusal(
            reason=str(silence),
            remedy="Check the provider's status and this machine's network, then run again.",
            permanent=False,
            rules_out=lambda other: whole_place and other.place == offer.place,
        )

    def _nothing_left(self, slot: Slot) -> str:
        causes = {
            cause[0]: cause[1]
            for source in slot.request.sources
            for offer in self._offers_of(source)
            if (cause := self._refusal_of(offer))
        }
        # What the user must change comes before what may pass by itself.
        remedies = sorted(causes.values(), key=lambda refusal: not refusal.permanent)
        return "\n".join(
            [
                f"No machine could be started for {slot.request.name!r}.",
                *(f"  {story}" for _, story in slot.bad),
                *(f"  {offer}: {refusal.reason}" for offer, refusal in causes.items()),
                *dict.fromkeys(refusal.remedy for refusal in remedies),
            ]
        )
