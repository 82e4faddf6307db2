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

QUOTA_NAMES = {
    "L-DB2E81BA": "Running On-Demand G and VT instances",
    "L-3819A6DF": "All G and VT Spot Instance Requests",
    "L-417A185B": "Running On-Demand P instances",
    "L-7212CCBC": "All P Spot Instance Requests",
    "L-1216C47A": "Running On-Demand Standard (A, C, D, H, I, M, R, T, Z) instances",
    "L-34B43A08": "All Standard (A, C, D, H, I, M, R, T, Z) Spot Instance Requests",
}
# An older account has these too, or instead.
OLDER_QUOTA_NAMES = {
    "L-7212CCBC": "All P4, P3 and P2 Spot Instance Requests",
    "L-C4BD4855": "All P5 Spot Instance Requests",
}
_OPEN = ("PENDING", "CASE_OPENED")


class AwsAccount:
    def __init__(self, number: str, regions: Sequence[str] = ()) -> None:
        self.id = number
        self.regions = list(regions)  # These are enabled.
        # These are vCPUs, by the quota's code.
        self.quotas: dict[str, int] = defaultdict(lambda: 2048)
        self.quota_names = dict(QUOTA_NAMES)
        self.with_an_agent: set[str] = set()  # These instances have connected to Session Manager.
        self.is_on_free_plan = False
        self.parameters: dict[tuple[str, str], str] = {}  # The key is the region and the name.
        self.prices: dict[str, float] = {}  # These are on-demand prices, by type.
        self.regional_prices: dict[tuple[str, str], float] = {}  # The key is the region and type.
        self.role = f"arn:aws:iam::{number}:role/provisioner"
        self.longest_session_s = 3600  # The released role allows no more than this default.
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
        if call.parameters["RoleArn"] != self.role or not is_trusted:
            return _refusal(
                403, "AccessDenied", "Not authorized to perform sts:AssumeRoleWithWebIdentity"
            )
        lasts_s = int(call.parameters.get("DurationSeconds", 3600))
        if lasts_s > self.longest_session_s:
            said = "The requested DurationSeconds exceeds the MaxSessionDuration set for this role."
            return _refusal(400, "ValidationError", said)
        key = f"ASIA{secrets.token_hex(8).upper()}"
        self.sessions[key] = call.at + lasts_s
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
            if code not in self.quota_names:
                return Answer.json(400, {"__type": "NoSuchResourceException"})
            quota = {"QuotaCode": code, "QuotaName": self.quota_names[code]}
            return Answer.json(200, {"Quota": quota | {"Value": self.quotas[code]}})
        if call.operation == "GetAccountPlanState":
            plan = {"accountPlanType": "FREE" if self.is_on_free_plan else "PAID"}
            return Answer.json(200, plan | {"accountId": self.id, "accountPlanStatus": "ACTIVE"})
        if call.operation == "RequestServiceQuotaIncrease":
            return self._request_quota(json.loads(call.body), region)
        if call.operation == "ListRequestedServiceQuotaChangeHistory":
            return Answer.json(200, {"RequestedQuotas": self._requests_in(region)})
        if call.operation == "GetParameters":
            found = [
                {"Name": name, "Value": self.parameters[region, name]}
                for name in json.loads(call.body)["Names"]
                if (region, name) in self.parameters
            ]
            return Answer.json(200, {"Parameters": found})
        if call.operation == "GetConnectionStatus":
            is_up = json.loads(call.body)["Target"] in self.with_an_agent
            return Answer.json(200, {"Status": "connected" if is_up else "notconnected"})
        if call.operation == "StartSession":
            return Answer.json(400, {"__type": "TargetNotConnected"})
        if call.operation == "GetProducts":
            asked = {item["Field"]: item["Value"] for item in json.loads(call.body)["Filters"]}
            return Answer.json(200, {"PriceList": self._products(asked)})
        if call.operation in ("GetSecretValue", "PutSecretValue"):
            return self._secret(json.loads(call.body))
        return self.stacks.serve(call, region)

    def _secret(self, asked: dict[str, str]) -> Answer:
        name, stored = asked["SecretId"], self.stacks.secrets
        if "SecretString" in asked:
            stored[name] = asked["SecretString"]
        if name not in stored:
            return Answer.json(400, {"__type": "ResourceNotFoundException"})
        return Answer.json(200, {"ARN": name, "SecretString": stored[name]})

    def _requests_in(self, region: str) -> list[dict[str, object]]:
        return [request for at, request in self.quota_requests if at == region]

    def _request_quota(self, asked: dict[str, Any], region: str) -> Answer:
        waiting = [r["QuotaCode"] for r in self._requests_in(region) if r["Status"] in _OPEN]
        if asked["QuotaCode"] not in self.quota_names:
            return Answer.json(400, {"__type": "NoSuchResourceException"})
        if asked["QuotaCode"] in waiting:
            return Answer.json(400, {"__type": "ResourceAlreadyExistsException"})
        if len(waiting) >= 2:
            return Answer.json(400, {"__type": "QuotaExceededException"})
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


def _refusal(status: int, code: str, message: str) -> Answer:
    detail = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Answer(status, f"<ErrorResponse>{detail}</ErrorResponse>".encode())


def _product(region: str, usd: float) -> str:
    rate = {"unit": "Hrs", "pricePerUnit": {"USD": f"{usd:.10f}"}}
    terms = {"OnDemand": {"SKU.TERM": {"priceDimensions": {"RATE": rate}}}}
    return json.dumps({"product": {"attributes": {"regionCode": region}}, "terms": terms})
