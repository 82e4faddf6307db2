"""What an hour of an instance costs, in US dollars, without its disks and traffic."""

import json
import threading
from datetime import datetime, timezone

from provisioner.backends.ec2.api import Ec2Api
from provisioner.backends.ec2.declaration import Ec2Source
from provisioner.errors import ProvisionerError
from provisioner.model import Machine, Market, Offer
from provisioner.runtime.clock import Clock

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
        if item.market is Market.CAPACITY_BLOCK:
            return 0  # A Capacity Block is paid in advance.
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
        return min(prices)

    def _spot(self, region: str, machine_type: str) -> dict[str, float]:
        reply = self._api.call_service(
            "ec2",
            region,
            lambda ec2: ec2.describe_spot_price_history(
                InstanceTypes=[machine_type],
                ProductDescriptions=["Linux/UNIX"],
                StartTime=datetime.fromtimestamp(self._clock.now(), timezone.utc),
            ),
        )
        history = sorted(reply["SpotPriceHistory"], key=lambda item: item["Timestamp"])
        return {item["AvailabilityZone"]: float(item["SpotPrice"]) for item in history}

    def _on_demand(self, region: str, machine_type: str) -> dict[str, float]:
        wanted = _PLAIN_LINUX | {"regionCode": region, "instanceType": machine_type}
        only = [
            {"Type": "TERM_MATCH", "Field": key, "Value": value} for key, value in wanted.items()
        ]
        reply = self._api.call_service(
            "pricing",
            _PRICING_REGION,
            lambda pricing: pricing.get_products(ServiceCode="AmazonEC2", Filters=only),
        )
        # A type that is also sold in Capacity Blocks is listed a second time, at no price.
        rates = [
            float(dimension["pricePerUnit"].get("USD", 0))
            for product in map(json.loads, reply.get("PriceList", []))
            for term in product["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
        ]
        return {"": max(rates)} if any(rates) else {}
