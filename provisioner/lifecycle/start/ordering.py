"""The order in which a request's offers are tried."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.costs import read_prices
from provisioner.lifecycle.start.catalogue import OfferCatalogue
from provisioner.model import Market, Offer, Request, Source
from provisioner.runtime.threads import gather

_FRESH_S = 300
# These are real time. A price that comes later counts as unknown. Someone who asks for the cheapest
# offer can wait for Google's whole price list, but after a refusal the order is only a refinement.
_ASKED_PRICES_WITHIN_S, _PRICES_WITHIN_S = 60, 5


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
