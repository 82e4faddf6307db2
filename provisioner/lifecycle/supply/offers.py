"""A request's offers: read only when needed, put in order, and held to the user's limits."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from provisioner.errors import InputError, NoOffers, ProvisionerError, Transient
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.prices import read_prices
from provisioner.model import Alike, Market, Offer, Refusal, Request, Source
from provisioner.model.lease import is_made_up
from provisioner.runtime.clock import format_duration
from provisioner.runtime.threads import gather

_FRESH_S = 300
# These are real time. A price that comes later counts as unknown. Someone who asks for the cheapest
# offer can wait for Google's whole price list, but after a refusal the order is only a refinement.
_ASKED_PRICES_WITHIN_S, _PRICES_WITHIN_S = 60, 5
# A machine with less time than this would be gone soon after its boot, and Compute Engine sells
# flex-start for no less.
SHORTEST_LIFE_S = 600
# A spot price can rise during a job. Without this allowance, the smallest rise would interrupt it.
SPOT_RISE = 1.1


class OfferCatalogue:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._locks: dict[Source, threading.Lock] = {}
        self._offers: dict[Source, Sequence[Offer]] = {}
        self.lacks: dict[Source, NoOffers] = {}

    def check(self, requests: Sequence[Request]) -> None:
        """Reads enough offers to find a wrong entry before any other entry is launched."""

        def check(request: Request) -> None:
            try:
                gather(self.offers, [s for s in request.sources if s.is_checked_first])
                if any(map(self.offers, request.sources)):
                    return
            except InputError as error:
                raise about_entry(request, error) from None
            lacks = [self.lacks[source] for source in request.sources]
            if all(lack.permanent for lack in lacks):
                *earlier, last = {str(lack): lack for lack in lacks}.values()
                cause = " ".join([*map(str, earlier), last.cause])
                raise about_entry(request, InputError(cause, last.remedy))

        gather(check, {request.sources: request for request in requests}.values())

    def offers(self, source: Source) -> Sequence[Offer]:
        with self._locks.setdefault(source, threading.Lock()):
            if source not in self._offers:
                try:
                    self._offers[source] = self._context.backend(source.place).offers(source)
                except NoOffers as lack:
                    self._offers[source], self.lacks[source] = (), lack
            return self._offers[source]

    def known_offers(self) -> list[Offer]:
        """Returns the offers of the sources that have been read so far."""
        return [offer for offers in list(self._offers.values()) for offer in offers]

    def forget(self, *, permanent_too: bool) -> None:
        for source, lack in list(self.lacks.items()):
            if permanent_too or not lack.permanent:
                with self._locks[source]:
                    del self._offers[source], self.lacks[source]


class OfferOrder:
    def __init__(self, context: Context, catalogue: OfferCatalogue) -> None:
        self._context = context
        self._catalogue = catalogue
        self._locks: dict[object, threading.Lock] = {}
        self._known: dict[object, tuple[float, list[Offer]]] = {}

    def of(self, request: Request) -> Iterator[Offer]:
        """Yields the offers one by one, so that nothing is read before it is needed."""
        later: list[Offer] = []
        for offer in self._arranged(request):
            if request.avoids_spot and offer.market is Market.SPOT:
                later.append(offer)
            else:
                yield offer
        yield from later

    def _arranged(self, request: Request) -> Iterator[Offer]:
        if request.cheapest_first:
            listed = [o for own in gather(self._catalogue.offers, request.sources) for o in own]
            yield from self._once(listed, self._cheapest_first)
            return
        first: Offer | None = None
        for source in request.sources:
            offers = self._catalogue.offers(source)
            if _is_ours_to_order(source, offers):
                if first is None:
                    # The first launch waits for no price.
                    yield (first := offers[0])
                offers = [o for o in self._once(offers, self._dear_spot_later) if o != first]
            for offer in offers:
                first = first or offer
                yield offer

    def _once(
        self, offers: Sequence[Offer], arrange: Callable[[Sequence[Offer]], list[Offer]]
    ) -> list[Offer]:
        """The runners of one start, and serve's launches for a while, share an order."""
        key = (arrange, tuple(offers))
        with self._locks.setdefault(key, threading.Lock()):
            read_at, arranged = self._known.get(key, (-math.inf, []))
            if self._context.clock.now() - read_at > _FRESH_S:
                arranged = arrange(offers)
                self._known[key] = (self._context.clock.now(), arranged)
            return arranged

    def _cheapest_first(self, offers: Sequence[Offer]) -> list[Offer]:
        self._context.log.waiting("Reading prices")
        prices, problems = read_prices(self._context, offers, _ASKED_PRICES_WITHIN_S)
        for problem in problems:
            self._context.log.warn(f"Offers with no price are tried last. {problem}")
        # A reservation is paid for whether it is used or not.
        return sorted(offers, key=lambda o: 0 if o.reservation else prices.get(o, math.inf))

    def _dear_spot_later(self, offers: Sequence[Offer]) -> list[Offer]:
        prices, _ = read_prices(self._context, offers, _PRICES_WITHIN_S)
        # The reservations stay first, and the models stay in the user's order.
        groups = groupby(offers, key=lambda offer: offer.reservation or _choice_of(offer))
        return [offer for _, group in groups for offer in _merged(list(group), prices)]


