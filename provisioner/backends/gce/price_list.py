"""Works a VM's price out from Google's price list, which prices its parts one by one."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from provisioner.backends.gce import machine_types
from provisioner.model import Market
from provisioner.model.gpu import MachineType

_HOURS_A_MONTH = 730
_SSD = "SSD backed Local Storage"
# The list has no field for what an item is, so it is known by its description.
_DESCRIPTION = re.compile(
    r"(?:Spot Preemptible |DWS Defined Duration )?(.+?)"
    r"(?: attached to (?:Spot Preemptible|DWS Defined Duration) VMs)?(?: (?:running )?in .+)?"
)
# The list has had all three of these names for one card.
_MEGA = re.compile("H100 (80GB Plus|Mega 80GB|80GB Mega)")
_SERIES = {
    "n1": "N1 Predefined",
    "n2d": "N2D AMD",
    "a3-megagpu": "A3Plus",
    "a3-ultragpu": "A3Ultra",
}
_GPUS = {
    "nvidia-l4": "Nvidia L4 GPU",
    "nvidia-rtx-pro-6000": "RTX 6000 96GB",
    "nvidia-tesla-a100": "Nvidia Tesla A100 GPU",
    "nvidia-a100-80gb": "Nvidia Tesla A100 80GB GPU",
    "nvidia-h100-80gb": "Nvidia H100 80GB GPU",
    "nvidia-h100-mega-80gb": "Nvidia H100 80GB Mega GPU",
    "nvidia-h200-141gb": "H200 141GB GPU",
    **{f"nvidia-tesla-{m}": f"Nvidia Tesla {m.upper()} GPU" for m in ("t4", "v100", "p100", "p4")},
}
_B200_SLICE = "A4 Nvidia B200 (1 gpu slice)"  # This includes the GPU's share of the machine.


class PriceList:
    def __init__(self, skus: Iterable[Mapping[str, Any]]) -> None:
        self._rates: dict[tuple[str, Market, str], float] = {}
        for sku in skus:
            described = _DESCRIPTION.fullmatch(sku.get("description", ""))
            market = _market_of(sku)
            tiers = [
                tier.get("unitPrice", {})
                for info in sku.get("pricingInfo", [])[:1]
                for tier in info.get("pricingExpression", {}).get("tieredRates", [])
            ]
            if described and market and tiers:
                part = _MEGA.sub("H100 80GB Mega", described[1].replace(" Instance ", " "))
                for region in sku.get("serviceRegions", []):
                    self._rates[part, market, region] = max(map(dollars, tiers))

    def of(self, kind: MachineType, market: Market, region: str) -> float | None:
        """Returns the hourly price, or None unless every part is listed."""
        total = 0.0
        for part, amount in _parts(kind).items():
            rate = self._rates.get((part, market, region))
            if rate is None and market is Market.FLEX_START:
                # Flex-start has its own rate for some parts only, and never costs more.
                rate = self._rates.get((part, Market.ON_DEMAND, region))
            if rate is None or not amount:
                return None
            total += rate * amount
        return round(total, 4)


def dollars(money: Mapping[str, Any]) -> float:
    return int(money.get("units", 0)) + int(money.get("nanos", 0)) / 1e9


def _market_of(sku: Mapping[str, Any]) -> Market | None:
    """The description decides, since some spot items are in the category OnDemand."""
    description = sku.get("description", "")
    if "DWS Defined Duration" in description:
        return Market.FLEX_START
    if "Spot Preemptible" in description:
        return Market.SPOT
    usage = sku.get("category", {}).get("usageType")
    return {"OnDemand": Market.ON_DEMAND, "Preemptible": Market.SPOT}.get(usage)


def _parts(kind: MachineType) -> dict[str, float]:
    if kind.model == "nvidia-b200":
        return {_B200_SLICE: kind.gpus}
    family, series = kind.name.rpartition("-")[0], kind.name.partition("-")[0]
    listed_as = _SERIES.get(family) or _SERIES.get(series) or series.upper()
    parts = {f"{listed_as} Core": kind.vcpus, f"{listed_as} Ram": kind.memory_mib / 1024}
    if kind.gpus:
        parts[_GPUS.get(kind.model, kind.model)] = kind.gpus
    if ssd_gib := machine_types.bundled_ssd_gib(kind):
        parts[_SSD] = ssd_gib / _HOURS_A_MONTH
    return parts
