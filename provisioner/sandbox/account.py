"""The AWS services beside EC2 that provisioner asks: identity, quotas, parameters and prices."""

import base64
import json
import re
import secrets
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from provisioner.sandbox import shapes
from provisioner.sandbox.service import Answer, Call
from provisioner.sandbox.stacks import Stacks


class AwsAccount:
    def __init__(self, number: str, regions: Sequence[str] = ()) -> None:
        self.id = number
        self.regions = list(regions)  # These are enabled.
        # These are vCPUs, by the quota's code.
        self.quotas: dict[str, int] = defaultdict(lambda: 2048)
        self.parameters: dict[tuple[str, str], str] = {}  # The key is the region and the name.
        self.prices: dict[str, float] = {}  # These are on-demand prices, by type.
        self.regional_prices: dict[tuple[str, str], float] = {}  # The key is the region and type.
        self.role = f"arn:aws:iam::{number}:role/provisioner"
        self.sessions: dict[str, float] = {}  # This maps each session's key to when it expires.
        self.stacks = Stacks(self.role)
        # Each request for more quota has its region, and its fields as AWS lists them.
        self.quota_requests: list[tuple[str, dict[str, object]]] = []

    def has_expired(self, call: Call) -> bool:
        key = re.search(r"Credential=(\w+)", call.headers.get("authorization", ""))
        return key is not None and call.at >= self.sessions.get(key[1], float("inf"))

    def _assume_role(self, call: Call) -> Answer:
        claims = json.loads(base64.b64decode(call.parameters["WebIdentityToken"]))
        is_trusted = claims["aud"] == "sts.amazonaws.com" and call.at < claims["exp"]
        if (subjects := self.stacks.subjects) is not None:
            is_trusted &= any(fnmatchcase(claims["sub"], subject) for subject in subjects)
        # The released role allows no session longer than the default hour.
        is_short = int(call.parameters.get("DurationSeconds", 3600)) <= 3600
        if call.parameters["RoleArn"] != self.role or not (is_trusted and is_short):
            message = "<Message>Not authorized to perform sts:AssumeRoleWithWebIdentity</Message>"
            detail = f"<Error><Code>AccessDenied</Code>{message}</Error>"
            return Answer(403, f"<ErrorResponse>{detail}</ErrorResponse>".encode())
        key = f"ASIA{secrets.token_hex(8).upper()}"
        self.sessions[key] = call.at + 3600
        given = {
            "AccessKeyId": key,
            "SecretAccessKey": secrets.token_hex(20),
            "SessionToken": secrets.token_hex(40),
            "Expiration": shapes.timestamp(self.sessions[key]),
        }
        inner = "".join(f"<{name}>{value}</{name}>" for name, value in given.items())
        name = "AssumeRoleWithWebIdentityResult"
        result = f"<{name}><Credentials>{inner}</Credentials></{name}>"
        return Answer(200, f"<Response>{result}</Response>".encode())

    def serve(self, call: Call, region: str) -> Answer | None:
        if call.operation == "AssumeRoleWithWebIdentity":
            return self._assume_role(call)
        if call.operation == "GetCallerIdentity":
            arn = f"<Arn>arn:aws:sts::{self.id}:assumed-role/sandbox/ci</Arn>"
            result = f"<GetCallerIdentityResult>{arn}</GetCallerIdentityResult>"
            return Answer(200, f"<Response>{result}</Response>".encode())
        if call.operation == "GetServiceQuota":
            code = json.loads(call.body)["QuotaCode"]
            return Answer.json(200, {"Quota": {"QuotaCode": code, "Value": self.quotas[code]}})
        if call.operation == "RequestServiceQuotaIncrease":
            return self._request_quota(json.loads(call.body), region)
        if call.operation == "ListRequestedServiceQuotaChangeHistoryByQuota":
            code = json.loads(call.body)["QuotaCode"]
            return Answer.json(200, {"RequestedQuotas": self._requests_for(region, code)})
        if call.operation == "GetParameters":
            found = [
                {"Name": name, "Value": self.parameters[region, name]}
                for name in json.loads(call.body)["Names"]
                if (region, name) in self.parameters
            ]
            return Answer.json(200, {"Parameters": found})
        if call.operation == "GetProducts":
            asked = {item["Field"]: item["Value"] for item in json.loads(call.body)["Filters"]}
            return Answer.json(200, {"PriceList": self._products(asked)})
        return self.stacks.serve(call, region)

    def _requests_for(self, region: str, code: str) -> list[dict[str, object]]:
        return [r for at, r in self.quota_requests if (at, r["QuotaCode"]) == (region, code)]

    def _request_quota(self, asked: dict[str, Any], region: str) -> Answer:
        earlier = self._requests_for(region, asked["QuotaCode"])
        if any(request["Status"] in ("PENDING", "CASE_OPENED") for request in earlier):
            return Answer.json(400, {"__type": "ResourceAlreadyExistsException"})
        if asked["DesiredValue"] <= self.quotas[asked["QuotaCode"]]:
            return Answer.json(400, {"__type": "IllegalArgumentException"})
        request = asked | {"Status": "PENDING"}
        self.quota_requests.append((region, request))
        return Answer.json(200, {"RequestedQuota": request})

    def _products(self, asked: dict[str, str]) -> list[str]:
        name = asked["instanceType"]
        regions = [asked["regionCode"]] if "regionCode" in asked else self.regions
        prices = {r: self.regional_prices.get((r, name), self.prices.get(name)) for r in regions}
        return [_product(r, usd) for r, price in prices.items() if price for usd in (0, price)]


def _product(region: str, usd: float) -> str:
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{usd:.10f}"}}
    terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"RATE": rate}}}}
    return json.dumps({"product": {"attributes": {"regionCode": region}}, "terms": terms})
