"""A cloud in memory, for tests of the lifecycle in which EC2's own protocol plays no part.

It takes EC2's place, so entries keep their aws- keys. It notes whatever it is asked for and lacks,
so that no test passes only because a feature is missing here.
"""

import io
import itertools
import json
from dataclasses import dataclass, replace
from unittest.mock import Mock
from urllib.parse import parse_qsl, urlsplit

import urllib3

from provisioner import backends
from provisioner.backends.ec2 import declaration as ec2
from provisioner.backends.ec2.backend import Ec2Backend
from provisioner.backends.interface import Cloud
from provisioner.errors import ProvisionerError
from provisioner.github import transport
from provisioner.model import Alike, EndingReason, Machine, Offer, Place, Refusal, State
from provisioner.model.gpu import MachineType
from provisioner.model.lease import Lease
from provisioner.model.store import Link
from provisioner.sandbox.ec2 import REGIONS
from provisioner.sandbox.service import Call

# An entry that names a GPU must have one of these types.
_HARDWARE = {
    "g5.xlarge": MachineType(name="g5.xlarge", vcpus=4, model="A10G", gpus=1),
    "g5.12xlarge": MachineType(name="g5.12xlarge", vcpus=48, model="A10G", gpus=4),
    "p4d.24xlarge": MachineType(name="p4d.24xlarge", vcpus=96, model="A100", gpus=8),
}
_ENDINGS = {
    "Client.InstanceInitiatedShutdown": EndingReason.POWERED_OFF,
    "Server.SpotInstanceTermination": EndingReason.PREEMPTED,
}


@dataclass(kw_only=True)
class MemoryMachine:
    """This has the attributes by which the sandbox boots a machine, and tests look at one."""

    seen_as: Machine
    lease: Lease
    script: str
    launched_at: float
    console: str = ""
    listed_from: float = 0
    clock: object = None
    ended_at: float | None = None

    @property
    def id(self):
        return self.seen_as.id

    @property
    def running(self):
        return self.seen_as.state is not State.ENDED

    @property
    def region(self):
        return self.seen_as.place.name

    @property
    def tags(self):
        marks = {f"provisioner:{name}": value for name, value in self.lease.fields().items()}
        return {"Name": self.lease.runner, "Label": self.lease.label, **marks}

    def end(self, code):
        ending = _ENDINGS.get(code, EndingReason.FAULT if code.startswith("Server.") else None)
        self.seen_as = replace(self.seen_as, state=State.ENDED, state_reason=code, ending=ending)
        self.ended_at = self.ended_at or self.clock.now()


