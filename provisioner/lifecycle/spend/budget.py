"""Reserves the most that a machine can cost before it is launched, or refuses it."""

import math
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

from provisioner.backends import kind_of
from provisioner.errors import InputError, ProvisionerError, Transient
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.spend.books import change_books, warn_if_nearly_spent
from provisioner.lifecycle.spend.report import Grouping, spending
from provisioner.lifecycle.spend.settling import settle
from provisioner.model import Alike, Market, Offer, Quota, Refusal, Request
from provisioner.model.lease import Lease
from provisioner.model.spend import Books, Charge, Month, dollars
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import spawn

# The stack's function ends a machine that has not ended itself within a quarter of an hour.
PAST_THE_DEADLINE_S = 1200
# These are real time. Only a budget is worth waiting for Google's whole price list.
_PRICE_WITHIN_S, _NEEDED_PRICE_WITHIN_S = 2, 60

_Change = Callable[[Books], None]


class Budget:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._name = context.settings.front_end.name_of("monthly-budget")
        self._lock = threading.Lock()
        self._waiting: deque[tuple[_Change, Future[Books]]] = deque()
        self._to_free: set[str] = set()
        # This is infinite where there is known to be no budget, and None until that is known.
        self._known = context.settings.monthly_budget
        self._has_warned = False
        self._dearest = lru_cache(maxsize=1)(self._dearest_workflows)

    def reserve(self, request: Request, offer: Offer, lease: Lease) -> Refusal | None:
        """Returns the refusal if the machine must not be launched."""
        pricing = spawn(partial(self._priced, self._charge(request, offer, lease), offer))
        wait([pricing], timeout=_PRICE_WITHIN_S)
        try:
            refusal = self._try(request, offer, lease, pricing)
            if refusal and not pricing.done():
                wait([pricing], timeout=_NEEDED_PRICE_WITHIN_S)
                refusal = self._try(request, offer, lease, pricing)
            # What is in the way may be the reservation of a machine that has ended.
            if refusal and settle(self._context):
                refusal = self._try(request, offer, lease, pricing)
        except ProvisionerError as error:
            refusal = self._without_books(error)
            if refusal:  # The write may have worked, and its reply been lost.
                self._to_free.add(lease.runner)
        return refusal

    def free(self, lease: Lease) -> None:
        """Call this only when it is certain that no machine was made."""
        self._to_free.add(lease.runner)
        with suppress(ProvisionerError):  # The next change tries again.
            self._commit(lambda books: None)

    def _charge(self, request: Request, offer: Offer, lease: Lease) -> Charge:
        now, settings = self._context.clock.now(), self._context.settings
        return Charge(
            name=lease.runner,
            repository=lease.repository,
            workflow=lease.workflow,
            entry=request.entry_name(settings.run),
            backend=offer.place.backend,
            place=offer.place.name,
            zone=offer.zone or "",
            machine_type=offer.machine_type,
            market=offer.market.value,
            reserved_at=now,
            began_at=now,
            ended_at=lease.expires.timestamp() + PAST_THE_DEADLINE_S,
            price=None,
            highest_price=None,
            on_demand_price=None,
        )

    def _priced(self, charge: Charge, offer: Offer) -> Charge:
        backend = self._context.backend(offer.place)
        most = backend.price_ceiling(offer)
        charge = replace(charge, price=most, highest_price=most)
        if offer.market is Market.SPOT:
            with suppress(ProvisionerError):
                usual = backend.price(replace(offer, market=Market.ON_DEMAND))
                charge = replace(charge, on_demand_price=usual)
                charge = replace(charge, price=min(most, backend.price(offer)))
        return charge

    def _try(
        self, request: Request, offer: Offer, lease: Lease, pricing: Future[Charge]
    ) -> Refusal | None:
        is_priced = pricing.done() and not pricing.exception()
        charge = pricing.result() if is_priced else self._charge(request, offer, lease)

        def enter(books: Books) -> None:
            books.reserved.pop(charge.name, None)
            if books.budget is None or (is_priced and not _month_without_room(books, charge)):
                books.reserved[charge.name] = charge

        books = self._commit(enter)
        if charge.name in books.reserved:
            warn_if_nearly_spent(self._context, books)
            return None
        if is_priced:
            return self._refusal(books, charge, offer)
        error = pricing.exception() if pricing.done() else Transient("It did not come in time.")
        return Refusal(
            reason=f"its price is unknown, and there is a monthly budget. {error}",
            remedy=f"Let the price be read, or set {self._name} to none.",
            permanent=not isinstance(error, Transient),
            rules_out=Alike.only(offer),
        )

    def _commit(self, change: _Change) -> Books:
        """The changes that come during one write all go in the next, so launches do not compete."""
        mine: Future[Books] = Future()
        self._waiting.append((change, mine))
        with self._lock:
            if not mine.done():
                self._write([self._waiting.popleft() for _ in range(len(self._waiting))])
        return mine.result()

    def _write(self, batch: list[tuple[_Change, Future[Books]]]) -> None:
        given, freed = self._context.settings.monthly_budget, set(self._to_free)

        def change_all(books: Books) -> None:
            if given is not None:
                books.budget = None if given == math.inf else given
            for name in freed:
                books.reserved.pop(name, None)
            for change, _ in batch:
                change(books)

        try:
            books = change_books(self._context, change_all)
        except BaseException as error:
            for _, result in batch:
                result.set_exception(error)
            return
        self._to_free -= freed
        self._known = math.inf if books.budget is None else books.budget
        for _, result in batch:
            result.set_result(books)

    def _without_books(self, error: ProvisionerError) -> Refusal | None:
        """Only a store that does not exist is sure to remember no budget."""
        if self._known == math.inf or (self._known is None and isinstance(error, InputError)):
            if not self._has_warned:
                self._has_warned = True
                self._context.log.warn(f"What the machines cost may not be recorded. {error}")
            return None
        return Refusal(
            reason=f"the monthly budget cannot be checked. {error.cause}",
            remedy=f"{error.remedy} To launch without a budget, set {self._name} to none.".strip(),
            permanent=not isinstance(error, Transient),
            rules_out=lambda other: kind_of(other.place).is_billed,
        )

    def _refusal(self, books: Books, charge: Charge, offer: Offer) -> Refusal:
        budget = books.budget or 0
        # A month that is spent says more than one that is only taken up for now.
        spent_month = _month_without_room(replace(books, reserved={}), charge)
        month = spent_month or _month_without_room(books, charge) or Month.of(charge.began_at)
        need, settled = charge.most_in(month), books.settled.get(str(month), 0)
        lasts = format_duration(charge.ended_at - charge.began_at)
        could_cost = f"it could cost {dollars(need)} in {lasts}"
        smaller = "Lower 'max-lifetime' or set 'max-cost', so that a machine reserves less"
        if need > budget:
            reason = f"{could_cost}, which is over the whole monthly budget of {dollars(budget)}"
            remedy = f"{smaller}, or raise {self._name}."
        elif spent_month:
            left = dollars(max(0, budget - settled))
            reason = f"{could_cost}, and {month} has {left} of its budget left"
            remedy = (
                f"{dollars(settled)} of {dollars(budget)} is spent{self._dearest(month, settled)}. "
                f"{smaller}, raise {self._name}, add a cluster or a host as a 'fallback', or wait "
                f"for {month.following}."
            )
        else:
            held = sum(other.most_in(month) for other in books.reserved.values())
            reason = f"{could_cost}, and running machines hold {dollars(held)} of the budget"
            remedy = (
                f"{smaller}, or raise {self._name}. A reservation is freed when its machine ends."
            )
        return Refusal(
            reason=reason,
            remedy=remedy,
            permanent=spent_month is not None,
            # As with a quota, a job that waits for other machines to end is waiting its turn.
            quota=None
            if spent_month
            else Quota(used_by=lambda other: int(not other.shutting_down)),
            rules_out=Alike(offer, "source", "machine_type", "market"),
        )

    def _dearest_workflows(self, month: Month, settled: float) -> str:
        """The total is an argument so that the answer is kept only while that stays the same."""
        with suppress(ProvisionerError):
            rows = list(spending(self._context, month, Grouping.WORKFLOW).rows.items())[:3]
            return "".join(f", {dollars(total.usd)} on {name!r}" for name, total in rows)
        return ""


def _month_without_room(books: Books, charge: Charge) -> Month | None:
    for month in charge.months():
        held = sum(each.most_in(month) for each in (*books.reserved.values(), charge))
        if charge.most_in(month) and books.settled.get(str(month), 0) + held > (books.budget or 0):
            return month
    return None
