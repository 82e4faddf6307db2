"""What an hour of an instance costs, in US dollars, without its disks and traffic."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from provisioner.backends.ec2.api import Ec2Api
from provisioner.backends.ec2.source import Ec2Source
from provisioner.errors import ProvisionerError
from provisioner.model import Machine, Market, Offer
from provisioner.runtime.clock import Clock
from provisioner.runtime.threads import gather

# The Pricing API has an endpoint in few regions, and each answers for all.
_PRICING_REGION = "us-east-1"
_FRESH_S = 300
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
}


class Prices:
    def __init__(self, api: Ec2Api, clock: Clock) -> None:
        self._api = api
        self._clock = clock
        self._locks: dict[tuple[str, str, Market], threading.Lock] = {}
        self._known: dict[tuple[str, str, Market], tuple[float, dict[str, float]]] = {}

    def of(self, item: Offer[Ec2Source] | Machine) -> float:
        """Returns the hourly price. For an offer with no zone, that is the cheapest zone's."""
        return min(self.in_each_zone(item))

    def read_ahead(self, offers: Sequence[Offer[Ec2Source]]) -> None:
        """Prices each type in all its regions at once, since the Pricing API throttles early."""
        regions: dict[str, set[str]] = defaultdict(set)
        for offer in offers:
            if offer.market is Market.ON_DEMAND:
                regions[offer.machine_type].add(offer.place.name)

        def read(name: str) -> None:
            with suppress(ProvisionerError):  # Each price is then asked for by itself.
                products, now = self._products({"instanceType": name}), self._clock.now()
                for region in regions[name]:
                    rate = _highest_rate(p for p in products if _region_of(p) == region)
                    self._known[region, name, Market.ON_DEMAND] = (now, rate)

        gather(read, [name for name in regions if len(regions[name]) > 1])

    def in_each_zone(self, item: Offer[Ec2Source] | Machine) -> list[float]:
        if item.market is Market.CAPACITY_BLOCK:
            return [0]  # A Capacity Block is paid in advance.
        key = (item.place.name, item.machine_type, item.market)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._known or self._known[key][0] < self._clock.now() - _FRESH_S:
                read = self._spot if item.market is Market.SPOT else self._on_demand
                self._known[key] = (self._clock.now(), read(*key[:2]))
        prices = [
            p for zone, p in self._known[key][1].items() if item.zone in (None, zone) or not zone
        ]
        if not prices:
            raise ProvisionerError(f"AWS lists none for {item.machine_type} there.")
        return prices

    def highest_spot_since(self, machine: Machine, since: float) -> float:
        history = self._spot_history(machine.place.name, machine.machine_type, since)
        prices = [price for zone, price in history if zone == machine.zone]
        if not prices:
            raise ProvisionerError(f"AWS lists none for {machine.machine_type} there.")
        return max(prices)

    def _spot(self, region: str, machine_type: str) -> dict[str, float]:
        return dict(self._spot_history(region, machine_type, self._clock.now()))

    def _spot_history(
        self, region: str, machine_type: str, since: float
    ) -> list[tuple[str, float]]:
        """Returns each zone's price at that time, and its later ones. The oldest comes first."""
        reply = self._api.call_service(
            "ec2",
            region,
            lambda ec2: ec2.describe_spot_price_history(
                InstanceTypes=[machine_type],
                ProductDescriptions=["Linux/UNIX"],
                StartTime=datetime.fromtimestamp(since, timezone.utc),
            ),
        )
        history = sorted(reply["SpotPriceHistory"], key=lambda item: item["Timestamp"])
        return [(item["AvailabilityZone"], float(item["SpotPrice"])) for item in history]

    def _on_demand(self, region: str, machine_type: str) -> dict[str, float]:
        products = self._products({"regionCode": region, "instanceType": machine_type})
        return _highest_rate(products)

    def _products(self, wanted: dict[str, str]) -> list[Any]:
        only = [
            {"Type": "TERM_MATCH", "Field": key, "Value": value}
            for key, value in (_PLAIN_LINUX | wanted).items()
        ]

        def read(pricing: Any) -> list[str]:
            paginator = pricing.get_paginator("get_products")
            pages = paginator.paginate(ServiceCode="AmazonEC2", Filters=only)
            return [product for page in pages for product in page.get("PriceList", [])]

        return list(map(json.loads, self._api.call_service("pricing", _PRICING_REGION, read)))


def _highest_rate(products: Iterable[Any]) -> dict[str, float]:
    # A type that is also sold in Capacity Blocks is listed a second time, at no price.
    rates = [
        float(dimension["pricePerUnit"].get("USD", 0))
        for product in products
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
    ]
    return {"": max(rates)} if any(rates) else {}


def _region_of(product: Any) -> str:
    return str(product["product"]["attributes"].get("regionCode"))