class MemoryCloud(Cloud):
    url = "http://127.0.0.1:1"  # Nothing listens here, so a call that does go out fails.
    takes_token = True

    def __init__(self, sandbox):
        self.instances, self.lacked, self.tried, self._sold_out = [], [], [], []
        self.refusals = {}  # Every launch of one of these types gets its refusal.
        self.prices = {}  # The keys are a type and a market's name.
        self.errors = {}  # Every call to one of these regions raises its error.
        self.log = []  # This names each thing that it was asked.
        self.lock = sandbox.github.lock
        self.on_launch = sandbox.machines.launched
        self._sandbox = sandbox
        self._log = Mock()  # EC2's validation may warn.
        self._numbers = itertools.count(1)

    @property
    def running(self):
        return [instance for instance in self.instances if instance.running]

    def tick(self):
        """The sandbox calls this as time passes. Nothing here takes time."""

    def sell_out(self, machine_type=None, *, market=None, region=None):
        self._sold_out.append((machine_type, market, region))

    def restock(self):
        self._sold_out.clear()
        self.refusals.clear()

    def validate(self, source, script):
        Ec2Backend.validate(self, source, script)

    def offers(self, source):
        self._reach(source.place, "offers")
        has_limit = source.max_cost or source.max_hourly_price
        if source.subnets or source.reservations or has_limit or not source.types:
            self.lacked.append(source)
        return [
            Offer(
                source=source,
                machine_type=name,
                market=market,
                architecture="x64",
                hardware=_HARDWARE.get(name) if source.gpu else None,
            )
            for market in source.markets
            for name in source.types
        ]

    def price(self, item):
        if (found := self.prices.get((item.machine_type, item.market.value))) is None:
            raise ProvisionerError("It has no price.")
        return found

    def launch(self, offer, payload):
        sent, now = payload(), self._sandbox.clock.now()
        asked = (offer.machine_type, offer.market.value, offer.place.name)
        self.tried.append(asked[:2])
        if refusal := self.refusals.get(offer.machine_type):
            return refusal
        for stock in self._sold_out:
            if all(part in (None, own) for part, own in zip(stock, asked, strict=True)):
                return Refusal(
                    reason="Sold out.", remedy="", permanent=False, rules_out=Alike.only(offer)
                )
        machine = Machine(
            id=f"i-{next(self._numbers):017x}",
            place=offer.place,
            state=State.RUNNING,
            lease=sent.lease,
            machine_type=offer.machine_type,
            market=offer.market,
            zone=f"{offer.place}a",
            launched_at=now,
        )
        made = MemoryMachine(
            seen_as=machine,
            lease=sent.lease,
            script=sent.script,
            launched_at=now,
            clock=self._sandbox.clock,
        )
        with self.lock:
            self.instances.append(made)
            self.on_launch(made)
        return machine

    def find(self, place, run=None):
        return [m for m in self._listed_in(place) if run is None or m.lease.run.id == run.id]

    def find_ids(self, place, ids):
        return [machine for machine in self._listed_in(place) if machine.id in ids]

    def terminate(self, machines):
        ids = {machine.id for machine in machines}
        for instance in self.running:
            if instance.id in ids:
                instance.end("Client.UserInitiatedShutdown")
        return []

    def diagnostics(self, machine):
        return next(instance.console for instance in self.instances if instance.id == machine.id)

    def check(self, place, wanted, sample):
        self.lacked.append("doctor")
        return []

    def removal_command(self, machine):
        return f"end {machine.id}"

    def all_places(self, near):
        return [Place(near.backend, name) for name in sorted(REGIONS)]

    def _reach(self, place, what):
        self.log.append(what)
        if error := self.errors.get(place.name):
            raise error

    def _listed_in(self, place):
        self._reach(place, "list")
        self._sandbox.tick()
        now = self._sandbox.clock.now()
        listed = (instance.seen_as for instance in self.instances if instance.listed_from <= now)
        return [machine for machine in listed if machine.place == place]


class MemoryStore:
    """This takes the place of the store, and of the sandbox's S3."""

    url = MemoryCloud.url

    def __init__(self, sandbox):
        self.objects = {}
        self.error = None  # Every call raises this, and a machine can read nothing.
        self._lock = sandbox.github.lock

    def add_bucket(self):
        return "s3://in-memory"

    def reach(self):
        if self.error:
            raise self.error

    def write(self, key, data):
        self.change(key, lambda _: data.decode())

    def change(self, key, change):
        self.reach()
        with self._lock:
            self.objects[key] = change(self.objects.get(key, ""))

    def read(self, key):
        """A machine passes its link."""
        if key.startswith("memory:"):
            return "" if self.error else self.objects.get(key.removeprefix("memory:"), "")
        self.reach()
        return self.objects.get(key, "")

    def keys_in(self, folder, most=1000):
        self.reach()
        return [key for key in list(self.objects) if key.startswith(f"{folder}/")][:most]

    def remove(self, key):
        self.reach()
        self.objects.pop(key, None)

    def link(self, key, lasts_s):
        return Link(f"memory:{key}")


class _DirectPool:
    """This hands the GitHub client's requests to the stand-in without a socket."""

    def __init__(self, service):
        self._service = service

    def request(self, method, url, *, headers, **options):
        address, body = urlsplit(url), options.get("json")
        call = Call(
            method=method,
            path=address.path,
            headers={name.lower(): value for name, value in headers.items()},
            body=b"" if body is None else json.dumps(body).encode(),
            parameters=dict(parse_qsl(address.query)),
            at=self._service.clock.now(),
        )
        if (answer := self._service.handle(call)) is None:
            raise urllib3.exceptions.ProtocolError("The connection was dropped.")
        body, whole = io.BytesIO(answer.body), options.get("preload_content", True)
        return urllib3.HTTPResponse(
            body, dict(answer.headers), answer.status, preload_content=whole
        )


def move_into_memory(sandbox, monkeypatch):
    cloud = sandbox.ec2 = MemoryCloud(sandbox)
    store = sandbox.s3 = MemoryStore(sandbox)
    monkeypatch.setattr(ec2, "open_store", lambda wiring: store)
    kind = replace(backends.KINDS["ec2"], open=lambda wiring: cloud)
    monkeypatch.setitem(backends.KINDS, "ec2", kind)
    monkeypatch.setattr(transport, "_pool_for", lambda url: _DirectPool(sandbox.github))
