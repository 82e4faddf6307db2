"""A stand-in for the part of Compute Engine's REST API that provisioner uses."""

import hashlib
import json
import re
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from provisioner.runtime.clock import Clock
from provisioner.sandbox import gce_rules
from provisioner.sandbox.gce_prices import GcePrices
from provisioner.sandbox.service import Answer, Call, Effect, Service, reply
from provisioner.sandbox.shapes import timestamp

Json = dict[str, Any]

_ZONE = "zones/([^/]+)"
_ROUTES = {
    "insert": ("POST", f"/{_ZONE}/instances"),
    "get": ("GET", f"/{_ZONE}/instances/([^/]+)"),
    "delete": ("DELETE", f"/{_ZONE}/instances/([^/]+)"),
    "set_metadata": ("POST", f"/{_ZONE}/instances/([^/]+)/setMetadata"),
    "serial": ("GET", f"/{_ZONE}/instances/([^/]+)/serialPort"),
    "wait": ("POST", f"/{_ZONE}/operations/([^/]+)/wait"),
    "list": ("GET", "/aggregated/instances"),
    "history": ("GET", "/aggregated/operations"),
    "image": ("GET", "/global/images/(.+)"),
    "kind": ("GET", f"/{_ZONE}/(?:machine|accelerator)Types/([^/]+)"),
    "subnet": ("GET", "/(regions/[^/]+/subnetworks/[^/]+)"),
    "reservations": ("GET", "/aggregated/reservations"),
    "advice": ("POST", "/regions/[^/]+/advice/capacityHistory"),
    "quotas": ("GET", "(?:/regions/[^/]+)?"),
}
_PRICE_LIST = "/v1/services/6F81-5844-456A/skus"
_SERIAL_PAGE = 4096


def error(status: int, reason: str, message: str = "") -> Answer:
    details = {"message": message or reason}
    return Answer.json(
        status, {"error": {"code": status, **details, "errors": [{"reason": reason, **details}]}}
    )


def refuse(status: int, reason: str, message: str = "") -> Effect:
    return reply(error(status, reason, message))


@dataclass(kw_only=True)
class Vm:
    zone: str
    body: Json
    launched_at: float
    clock: Clock
    status: str = "RUNNING"  # This becomes DELETED once the VM is gone.
    stopped_at: float | None = None
    ended_by: str = ""  # This is the type of the operation that ended it.
    has_disk: bool = True
    console: str = ""
    listed_from: float = 0
    shutdown_s: float = 0  # It shows as STOPPING for this long after a power-off or a deletion.
    stopping_until: float = 0

    @property
    def id(self) -> str:
        return str(self.body["name"])

    @property
    def running(self) -> bool:
        return self.status == "RUNNING"

    @property
    def is_stopping(self) -> bool:
        return self.clock.now() < self.stopping_until

    @property
    def metadata(self) -> dict[str, str]:
        return {item["key"]: item["value"] for item in self.body["metadata"]["items"]}

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.metadata).encode()).hexdigest()[:12]

    @property
    def script(self) -> str:
        return self.metadata["startup-script"]

    def end(self, code: str = "", message: str = "") -> None:
        """Ends the VM. Powering off only stops it, and clears its deadline."""
        self._begin_stopping()
        self.status, self.stopped_at = "TERMINATED", self.clock.now()

    def delete(self, by: str = "delete") -> None:
        self._begin_stopping()
        self.status, self.ended_by = "DELETED", self.ended_by or by
        self.has_disk = not self.body["disks"][0].get("autoDelete")

    def _begin_stopping(self) -> None:
        if self.running:
            self.stopping_until = self.clock.now() + self.shutdown_s

    def json(self) -> Json:
        times = {"creationTimestamp": timestamp(self.launched_at)}
        if self.stopped_at:
            times["lastStopTimestamp"] = timestamp(self.stopped_at)
        status = "STOPPING" if self.is_stopping else self.status
        metadata = self.body.get("metadata", {}) | {"fingerprint": self.fingerprint}
        return {
            **self.body,
            **times,
            "status": status,
            "zone": f"zones/{self.zone}",
            "metadata": metadata,
        }


