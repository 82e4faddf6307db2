"""Google's price list and its history of spot prices, in the forms that their documents give."""

from typing import Any

Json = dict[str, Any]


def money(usd: float) -> Json:
    units, nanos = divmod(round(usd * 1e9), 10**9)
    return {"currencyCode": "USD", "units": str(units), "nanos": nanos}


class GcePrices:
    def __init__(self) -> None:
        self.skus: list[Json] = []
        # Each type has its spot prices in every region, oldest first.
        self.spot_history: dict[str, list[float]] = {}
        self.page_size = 5000

    def add_sku(
        self, description: str, usd: float, usage: str = "OnDemand", region: str = "us-central1"
    ) -> None:
        rates = [{"startUsageAmount": 0, "unitPrice": money(usd)}]
        self.skus.append(
            {
                "description": description,
                "category": {"usageType": usage},
                "serviceRegions": [region],
                "pricingInfo": [{"pricingExpression": {"tieredRates": rates}}],
            }
        )

    def page(self, token: str) -> Json:
        first = int(token or 0)
        last = first + self.page_size
        return {
            "skus": self.skus[first:last],
            "nextPageToken": str(last) if last < len(self.skus) else "",
        }

    def history(self, machine_type: str) -> Json:
        records = [
            {"interval": {"startTime": f"2026-01-{day:02}T00:00:00Z"}, "listPrice": money(usd)}
            for day, usd in enumerate(self.spot_history.get(machine_type, []), 1)
        ]
        return {"machineType": machine_type, "priceHistory": records}
