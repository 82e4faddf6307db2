"""The rounds of a start, and the rollback that guards them."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TypeVar

from provisioner.boot.console import Console
from provisioner.errors import InputError, ProvisionerError, explain
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.consoles import collect_consoles
from provisioner.lifecycle.start.catalogue import OfferCatalogue
from provisioner.lifecycle.start.claim import Claim
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.limits import within_limits
from provisioner.lifecycle.start.ordering import OfferOrder
from provisioner.lifecycle.start.registrar import Registrar
from provisioner.lifecycle.start.rollback import Rollback, end_machines
from provisioner.lifecycle.start.slot import Attempt, Slot
from provisioner.lifecycle.start.user_data import validate
from provisioner.lifecycle.start.walk import Walker
from provisioner.lifecycle.start.watch import Watcher
from provisioner.model import Machine, Offer, Place, Refusal, Request
from provisioner.runtime.signals import GRACE_S
from provisioner.runtime.threads import gather, side_by_side

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class StartedRunner:
    label: str
    runner: str
    runner_id: int | None
    machine: Machine


def start(
    context: Context,
    requests: Sequence[Request],
    announce: Callable[[list[StartedRunner]], None] = lambda _: None,
) -> list[StartedRunner]:
    """Starts the runners, and returns one result for each in the order of the requests.

    Announce gets the results first. If it fails, the start is rolled back, since nobody would know
    of the machines.
    """
    if not requests:
        announce([])
        return []
    validate(context, requests)
    ledger = Ledger()
    registrar = Registrar(context, ledger, requests)
    rounds = _Rounds(context, ledger, registrar, requests)
    with closing(registrar):
        return _all_or_nothing(context, ledger, registrar, rounds.run, announce)


def acquire(
    context: Context, request: Request, tried: Sequence[Offer], bad_nodes: list[tuple[Place, str]]
) -> Attempt | None:
    """Gets a lent machine with no runner on it, or returns None if every offer has been tried."""
    ledger, slot = Ledger(), Slot(request, excluded=tuple(tried), bad_nodes=bad_nodes)
    walker = Walker(context, ledger, None, [slot])

    def rounds() -> Attempt | None:
        if tried and not any(walker.answers(slot)):
            return None
        while True:
            walker.fill()
            if slot.attempt:
                # A job that was given up, and could not be cancelled, may be left there.
                for place in ledger.places():
                    end_machines(context, ledger, place, keep=frozenset([slot.attempt.machine.id]))
                return slot.attempt
            context.clock.sleep(max(0, (walker.next_round_at or 0) - context.clock.now()))

    return _all_or_nothing(context, ledger, None, rounds)


def _all_or_nothing(
    context: Context,
    ledger: Ledger,
    registrar: Registrar | None,
    rounds: Callable[[], T],
    announce: Callable[[T], None] = lambda _: None,
) -> T:
    try:
        result = context.interrupt.run("Start", rounds)
        # A start that is cancelled just as it succeeds must be rolled back too.
        context.interrupt.check("Start")
        context.interrupt.run("Start", lambda: announce(result))
    except BaseException as error:
        ledger.close()
        aftermath = _roll_back(context, ledger, registrar)
        if not isinstance(error, Exception):  # A program's own exit stays what it is.
            context.log.info(aftermath.strip())
            raise
        is_bad_input = isinstance(error, InputError) and not ledger.places()
        cause, remedy = explain(error), ""
        if isinstance(error, ProvisionerError):
            cause, remedy = error.cause, error.remedy
        if remedy:
            remedy += aftermath
        else:
            cause += aftermath
        raise (InputError if is_bad_input else ProvisionerError)(cause, remedy) from error
    return result


def _roll_back(context: Context, ledger: Ledger, registrar: Registrar | None) -> str:
    """Returns the lines that tell the user what is left, to be added to the error."""
    if not ledger.claims():
        return ""
    context.log.info("Start did not succeed; removing what it made.")
    context.log.waiting("Rolling back")
    rollback = Rollback(context, ledger, registrar)
    # However the rollback ends, the ledger still holds whatever it did not remove.
    with suppress(Exception):
        context.interrupt.run("The rollback", rollback.run, grace_s=GRACE_S)
    return "\n" + (rollback.leftovers() or "Nothing was left running.")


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


class _Rounds:
    def __init__(
        self, context: Context, ledger: Ledger, registrar: Registrar, requests: Sequence[Request]
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._slots = [Slot(request) for request in requests for _ in range(request.count)]
        self._walker = Walker(context, ledger, registrar, self._slots)
        self._watcher = Watcher(context, ledger, self._walker, self._slots)
        self._revoked: set[Claim] = set()

    def run(self) -> list[StartedRunner]:
        requests = [slot.request for slot in self._slots]
        side_by_side(self._registrar.prepare, lambda: self._walker.catalogue.check(requests))
        self._registrar.allow_for(self._walker.catalogue.known_offers())
        while True:
            self._walker.fill()
            online = self._watcher.check()
            self._ledger.check_open()
            ended_strays = self._end_strays()
            self._revoke_unwanted()
            if online and not ended_strays:
                self._warn_of_loose_ends()
                results = self._results()
                self._read_boots(results)
                return results
            self._context.clock.sleep(self._watcher.pause_s())
            self._ledger.check_open()

    def _read_boots(self, results: Sequence[StartedRunner]) -> None:
        """Reads the consoles, which say how each boot went, if anything will show that."""
        context = self._context
        if context.journal.keeps_consoles or context.journal.has_summary:
            collect_consoles(context, [started.machine for started in results])
        for started in results:
            for warning in Console(context.journal.of(started.machine).console or "").warnings:
                context.log.warn(f"{started.label}: {warning}")

    def _end_strays(self) -> bool:
        """Ends this start's machines that no slot holds: bad ones, and those of lost launches."""
        held = frozenset(slot.attempt.machine.id for slot in self._slots if slot.attempt)
        held |= {machine.id for machine in self._walker.queued}
        places = {machine.place for machine in self._ledger.live() if machine.id not in held}
        for place in places:
            for failure in end_machines(self._context, self._ledger, place, keep=held):
                raise ProvisionerError(f"Could not terminate {failure.machine}: {failure.reason}")
        return bool(places)

    def _revoke_unwanted(self) -> None:
        def revoke(claim: Claim) -> None:
            self._revoked.add(claim)
            with suppress(ProvisionerError):  # Its machine is gone, and stop will try again.
                self._registrar.revoke(claim, FEW_TRIES)

        gather(
            revoke, [c for c in self._ledger.claims() if not c.wanted and c not in self._revoked]
        )

    def _warn_of_loose_ends(self) -> None:
        for claim in self._ledger.claims():
            if claim.unsettled:
                remedy = self._context.settings.front_end.choose(
                    action="the stop step ends it", command="'provisioner list' shows it"
                )
                self._context.log.warn(
                    f"A launch in {claim.unsettled} got no answer, and no machine of it was "
                    f"found. If there is one, {remedy}."
                )
            if claim.registered and not claim.wanted:
                self._context.log.warn(f"The unused registration {claim.name} is left to stop.")

    def _results(self) -> list[StartedRunner]:
        return [
            StartedRunner(
                label=slot.request.name,
                runner=slot.attempt.claim.name,
                runner_id=slot.attempt.claim.runner_id,
                machine=slot.attempt.machine,
            )
            for slot in self._slots
            if slot.attempt
        ]
