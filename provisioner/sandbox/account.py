"""The AWS services beside EC2 that provisioner asks: identity, quotas, parameters and prices."""

import base64
import json
import re
import secrets
from collections import defaultdict

from provisioner.sandbox import shapes
from provisioner.sandbox.service import Answer, Call


class AwsAccount:
    def __init__(self, number: str) -> None:
        self.id = number
        # These are vCPUs, by the quota's code.
        self.quotas: dict[str, int] = defaultdict(lambda: 2048)
        self.parameters: dict[tuple[str, str], str] = {}  # The key is the region and the name.
        self.prices: dict[str, float] = {}  # These are on-demand prices, by type.
        self.role = f"arn:aws:iam::{number}:role/provisioner"
        self.sessions: dict[str, float] = {}  # This maps each session's key to when it expires.

    def has_expired(self, call: Call) -> bool:
        key = re.search(r"Credential=(\w+)", call.headers.get("authorization", ""))
        return key is not None and call.at >= self.sessions.get(key[1], float("inf"))

    def _assume_role(self, call: Call) -> Answer:
        claims = json.loads(base64.b64decode(call.parameters["WebIdentityToken"]))
        is_trusted = claims["aud"] == "sts.amazonaws.com" and call.at < claims["exp"]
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
