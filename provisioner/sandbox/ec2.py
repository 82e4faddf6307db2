"""The EC2 stand-in, which is moto behind the awkward behaviour that moto lacks.

That is client tokens, image checks, quotas, the shipped policy's tag conditions, a region that is
denied, listings that lag, instances that take time to shut down, and consoles.
"""

import base64
import itertools
import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, cast
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.test import Client

from provisioner.runtime.clock import Clock
from provisioner.sandbox import ec2_policy, ec2_rules
from provisioner.sandbox.account import AwsAccount
from provisioner.sandbox.ec2_instance import Instance
from provisioner.sandbox.market import ReservationsAndPrices
from provisioner.sandbox.service import Answer, Call, Effect, Fault, Service, reply

REGIONS = ("us-east-1", "us-west-2", "eu-west-1")
# An organization's policy denies everything here, yet DescribeRegions lists it.
DENIED_REGION = "sa-east-1"
# moto's state is global, so each sandbox is an account of its own.
_ACCOUNTS = itertools.count(100_000_000_000)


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
        self.account = AwsAccount(str(next(_ACCOUNTS)), REGIONS)
        self.market = ReservationsAndPrices()
        self.enforces_policy = True
        self.denied_regions = {DENIED_REGION}
        self.shutdown_s = 30.0  # For this long an ended instance still holds its quota.
        self._connected: set[str] = set()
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
        """Returns the id of the zone's default subnet."""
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
                and subnet in (None, ec2_rules.subnet_in(call.parameters))
                and region in (None, region_of(call))
            )

        shortage = refuse("InsufficientInstanceCapacity", "There is none to be had here.", 500)
        self.fault("RunInstances", shortage, times=None, when=matches)

    def limit_launches(self, burst: int = 5, per_second: float = 2) -> None:
        """Turns on EC2's token bucket, which a refused launch draws on too."""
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

    def tick(self) -> None:
        for instance in self.instances:
            instance.tick()

    def serve(self, call: Call) -> Answer:
        region = region_of(call)
        if self.account.has_expired(call):
            return error("RequestExpired", "Request has expired.")
        if region in self.denied_regions and call.operation != "GetCallerIdentity":
            return _denial(call, "A service control policy denies this region.")
        if answer := self.account.serve(call, region):
            return answer
        if call.operation == "RunInstances":
            return self._run_instances(call)
        if (content := self.market.describe(call, region)) is not None:
            return _result(call, content)
        if call.operation == "DescribeRegions":
            names = sorted({*self.account.regions, *self.denied_regions})
            items = "".join(f"<item><regionName>{name}</regionName></item>" for name in names)
            return _result(call, f"<regionInfo>{items}</regionInfo>")
        if call.operation in ec2_policy.CALLS_ON_LEASED_MACHINES:
            return self._act_on_instances(call)
        if call.operation == "DescribeRouteTables":
            self._connect_default_vpc(region)
        unlisted = [instance.record for instance in self.instances if not instance.is_listed]
        reservations = self.moto(region).reservations
        hidden = {
            key: reservations.pop(key)
            for key, reservation in list(reservations.items())
            if any(record in reservation.instances for record in unlisted)
        }
        try:
            return self._forward(call)
        finally:
            reservations.update(hidden)

    def _act_on_instances(self, call: Call) -> Answer:
        """Terminates instances or reads a console. One bad id fails the whole call."""
        backend = self.moto(region_of(call))
        launched = {instance.id: instance for instance in self.instances}
        records = {record.id: record for record in backend.all_instances()}
        named = [value for key, value in call.parameters.items() if key.startswith("InstanceId")]
        for name in named:
            is_known = name in records and (name not in launched or launched[name].is_listed)
            # IAM is asked first, and an unknown id has no tag that could meet the condition.
            tags = backend.tags.get(name, {}) if is_known else {}
            if self.enforces_policy and ec2_policy.TAG_NEEDED_TO_END not in tags:
                return _denial(call, f"No policy allows it on the instance {name}.")
            if not is_known:
                return error("InvalidInstanceID.NotFound", f"The ID '{name}' does not exist")
        if call.operation == "GetConsoleOutput":
            text = "".join(launched[name].console for name in named if name in launched)
            return _result(call, f"<output>{base64.b64encode(text.encode()).decode()}</output>")
        items = ""
        for name in named:
            # A benchmark may have put an instance straight into moto.
            launched.get(name, records[name]).terminate()
            state = f"<currentState><name>{records[name].state}</name></currentState>"
            items += f"<item><instanceId>{name}</instanceId>{state}</item>"
        return _result(call, f"<instancesSet>{items}</instancesSet>")

    def _run_instances(self, call: Call) -> Answer:
        region, given = region_of(call), call.parameters
        if self.enforces_policy and not ec2_policy.may_launch(given):
            return _denial(call, "No policy allows a launch without a lease.")
        # A token is its zone's own once a subnet is named.
        key = (region, ec2_rules.subnet_in(given) or "", given["ClientToken"])
        if key in self._tokens:
            first, answer = self._tokens[key]
            return answer if first.parameters == given else error("IdempotentParameterMismatch")
        if objection := self._objection(region, given):
            return error(*objection)
        answer = self._forward(call)
        if made := re.search(rb"<instanceId>(i-\w+)", answer.body):
            self._tokens[key] = (call, answer)
            instance = Instance(
                id=made[1].decode(),
                region=region,
                parameters=given,
                launched_at=self.clock.now(),
                record=self.moto(region).get_instance(made[1].decode()),
                clock=self.clock,
                shutdown_s=self.shutdown_s,
            )
            # moto calls every instance that names a market a spot instance.
            instance.record.lifecycle = given.get("InstanceMarketOptions.MarketType")
            self.instances.append(instance)
            self.on_launch(instance)
        return answer

    def _objection(self, region: str, launch: dict[str, str]) -> ec2_rules.Objection | None:
        name = launch["ImageId"].removeprefix("resolve:ssm:")
        image_id = self.account.parameters.get((region, name), name)
        if (region, image_id) not in self._images:
            return "InvalidAMIID.NotFound", f"The image id '[{launch['ImageId']}]' does not exist"
        architecture = self.moto(region).amis[image_id].architecture
        if objection := ec2_rules.form_objection(launch, architecture):
            return objection
        if self.account.is_on_free_plan:
            said = "The specified instance type is not eligible for Free Tier."
            return "InvalidParameterCombination", said
        holders = [i.parameters for i in self.instances if i.region == region and i.holds_quota]
        if code := self.market.objection(launch, holders):
            return code, "The reservation cannot take this instance."
        if launch.get("DryRun") == "true":
            return None  # A dry run does not count vCPUs.
        return ec2_rules.quota_objection(launch, holders, self.account)

    def _connect_default_vpc(self, region: str) -> None:
        """A real default VPC has a route to an internet gateway, which moto's lacks."""
        if region in self._connected:
            return
        self._connected.add(region)
        backend = self.moto(region)
        gateway, vpc_id = backend.create_internet_gateway(), backend.default_vpc.id
        backend.attach_internet_gateway(gateway.id, vpc_id)
        for table in backend.describe_route_tables(filters={"vpc-id": [vpc_id]}):
            if table.main_association_id:
                backend.create_route(table.id, "0.0.0.0/0", gateway_id=gateway.id)

    def _forward(self, call: Call) -> Answer:
        headers = {**call.headers, "x-moto-account-id": self.account.id}
        response = moto_client("ec2").post("/", data=call.body, headers=headers)
        return Answer(response.status_code, response.data)


@cache
def moto_client(service: str) -> Client:
    return Client(create_backend_app(cast(Any, service)), use_cookies=False)


def _result(call: Call, content: str) -> Answer:
    return Answer(200, f"<{call.operation}Response>{content}</{call.operation}Response>".encode())


def _denial(call: Call, why: str) -> Answer:
    message = f"You are not authorized to perform {call.operation}. {why}"
    if "x-amz-target" in call.headers:  # The services beside EC2 answer in JSON.
        return Answer.json(400, {"__type": "AccessDeniedException", "message": message})
    return error("UnauthorizedOperation", message, 403)
