"""Holds an offer to the user's limits on its hourly price and on its whole cost."""

from dataclasses import replace

from provisioner.errors import ProvisionerError, Transient
from provisioner.lifecycle.context import Context
from provisioner.model import Alike, Market, Offer, Refusal
from provisioner.runtime.clock import format_duration

# A machine with less time than this would be gone soon after its boot, and Compute Engine sells
# flex-start for no less.
SHORTEST_LIFE_S = 600
# A spot price can rise during a job. Without this allowance, the smallest rise would interrupt it.
SPOT_RISE = 1.1


def within_limits(context: Context, offer: Offer) -> Offer | Refusal:
    """Returns the offer with the lifetime that its budget buys, or why it is passed over."""
    return over_price_cap(context, offer) or _within_budget(context, offer)


def over_price_cap(context: Context, offer: Offer) -> Refusal | None:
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
