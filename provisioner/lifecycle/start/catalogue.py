"""Each source's offers, read once and only when they are needed."""

import threading
from collections.abc import Sequence

from provisioner.errors import InputError, NoOffers
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.start import limits
from provisioner.lifecycle.start.messages import about_entry
from provisioner.model import Offer, Refusal, Request, Source
from provisioner.runtime.threads import gather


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
                gather(self.offers, [s for s in request.sources if s.names_gpu_and_types])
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

    def forget_temporary(self) -> None:
        for source in [source for source, lack in list(self.lacks.items()) if not lack.permanent]:
            with self._locks[source]:
                del self._offers[source], self.lacks[source]

    def over_price_cap(self, offer: Offer) -> Refusal | None:
        return limits.over_price_cap(self._context, offer)