class Gce(Service):
    project = "acme-ci"

    def __init__(self, clock: Clock, lock: "threading.RLock", tick: Callable[[], None]) -> None:
        super().__init__(clock, lock, tick)
        self.vms: list[Vm] = []
        self.on_launch: Callable[[Vm], None] = lambda vm: None
        self.images: dict[str, int] = {}  # This maps each image's path to its size in GB.
        self.subnets: set[str] = set()  # Each is written regions/REGION/subnetworks/NAME.
        self.quotas: dict[str, float] = {}
        self.prices = GcePrices()
        self.reservations: list[gce_rules.Reservation] = []
        self.unreachable: set[str] = set()
        self.page_size = 500
        self.shutdown_s = 30.0  # For this long an ended VM is still listed, and holds its quota.
        self._failures: list[tuple[Callable[[str, Json], bool], Json]] = []
        self._operations: dict[str, Json] = {}  # The key is the request id.
        self._waited: set[str] = set()
        self._deletions: dict[str, Vm] = {}  # The key is the operation's name.

    @property
    def existing(self) -> list[Vm]:
        return [vm for vm in self.vms if vm.status != "DELETED"]

    @property
    def _visible(self) -> list[Vm]:
        """Returns the VMs that the API shows, which include those whose deletion is under way."""
        return [vm for vm in self.vms if vm.status != "DELETED" or vm.is_stopping]

    def fail_operations(
        self, code: str, message: str = "", when: Callable[[str, Json], bool] = lambda *_: True
    ) -> None:
        """Makes the operation fail for each insert whose zone and body match."""
        self._failures.append((when, {"errors": [{"code": code, "message": message or code}]}))

    def sell_out(self, zone: str | None = None) -> None:
        self.fail_operations(
            "ZONE_RESOURCE_POOL_EXHAUSTED",
            "The zone has no room.",
            when=lambda at, _: zone in (None, at),
        )

    def tick(self) -> None:
        for vm in self.existing:
            limit = vm.body.get("scheduling", {}).get("maxRunDuration")
            if vm.running and limit and self.clock.now() > vm.launched_at + int(limit["seconds"]):
                deletes = vm.body["scheduling"]["instanceTerminationAction"] == "DELETE"
                vm.delete("compute.instances.deferredDelete") if deletes else vm.end()

    def identify(self, call: Call) -> str:
        if call.path == _PRICE_LIST:
            return "skus"
        return next((name for name in _ROUTES if self._match(name, call)), "unknown")

    def serve(self, call: Call) -> Answer:
        if call.operation == "skus":
            return Answer.json(200, self.prices.page(call.parameters.get("pageToken", "")))
        match = self._match(call.operation, call)
        may_be_anothers = call.operation in ("image", "reservations")
        if match is None or (match[1] != self.project and not may_be_anothers):
            return error(404, "notFound", f"The resource '{call.path}' was not found")
        if "/zones/" in call.path and match[2] not in gce_rules.ZONES:
            return error(
                400, "invalid", f"Invalid value for field 'zone': '{match[2]}'. Unknown zone."
            )
        answer: Answer | Json | None = getattr(self, f"_{call.operation}")(
            call, *match.groups()[1:]
        )
        if answer is None:
            return error(404, "notFound", f"The resource '{call.path}' was not found")
        return answer if isinstance(answer, Answer) else Answer.json(200, answer)

    def _match(self, name: str, call: Call) -> re.Match[str] | None:
        method, pattern = _ROUTES.get(name, ("", ""))
        whole = f"/compute/v1/projects/([^/]+){pattern}"
        return re.fullmatch(whole, call.path) if method == call.method else None

    def _insert(self, call: Call, zone: str) -> Answer | Json:
        body, request_id = (
            json.loads(call.body),
            call.parameters.get("requestId", str(uuid.uuid4())),
        )
        if not re.fullmatch("[0-9a-f-]{36}", request_id) or not uuid.UUID(request_id).int:
            return error(400, "invalid", "Invalid value for field 'requestId'.")
        if request_id in self._operations:
            return self._operations[request_id]
        if objection := next(gce_rules.objections(body, zone), None):
            return error(400, "invalid", objection)
        disk, subnet = (
            body["disks"][0]["initializeParams"],
            body["networkInterfaces"][0].get("subnetwork"),
        )
        if disk["sourceImage"] not in self.images:
            return error(404, "notFound", f"The resource '{disk['sourceImage']}' was not found")
        if int(disk.get("diskSizeGb", 2**16)) < self.images[disk["sourceImage"]]:
            return error(
                400, "invalid", gce_rules.invalid("diskSizeGb", "It is below the image's.")
            )
        if subnet and subnet.split("/", 2)[2] not in {s for s in self.subnets if zone[:-2] in s}:
            return error(400, "invalid", gce_rules.invalid("subnetwork", "It cannot be found."))
        if self._vm(zone, body["name"]):
            return error(409, "alreadyExists")
        failure = next((failure for when, failure in self._failures if when(zone, body)), None)
        holders = [(vm.body, vm.zone) for vm in self.vms if vm.running or vm.is_stopping]
        if objection := gce_rules.reservation_objection(body, zone, holders, self.reservations):
            return error(400, "invalid", objection)
        over = gce_rules.quota_exceeded(body, zone, holders, self.quotas)
        if not failure and (over := over or self._disks_exceeded(body, zone)):
            failure = {"errors": [{"code": "QUOTA_EXCEEDED", "message": over}]}
        if failure is None:
            vm = Vm(zone=zone, body=body, launched_at=self.clock.now(), clock=self.clock)
            vm.shutdown_s = self.shutdown_s
            self.vms.append(vm)
            self.on_launch(vm)
        return self._begin(request_id, failure)

    def _disks_exceeded(self, new: Json, zone: str) -> str | None:
        """A disk counts until it is deleted, whether its VM runs or not."""
        region, limit = zone.rpartition("-")[0], self.quotas.get("SSD_TOTAL_GB")
        bodies = [new, *(vm.body for vm in self._visible if vm.zone.startswith(region))]
        disks = [body["disks"][0]["initializeParams"] for body in bodies]
        total_gb = sum(int(d.get("diskSizeGb") or self.images[d["sourceImage"]]) for d in disks)
        if limit is None or total_gb <= limit:
            return None
        return f"Quota 'SSD_TOTAL_GB' exceeded.  Limit: {float(limit)} in region {region}."

    def _reservations(self, call: Call) -> Json:
        items: Json = {"global": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
        for each in self.reservations:
            if call.parameters["filter"] == f"name={each.name}" and each.project in call.path:
                items[f"zones/{each.zone}"] = {"reservations": [each.json()]}
        return {"items": items}

    def _advice(self, call: Call) -> Answer | Json:
        name = json.loads(call.body)["instanceProperties"]["machineType"]
        if name.startswith("n1-"):
            return error(400, "invalid", "The machine type is not supported.")
        return self.prices.history(name)

    def _begin(self, name: str, failure: Json | None = None) -> Json:
        """Returns a new operation, whose outcome shows only in a wait."""
        self._operations[name] = {"name": name, "status": "DONE"} | (
            {"error": failure} if failure else {}
        )
        return {"name": name, "status": "RUNNING"}

    def _wait(self, call: Call, zone: str, name: str) -> Json | None:
        is_deleting = name in self._deletions and self._deletions[name].is_stopping
        if name not in self._waited or is_deleting:  # A wait may come back before the end.
            self._waited.add(name)
            return {"name": name, "status": "RUNNING"}
        return self._operations.get(name)

    def _vm(self, zone: str, name: str) -> Vm | None:
        return next((vm for vm in self._visible if (vm.zone, vm.id) == (zone, name)), None)

    def _get(self, call: Call, zone: str, name: str) -> Json | None:
        vm = self._vm(zone, name)
        return vm.json() if vm else None

    def _set_metadata(self, call: Call, zone: str, name: str) -> Answer | Json | None:
        """The call replaces all the metadata, and only with the fingerprint of what is there."""
        if (vm := self._vm(zone, name)) is None:
            return None
        given = json.loads(call.body)
        if given.get("fingerprint") != vm.fingerprint:
            return error(412, "conditionNotMet", "Supplied fingerprint does not match.")
        vm.body["metadata"] = {"items": given["items"]}
        return self._begin(str(uuid.uuid4()))

    def _delete(self, call: Call, zone: str, name: str) -> Json | None:
        if (vm := self._vm(zone, name)) is None:
            return None
        vm.delete()
        operation = str(uuid.uuid4())
        self._deletions[operation] = vm
        return self._begin(operation)

    def _serial(self, call: Call, zone: str, name: str) -> Answer | Json | None:
        if (vm := self._vm(zone, name)) is None:
            return None
        if not vm.running:
            return error(400, "resourceNotReady")
        start = int(call.parameters.get("start", 0))
        start = max(0, len(vm.console) + start) if start < 0 else start
        contents = vm.console[start : start + _SERIAL_PAGE]
        return {"contents": contents, "start": start, "next": start + len(contents)}

    def _list(self, call: Call) -> Answer | Json:
        only = re.fullmatch(r"(name|labels\.[\w-]+)=([\w-]+)", call.parameters.get("filter", ""))
        if only is None:
            return error(400, "invalid", "Invalid list filter expression.")
        found = [
            vm
            for vm in self._visible
            if only[2] == (vm.id if only[1] == "name" else vm.body["labels"].get(only[1][7:]))
            and vm.zone not in self.unreachable
            and vm.listed_from <= self.clock.now()
        ]
        start = int(call.parameters.get("pageToken", 0))
        items: Json = {
            f"zones/{z}": {"warning": {"code": "NO_RESULTS_ON_PAGE"}} for z in gce_rules.ZONES
        }
        items |= {f"zones/{z}": {"warning": {"code": "UNREACHABLE"}} for z in self.unreachable}
        page = found[start : start + self.page_size]
        for zone in {vm.zone for vm in page}:
            items[f"zones/{zone}"] = {"instances": [vm.json() for vm in page if vm.zone == zone]}
        more = start + self.page_size < len(found)
        return {"items": items, "nextPageToken": str(start + self.page_size) if more else ""}

    def _history(self, call: Call) -> Json:
        ended = [
            {"operationType": vm.ended_by, "targetLink": f"zones/{vm.zone}/instances/{vm.id}"}
            for vm in self.vms
            if vm.ended_by
        ]
        return {"items": {"zones/all": {"operations": ended}}}

    def _image(self, call: Call, name: str) -> Json | None:
        size = self.images.get(call.path.removeprefix("/compute/v1/"))
        return (
            None if size is None else {"name": name, "diskSizeGb": size, "architecture": "X86_64"}
        )

    def _kind(self, call: Call, zone: str, name: str) -> Json | None:
        known = re.fullmatch(f"{gce_rules.TYPES}|{gce_rules.ACCELERATORS}", name)
        return {"name": name} if known else None

    def _subnet(self, call: Call, path: str) -> Json | None:
        return {"name": path} if path in self.subnets else None

    def _quotas(self, call: Call) -> Json:
        limits = [{"metric": metric, "limit": limit} for metric, limit in self.quotas.items()]
        return {"name": self.project, "quotas": limits}
