"""EC2: moto, behind the behaviour that it lacks (client tokens, image checks, lag, consoles)."""

import base64
import gzip
import itertools
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami
from moto.ec2.models.instances import StateReason
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.test import Client

from provisioner.clock import Clock
from provisioner.sandbox.account import Account
from provisioner.sandbox.market import Market
from provisioner.sandbox.service import Answer, Call, Effect, Fault, Service, reply

REGIONS = ("us-east-1", "us-west-2", "eu-west-1")
# moto's state is global, so each sandbox is an account of its own.
_ACCOUNTS = itertools.count(100_000_000_000)


@dataclass(kw_only=True)
class Instance:
    id: str
    region: str
    parameters: dict[str, str]
    launched_at: float
    record: Any  # moto's
    console: str = ""
    listed_from: float = 0

    @property
    def running(self) -> bool:
        return self.record.state not in ("shutting-down", "terminated")

    @property
    def tags(self) -> dict[str, str]:
        return {tag["key"]: tag["value"] for tag in self.record.get_tags()}

    @property
    def user_data(self) -> bytes:
        return base64.b64decode(self.parameters.get("UserData", ""))

    @property
    def script(self) -> str:
        data = self.user_data
        return (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()

    def end(self, code: str, message: str = "") -> None:
        self.record.terminate()
        self.record._reason = ""  # EC2 gives no time for an ending that nobody asked for
        self.record.state_reason = StateReason(f"{code}: {message}".strip(": "), code)


def error(code: str, message: str = "", status: int = 400) -> Answer:
    detail = f"<Code>{code}</Code><Message>{escape(message)}</Message>"
    body = f"<Response><Errors><Error>{detail}</Error></Errors><RequestID>0</RequestID></Response>"
    return Answer(status, body.encode())


def refuse(code: str, message: str = "", status: int = 400) -> Effect:
    return reply(error(code, message, status))


def region_of(call: Call) -> str:
    scope = re.search(r"Credential=[^/]*/[^/]*/([^/]+)/", call.headers.get("authorization", ""))
    return scope[1] if scope else REGIONS[0]


def market_of(call: Call) -> str:
    return call.parameters.get("InstanceMarketOptions.MarketType", "on-demand")


class Ec2(Service):
    def __init__(self, clock: Clock, lock: "threading.RLock", tick: Callable[[], None]) -> None:
        super().__init__(clock, lock, tick)
        self.instances: list[Instance] = []
        self.on_launch: Callable[[Instance], None] = lambda instance: None
        self.account = Account(str(next(_ACCOUNTS)))
        self.market = Market()
        self._images: set[tuple[str, str]] = set()
        self._tokens: dict[tuple[str, str, str], tuple[Call, Answer]] = {}

    @property
    def running(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.running]

    def moto(self, region: str = REGIONS[0]) -> Any:
        return ec2_backends[self.account.id][region]

    def add_image(self, image_id: str, region: str = REGIONS[0], **details: Any) -> None:
        details.setdefault("architecture", "x86_64")
        backend = self.moto(region)
        backend.amis[image_id] = Ami(backend, image_id, region_name=f"{region}a", **details)
        self._images.add((region, image_id))

    def subnet(self, zone: str) -> str:
        """The id of the zone's default subnet."""
        return str(self.moto(zone[:-1]).get_default_subnets()[zone].id)

    def sell_out(
        self,
        machine_type: str | None = None,
        *,
        market: str | None = None,
        subnet: str | None = None,
        region: str | None = None,
    ) -> None:
        def matches(call: Call) -> bool:
            return (
                machine_type in (None, call.parameters["InstanceType"])
                and market in (None, market_of(call))
                and subnet in (None, call.parameters.get("SubnetId"))
                and region in (None, region_of(call))
            )

        shortage = refuse("InsufficientInstanceCapacity", "There is none to be had here.", 500)
        self.fault("RunInstances", shortage, times=None, when=matches)

    def limit_launches(self, burst: int = 5, per_second: float = 2) -> None:
        """EC2's token bucket, which a refused launch draws on too."""
        buckets: dict[str, tuple[float, float]] = {}

        def is_empty(call: Call) -> bool:
            tokens, at = buckets.get(region_of(call), (burst, call.at))
            tokens = min(burst, tokens + (call.at - at) * per_second)
            buckets[region_of(call)] = (tokens - (tokens >= 1), call.at)
            return tokens < 1

        throttle = refuse("RequestLimitExceeded", "Request limit exceeded.", 503)
        self.faults.insert(0, Fault("RunInstances", throttle, None, is_empty))

    def identify(self, call: Call) -> str:
        if target := call.headers.get("x-amz-target"):
            return target.rpartition(".")[2]
        call.parameters.update(parse_qsl(call.body.decode(), keep_blank_values=True))
        return call.parameters.get("Action", "")

    def serve(self, call: Call) -> Answer:
        if answer := self.account.serve(call, region_of(call)):
            return answer
        if call.operation == "RunInstances":
            return self._run_instances(call)
        if (content := self.market.describe(call)) is not None:
            return _result(call, content)
        if call.operation == "DescribeRegions":
            items = "".join(f"<item><regionName>{name}</regionName></item>" for name in REGIONS)
            return _result(call, f"<regionInfo>{items}</regionInfo>")
        unlisted = [i for i in self.instances if i.listed_from > self.clock.now()]
        named = {value for key, value in call.parameters.items() if key.startswith("InstanceId")}
        if unknown := [instance.id for instance in unlisted if instance.id in named]:
            return error("InvalidInstanceID.NotFound", f"The ID '{unknown[0]}' does not exist")
        if call.operation == "GetConsoleOutput":
            text = "".join(instance.console for instance in self.instances if instance.id in named)
            return _result(call, f"<output>{base64.b64encode(text.encode()).decode()}</output>")
        reservations = self.moto(region_of(call)).reservations
        hidden = {
            key: reservations.pop(key)
            for key, reservation in list(reservations.items())
            if any(instance.record in reservation.instances for instance in unlisted)
        }
        try:
            return self._forward(call)
        finally:
            reservations.update(hidden)

    def _run_instances(self, call: Call) -> Answer:
        region, given = region_of(call), call.parameters
        # A token is its zone's own once a subnet is named.
        key = (region, given.get("SubnetId", ""), given["ClientToken"])
        if key in self._tokens:
            first, answer = self._tokens[key]
            return answer if first.parameters == given else error("IdempotentParameterMismatch")
        name = given["ImageId"].removeprefix("resolve:ssm:")
        if (region, self.account.parameters.get((region, name), name)) not in self._images:
            missing = f"The image id '[{given['ImageId']}]' does not exist"
            return error("InvalidAMIID.NotFound", missing)
        if len(base64.b64decode(given.get("UserData", ""))) > 16384:
            return error("InvalidParameterValue", "User data is limited to 16384 bytes")
        if code := self.market.objection(given, [i.parameters for i in self.running]):
            return error(code, "The reservation cannot take this instance.")
        answer = self._forward(call)
        if made := re.search(rb"<instanceId>(i-\w+)", answer.body):
            self._tokens[key] = (call, answer)
            instance = Instance(
                id=made[1].decode(),
                region=region,
                parameters=given,
                launched_at=self.clock.now(),
                record=self.moto(region).get_instance(made[1].decode()),
            )
            self.instances.append(instance)
            self.on_launch(instance)
        return answer

    def _forward(self, call: Call) -> Answer:
        headers = {**call.headers, "x-moto-account-id": self.account.id}
        response = _moto_client().post("/", data=call.body, headers=headers)
        return Answer(response.status_code, response.data)


@cache
def _moto_client() -> Client:
    return Client(create_backend_app("ec2"), use_cookies=False)


def _result(call: Call, content: str) -> Answer:
    return Answer(200, f"<{call.operation}Response>{content}</{call.operation}Response>".encode())
