"""What an hour of a VM costs, in US dollars, without its boot disk and traffic."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar, cast

from provisioner.backends.gce import machine_types
from provisioner.backends.gce.api import BILLING, CALL_OPTIONS, GceApi, GceError
from provisioner.backends.gce.parameters import region_of
from provisioner.backends.gce.price_list import PriceList, dollars
from provisioner.backends.gce.source import GceSource
from provisioner.errors import ProvisionerError, Transient
from provisioner.model import Machine, Market, Offer
from provisioner.runtime.clock import Clock, parse_timestamp

T = TypeVar("T")

# Google changes a spot price at most once a day.
_FRESH_S, _FAILURE_LASTS_S, _PASSING_FAILURE_LASTS_S = 3600, 300, 10
_BILLING_REMEDY = "Enable the Cloud Billing API: gcloud services enable cloudbilling.googleapis.com"


class Prices:
    def __init__(self, api: GceApi, clock: Clock) -> None:
        self._api = api
        self._clock = clock
        self._locks: dict[object, threading.Lock] = {}
        self._known: dict[object, tuple[float, object]] = {}

    def of(self, item: Offer[GceSource] | Machine) -> float:
        name, region = item.machine_type, region_of(item.zone or "")
        added = item.accelerator if isinstance(item, Machine) else item.source.accelerator
        # The history is one small request, but it leaves out the GPUs that are attached to n1.
        if item.market is Market.SPOT and not name.startswith(("n1-", "custom-")):
            with suppress(ProvisionerError):
                project = item.place.name
                return self._kept((name, region), lambda: self._spot(project, region, name))
        kind = machine_types.describe(name, added)
        price = self._kept("list", self._read_list).of(kind, item.market, region) if kind else None
        if price is None:
            raise ProvisionerError(f"Google lists none for {name} in {region}.")
        return price

    def _kept(self, key: object, read: Callable[[], T]) -> T:
        """Remembers a failure too, since every offer of a walk would repeat it."""
        with self._locks.setdefault(key, threading.Lock()):
            until, known = self._known.get(key, (-math.inf, None))
            if self._clock.now() > until:
                try:
                    known, lasts_s = read(), _FRESH_S
                except ProvisionerError as error:
                    is_passing = isinstance(error, Transient)
                    known = error
                    lasts_s = _PASSING_FAILURE_LASTS_S if is_passing else _FAILURE_LASTS_S
                self._known[key] = (self._clock.now() + lasts_s, known)
        if isinstance(known, ProvisionerError):
            raise known
        return cast(T, known)

    def _spot(self, project: str, region: str, name: str) -> float:
        properties = {"machine_type": name, "scheduling": {"provisioning_model": "SPOT"}}
        asked = {
            "project": project,
            "region": region,
            "capacity_history_request_resource": {
                "types": ["PRICE"],
                "instance_properties": properties,
                "location_policy": {"location": f"regions/{region}"},
            },
        }
        reply = self._api.call(
            "Advice", lambda advice: advice.capacity_history(asked, **CALL_OPTIONS), attempts=2
        )
        if not reply.price_history:
            raise ProvisionerError("It has no history.")
        latest = max(reply.price_history, key=lambda r: parse_timestamp(r.interval.start_time) or 0)
        return dollars({"units": latest.list_price.units, "nanos": latest.list_price.nanos})

    def _read_list(self) -> PriceList:
        try:
            return PriceList(self._skus())
        except GceError as error:
            cause = f"Google's price list could not be read: {error.cause}"
            raise ProvisionerError(cause, _BILLING_REMEDY) from None

    def _skus(self) -> Iterator[Any]:
        page = self._page("")
        yield from page.get("skus", [])
        while token := page.get("nextPageToken"):
            page = self._page(token)
            yield from page.get("skus", [])

    def _page(self, token: str) -> dict[str, Any]:
        return self._api.call(BILLING, lambda billing: {**billing.page(token)}, attempts=3)
