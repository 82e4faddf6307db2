"""Launching one offer, so that a lost reply never makes two machines for one runner."""

from collections.abc import Callable
from contextlib import ExitStack

from provisioner.errors import NoAnswer, ProvisionerError, Throttled, Transient, Unreachable
from provisioner.github.transport import MANY_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.start.claim import Claim
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.registrar import Registrar, Registration
from provisioner.model import Machine, Offer, Payload, Refusal, Request
from provisioner.runtime.retry import retrying

# Throttling is waited out for minutes, since the next offer is throttled too and costs more.
_THROTTLED_ATTEMPTS = 25
_SILENT_ATTEMPTS = 5


class BackendSilent(Transient):
    """The back end, not GitHub, gave no answer."""


class OfferRuledOut(Exception):
    """Another runner's refusal ruled the offer out while this one waited for its turn."""


class _Busy(Transient):
    """The back end, not GitHub, is throttling us."""


class CloudLaunch:
    """This sends one offer with the same payload until the back end gives a definite answer."""

    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        registrar: Registrar,
        request: Request,
        offer: Offer,
        *,
        kept: Registration | None,
        turn: Callable[[], bool],
    ) -> None:
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._request = request
        self._offer = offer
        self._turn = turn
        self._payload: Payload | None = None
        self.registration = kept
        self.in_doubt = False  # If this is set, an earlier try may have made a machine.

    @property
    def claim(self) -> Claim:
        assert self.registration is not None
        return self.registration.claim

    def settle(self) -> Machine | Refusal:
        clock = self._context.clock
        while_busy = retrying(clock, attempts=_THROTTLED_ATTEMPTS, on=_Busy)
        while_silent = retrying(clock, attempts=_SILENT_ATTEMPTS, on=BackendSilent)
        try:
            outcome: Machine | Refusal = while_silent(while_busy, self._try)
        except _Busy as error:
            raise ProvisionerError(
                f"{error} It did not let up, and no dearer offer was tried.", "Run again later."
            ) from None
        except BackendSilent:
            self._revoke_if_in_doubt()
            raise
        self._revoke_if_in_doubt()
        return outcome

    def _revoke_if_in_doubt(self) -> None:
        """Revokes a lost launch's registration, so that its machine cannot be a second runner."""
        if self.in_doubt and self.registration:
            self._registrar.revoke(self.registration.claim, MANY_TRIES)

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
                sent = True
                return made

            try:
                outcome = self._context.cloud(place).launch(self._offer, payload)
            except (NoAnswer, Throttled, Unreachable) as error:
                self._record(sent, in_doubt=self.in_doubt or (sent and isinstance(error, NoAnswer)))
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
            return outcome

    def _record(self, sent: bool, *, in_doubt: bool) -> None:
        self.in_doubt = in_doubt
        if sent and self.registration and not in_doubt:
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
                # GitHub's trouble has been retried already, and must not pass for the back end's.
                raise ProvisionerError(error.cause, error.remedy) from None
            if self._payload is None or self.registration is not before:
                self._payload = self._registrar.payload(
                    self._request, self._offer, self.registration
                )
        return self._payload