def _is_ours_to_order(source: Source, offers: Sequence[Offer]) -> bool:
    markets = {offer.market for offer in offers}
    return not source.types and Market.SPOT in markets and len(markets) > 1


def _choice_of(offer: Offer) -> object:
    gpu = offer.source.gpu
    return gpu and offer.hardware and gpu.choice_in(offer.hardware)


def _merged(offers: Sequence[Offer], prices: Mapping[Offer, float]) -> list[Offer]:
    """Puts each spot offer just after the others that cost less."""
    steady = [offer for offer in offers if offer.market is not Market.SPOT]
    if all(offer in prices for offer in steady):
        steady.sort(key=prices.__getitem__)
    places: dict[Offer, float] = {offer: number for number, offer in enumerate(steady)}
    for offer in (offer for offer in offers if offer.market is Market.SPOT):
        cheaper = [places[o] for o in steady if prices.get(o, math.inf) < prices.get(offer, 0)]
        places[offer] = max(cheaper, default=-1) + 0.5
    return sorted(offers, key=places.__getitem__)


def within_limits(context: Context, offer: Offer) -> Offer | Refusal:
    """Returns the offer with the lifetime that its budget buys, or why it is passed over."""
    return _over_price_cap(context, offer) or _within_budget(context, offer)


def _over_price_cap(context: Context, offer: Offer) -> Refusal | None:
    most = offer.source.max_hourly_price
    if most is None:
        return None
    try:
        price = context.backend(offer.place).price(offer)
    except ProvisionerError as error:
        return _unpriced(offer, "max-hourly-price", error)
    if price <= most:
        return None
    return _too_dear(offer, "max-hourly-price", f"${price:g} an hour is over", most)


def _within_budget(context: Context, offer: Offer) -> Offer | Refusal:
    budget = offer.source.max_cost
    if budget is None:
        return offer
    try:
        price = context.backend(offer.place).highest_price(offer)
    except ProvisionerError as error:
        return _unpriced(offer, "max-cost", error)
    allowed = price * SPOT_RISE if offer.market is Market.SPOT else price
    if allowed * offer.lifetime_s <= budget * 3600:
        return offer
    # Rounding first keeps an exact quotient from losing a second to floating point.
    buys_s = int(round(budget * 3600 / allowed, 3))
    if buys_s < SHORTEST_LIFE_S:
        short = f"${price:g} an hour leaves {format_duration(buys_s)}, under 10 minutes, within"
        return _too_dear(offer, "max-cost", short, budget)
    return replace(offer, shortened_to_s=buys_s)


def _unpriced(offer: Offer, key: str, error: ProvisionerError) -> Refusal:
    return Refusal(
        reason=f"its price is unknown, and '{key}' is set. {error}",
        remedy=f"Let the price be read, or remove '{key}'.",
        permanent=not isinstance(error, Transient),
        rules_out=Alike.only(offer),
    )


def _too_dear(offer: Offer, key: str, why: str, limit: float) -> Refusal:
    return Refusal(
        reason=f"{why} '{key}' (${limit:g})",
        remedy=f"Raise '{key}', or ask for smaller machines.",
        permanent=offer.market is not Market.SPOT,
        rules_out=Alike.only(offer),
    )


def about_entry(request: Request, error: ProvisionerError) -> InputError:
    # A label that we made up would not help the user to find the entry.
    named = "" if is_made_up(request.label) else f"The entry for {request.label!r}: "
    return InputError(named + error.cause, error.remedy)
