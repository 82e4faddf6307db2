"""The refusals that a start has met, shared by its runners so that none is asked for twice."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from provisioner.model import Offer, Refusal

# This is in real time. A launch that hangs must not hold up the other runners.
_LONGEST_SCOUTING_S = 3


class KnownRefusals:
    def __init__(self) -> None:
        self._refusals: list[tuple[Offer, Refusal]] = []
        self._scouts: dict[object, threading.Event] = {}

    def add(self, offer: Offer, refusal: Refusal) -> None:
        self._refusals.append((offer, refusal))

    def of(self, offer: Offer) -> Refusal | None:
        """Returns a refusal that covers the offer.

        A permanent one wins, as it makes waiting useless.
        """
        found = [r for refused, r in self._refusals if refused == offer or r.rules_out(offer)]
        return max(found, key=lambda refusal: refusal.permanent, default=None)

    def forget_temporary(self) -> None:
        self._refusals = [item for item in self._refusals if item[1].permanent]
        self._scouts = {}

    @contextmanager
    def first_runner_tries_alone(self, offer: Offer) -> Iterator[None]:
        """The first runner to reach an offer tries it alone, and the others wait for its answer."""
        stock = (offer.place, offer.machine_type, offer.market, offer.zone, offer.reservation)
        mine = threading.Event()
        if (first := self._scouts.setdefault(stock, mine)) is not mine:
            first.wait(_LONGEST_SCOUTING_S)
        try:
            yield
        finally:
            mine.set()
