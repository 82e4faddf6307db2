"""The AWS services beside EC2 that provisioner asks: identity, quotas, parameters and prices."""

import json
from collections import defaultdict

from provisioner.sandbox.service import Answer, Call


class AwsAccount:
    def __init__(self, number: str) -> None:
        self.id = number
        # These are vCPUs, by the quota's code.
        self.quotas: dict[str, int] = defaultdict(lambda: 2048)
        self.parameters: dict[tuple[str, str], str] = {}  # The key is the region and the name.
        self.prices: dict[str, float] = {}  # These are on-demand prices, by type.

    def serve(self, call: Call, region: str) -> Answer | None:
        if call.operation == "GetCallerIdentity":
            arn = f"<Arn>arn:aws:sts::{self.id}:assumed-role/sandbox/ci</Arn>"
            result = f"<GetCallerIdentityResult>{arn}</GetCallerIdentityResult>"
            return Answer(200, f"<Response>{result}</Response>".encode())
        if call.operation == "GetServiceQuota":
            code = json.loads(call.body)["QuotaCode"]
            return Answer.json(200, {"Quota": {"QuotaCode": code, "Value": self.quotas[code]}})
        if call.operation == "GetParameters":
            found = [
                {"Name": name, "Value": self.parameters[region, name]}
                for name in json.loads(call.body)["Names"]
                if (region, name) in self.parameters
            ]
            return Answer.json(200, {"Parameters": found})
        if call.operation == "GetProducts":
            asked = {item["Field"]: item["Value"] for item in json.loads(call.body)["Filters"]}
            price = self.prices.get(asked["instanceType"])
            return Answer.json(200, {"PriceList": [_product(0), _product(price)] if price else []})
        return None


def _product(usd: float) -> str:
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{usd:.10f}"}}
    return json.dumps({"terms": {"OnDemand": {"SKU.TERM": {"priceDimensions": {"RATE": rate}}}}})
