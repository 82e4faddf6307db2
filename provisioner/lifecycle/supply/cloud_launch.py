"""Launching one offer in a cloud, so that a lost reply never makes two machines for one runner."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from provisioner.errors import NoAnswer, ProvisionerError, Throttled, Transient, Unreachable
from provisioner.github.transport import MANY_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.registrations import revoke
from provisioner.lifecycle.search import search_place
from provisioner.lifecycle.supply.claim import Claim
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.registrar import Registrar, Registration
from provisioner.model import Machine, Offer, Payload, Rate, Refusal, Request
from provisioner.runtime.clock import Clock
from provisioner.runtime.retry import retrying

if TYPE_CHECKING:
    from provisioner.lifecycle.spend.budget import Budget

# Throttling is waited out for minutes, since the next offer is throttled too and costs more.
_THROTTLED_ATTEMPTS = 25
_SILENT_ATTEMPTS = 5
# A new machine can be missing from a listing for about as long as these add up to.
_SEARCH_PAUSES_S = (0, 2, 4, 8, 16)
# Requests do not all take the same time to arrive.
_SLACK = 0.5


class BackendSilent(Transient):
    """The back end, not GitHub, gave no answer."""


class GitHubDown(ProvisionerError):
    """GitHub's trouble has been retried already, and must not pass for the back end's."""


class OfferRuledOut(Exception):
    """While the launch waited, another's refusal ruled its offer out, or its job went."""


class _OverBudget(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class _Unfindable(ProvisionerError):
    """A launch may have made a machine, and it is not safe to repeat."""


class _Busy(Transient):
    """The back end, not GitHub, is throttling us."""


class CloudLaunch:
    """This sends one offer with the same payload until the back end gives a definite answer."""

    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        registrar: Registrar,
        budget: "Budget | None",
        request: Request,
        offer: Offer,
        *,
        kept: Registration | None,
        turn: Callable[[], bool],
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._budget = budget
        self._request = request
        self._offer = offer
        self._turn = turn
        self._payload: Payload | None = None
        self._may_exist = False  # The payload may have made a machine, so its money stays reserved.
        self.registration = kept
        self.in_doubt = False  # If this is set, an earlier try may have made a machine.

    @property
    def claim(self) -> Claim:
        assert self.registration is not None
        return self.registration.claim

    def settle(self) -> Machine | Refusal:
        try:
            return self._until_answered()
        except _OverBudget as over:
            return over.refusal
        finally:
            self._drop_payload()

    def _drop_payload(self) -> None:
        if self._budget and self._payload and not self._may_exist:
            self._budget.free(self._payload.lease)
        self._payload, self._may_exist = None, False

    def _until_answered(self) -> Machine | Refusal:
        clock = self._context.clock
        while_busy = retrying(clock, attempts=_THROTTLED_ATTEMPTS, on=_Busy)
        while_silent = retrying(clock, attempts=_SILENT_ATTEMPTS, on=BackendSilent)
        try:
            outcome: Machine | Refusal = while_silent(while_busy, self._try)
        except _Busy as error:
            raise ProvisionerError(
                f"{error} It did not let up, and no dearer offer was tried.", "Run again later."
            ) from None
        except (BackendSilent, _Unfindable) as error:
            self._revoke_if_in_doubt()
            raise BackendSilent(str(error)) from None
        self._revoke_if_in_doubt()
        return outcome

    def _revoke_if_in_doubt(self) -> None:
        """Revokes a lost launch's registration, so that its machine cannot be a second runner."""
        if self.in_doubt and self.registration:
            revoke(self._context, self.registration.claim, MANY_TRIES)

    def _try(self) -> Machine | Refusal:
        place, sent = self._offer.place, False
        with ExitStack() as stack:

            def payload() -> Payload:
                nonlocal sent
                made = self._make_payload()
                assert self.registration is not None
                if not self._turn():
                    raise OfferRuledOut
                stack.enter_context(self._ledger.calling(self.registration.claim, place))
                sent = self._may_exist = True
                return made

            try:
                outcome = self._context.cloud(place).launch(self._offer, payload)
            except (NoAnswer, Throttled, Unreachable) as error:
                self._record(sent, in_doubt=self.in_doubt or (sent and isinstance(error, NoAnswer)))
                if self.in_doubt and not self._context.cloud(place).takes_token:
                    return self._find_what_was_made(error)
                if not isinstance(error, Throttled):
                    raise BackendSilent(str(error)) from None
                self._context.log.info(
                    f"{self._request.name}: {error} Trying the same offer again."
                )
                raise _Busy(str(error)) from None
            if isinstance(outcome, Machine):
                self._ledger.add(outcome)
            # Such a refusal, as of the credentials, can come before the token is looked at. So it
            # does not prove that an earlier try made nothing.
            unproven = isinstance(outcome, Refusal) and outcome.permanent
            self._record(sent, in_doubt=self.in_doubt and unproven)
            self._may_exist |= isinstance(outcome, Machine)
            return outcome

    def _find_what_was_made(self, silence: ProvisionerError) -> Machine:
        """With no token a repeat would make a second machine, so the first is looked for."""
        for pause_s in _SEARCH_PAUSES_S:
            self._context.clock.sleep(pause_s)
            machines, error = search_place(self._context, self._offer.place)
            for machine in machines:
                if machine.lease and machine.lease.first_runner == self.claim.name:
                    self._ledger.add(machine)
                    self.in_doubt = False
                    return machine
        if error:
            raise _Unfindable(str(silence))
        # Should the machine still turn up, it has no runner, and is ended as a stray.
        self._revoke_if_in_doubt()
        self.in_doubt = False
        raise BackendSilent(str(silence))

    def _record(self, sent: bool, *, in_doubt: bool) -> None:
        self.in_doubt = in_doubt
        if sent and self.registration and not in_doubt:
            self._may_exist = False
            self.registration.claim.settle_launch(self._offer.place)

    def _make_payload(self) -> Payload:
        """Returns the same payload for every try.

        A new one is made only if the config is stale and no try can have worked.
        """
        if self._payload is None or not self.in_doubt:
            before = self.registration
            try:
                self.registration = self._registrar.registration_for(
                    self._request, self._offer, self.registration
                )
            except Transient as error:
                raise GitHubDown(error.cause, error.remedy) from None
            if self._payload is None or self.registration is not before:
                self._drop_payload()
                payload = self._registrar.payload(self._request, self._offer, self.registration)
                budget, lease = self._budget, payload.lease
                if budget and (refusal := budget.reserve(self._request, self._offer, lease)):
                    raise _OverBudget(refusal)
                self._payload = payload
        return self._payload


class Pacer:
    """This keeps a copy of the provider's token bucket for one place."""

    def __init__(self, rate: Rate, clock: Clock) -> None:
        self._rate = rate
        self._clock = clock
        self._lock = threading.Lock()
        self._tokens = float(rate.burst)
        self._at = clock.now()
        self._taken = 0

    def take(self, still_wanted: Callable[[], bool]) -> bool:
        """Waits for a turn, and gives it up if the launch has become pointless meanwhile."""
        with self._lock:
            if not still_wanted():
                return False
            self._refill()
            short = 1 + _SLACK * (self._taken >= self._rate.burst) - self._tokens
            if short > 0:
                self._clock.sleep(short / self._rate.per_second)
                self._refill()
                if not still_wanted():
                    return False
            self._tokens -= 1
            self._taken += 1
            return True

    def _refill(self) -> None:
        now = self._clock.now()
        gained = max(0, now - self._at) * self._rate.per_second
        self._tokens, self._at = min(self._rate.burst, self._tokens + gained), now
