"""Says of each offer what it has, what it costs, and whether the account's quota allows it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from provisioner.errors import InputError, ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.prices import read_prices
from provisioner.model import Market, Offer, Place, QuotaLimit, Source
from provisioner.runtime.threads import gather, spawn

_PRICES_WITHIN_S = 60


@dataclass(frozen=True)
class Quote:
    offer: Offer
    usd_per_hour: float | None = None
    highest_usd_per_hour: float | None = None  # This is the price in its dearest zone.
    quota: QuotaLimit | None = None

    def __str__(self) -> str:
        if self.offer.market is Market.OWN:
            return str(self.offer)
        if self.usd_per_hour is None:
            return f"{self.offer}, at an unknown price"
        return f"{self.offer}, at ${self.usd_per_hour:.2f} an hour"

    @property
    def most_usd(self) -> float | None:
        """Returns what one machine would cost if it ran to its deadline."""
        limits = (self.highest_usd_per_hour, self.offer.highest_hourly_price)
        hourly = min((limit for limit in limits if limit is not None), default=None)
        return None if hourly is None else hourly * self.offer.lifetime_s / 3600


@dataclass
class Quotes:
    quotes: list[Quote] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # These say what could not be read or had.


def quote(context: Context, offers: Sequence[Offer], count: int = 1) -> Quotes:
    """Returns a quote for each offer, in order. The quota is judged for so many machines."""
    context.log.waiting("Reading prices and quotas")
    pricing = spawn(lambda: read_prices(context, offers, _PRICES_WITHIN_S))
    by_place: dict[Place, list[Offer]] = {}
    for offer in offers:
        by_place.setdefault(offer.place, []).append(offer)
    unpriced = {
        item.offer: item
        for items in gather(lambda own: _describe(context, own, count), by_place.values())
        for item in items
    }
    prices, problems = pricing.result()

    def priced(item: Quote) -> Quote:
        if item.offer not in prices:
            return item
        highest = prices[item.offer]
        with suppress(ProvisionerError):
            highest = context.backend(item.offer.place).highest_price(item.offer)
        return replace(item, usd_per_hour=prices[item.offer], highest_usd_per_hour=highest)

    notes = [f"A price is unknown. {problem}" for problem in problems]
    return Quotes([priced(unpriced[offer]) for offer in offers], notes)


def cheapest_first(context: Context, sources: Mapping[Source, int]) -> Quotes:
    """Quotes every offer of these sources, each for its own count of machines.

    A place that fails, or has nothing, becomes a note.
    """
    read: list[Source] = []

    def offers_of(source: Source) -> Sequence[Offer] | ProvisionerError:
        try:
            context.backend(source.place).validate(source, "")
            return context.backend(source.place).offers(source)
        except InputError:
            raise
        except ProvisionerError as error:
            return error
        finally:
            read.append(source)
            context.log.waiting(f"Reading offers: {len(read)} of {len(sources)} places")

    by_count: dict[int, list[Offer]] = {}
    result = Quotes()
    for source, found in zip(sources, gather(offers_of, sources), strict=True):
        if isinstance(found, ProvisionerError):
            is_named = str(source.place) in found.cause
            result.notes.append(str(found) if is_named else f"{source.place}: {found}")
        else:
            by_count.setdefault(sources[source], []).extend(found)
    for count, offers in by_count.items():
        part = quote(context, offers, count)
        result.quotes += part.quotes
        result.notes += part.notes
    result.quotes.sort(key=lambda q: math.inf if q.usd_per_hour is None else q.usd_per_hour)
    return Quotes(result.quotes, list(dict.fromkeys(result.notes)))


def _describe(context: Context, offers: Sequence[Offer], count: int) -> list[Quote]:
    backend = context.backend(offers[0].place)
    with suppress(ProvisionerError):
        kinds = backend.hardware(offers)
        offers = [replace(o, hardware=kind) for o, kind in zip(offers, kinds, strict=True)]
    # A reservation took its quota when it was made.
    limits = gather(lambda o: None if o.reservation else backend.quota_limit(o, count), offers)
    return [Quote(offer, quota=limit) for offer, limit in zip(offers, limits, strict=True)]
