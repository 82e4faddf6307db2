"""Creates a VM, and waits for the operation that says whether it worked."""

from __future__ import annotations

import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from provisioner.backends.gce import parameters
from provisioner.backends.gce.api import CALL_OPTIONS, GceApi, GceDenied, GceError, failure_of
from provisioner.backends.gce.source import GceSource
from provisioner.errors import NoAnswer, ProvisionerError, Throttled, Transient
from provisioner.model import Offer, Payload, Place
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log

if TYPE_CHECKING:
    from google.cloud.compute_v1 import Operation

_LONGEST_INSERT_S = 600
_NO_EXTERNAL_ADDRESSES = "compute.vmExternalIpAccess"


class Launcher:
    def __init__(self, api: GceApi, clock: Clock, log: Log) -> None:
        self._api = api
        self._clock = clock
        self._log = log
        self._private: set[Place] = set()
        # This counts the throttled operations of each payload, by its token.
        self._failed: dict[str, int] = {}

    def insert(self, offer: Offer[GceSource], payload: Payload, disk_gb: int | None) -> None:
        """Returns once the VM exists. A refusal is a GceError."""
        asked = offer.source.public_ip
        external = offer.place not in self._private if asked is None else asked
        try:
            self._insert(offer, payload, disk_gb, external)
        except GceError as error:
            if asked or not external or _NO_EXTERNAL_ADDRESSES not in error.detail:
                raise
            self._log.warn(f"{offer.place} forbids external addresses, so its VMs need Cloud NAT.")
            self._private.add(offer.place)
            self._insert(offer, payload, disk_gb, external=False)

    def _insert(
        self, offer: Offer[GceSource], payload: Payload, disk_gb: int | None, external: bool
    ) -> None:
        where = {"project": offer.place.name, "zone": offer.zone}
        instance = parameters.instance_for(offer, payload, disk_gb, external_address=external)
        # The same id gets the same operation back, so one that failed needs a new id.
        attempt = f"{payload.token} {external} {self._failed.get(payload.token, 0)}"
        request_id = str(uuid.uuid5(uuid.NAMESPACE_OID, attempt))
        request = {**where, "instance_resource": instance, "request_id": request_id}
        try:
            begun = self._api.call(
                "Instances", lambda c: c.insert_unary(request, **CALL_OPTIONS), attempts=1
            )
        except GceError as error:
            # Only an earlier try of this payload can have taken the name.
            if error.code == "alreadyExists":
                return
            raise
        failure = failure_of(self._finished(begun, where))
        if isinstance(failure, Throttled):
            self._failed[payload.token] = self._failed.get(payload.token, 0) + 1
        elif isinstance(failure, GceError) and failure.code == "RESOURCE_ALREADY_EXISTS":
            return
        elif isinstance(failure, GceError) and failure.code == "UNSUPPORTED_OPERATION":
            with suppress(ProvisionerError):  # It was preempted at once, so there is a VM.
                doomed = {**where, "instance": instance["name"]}
                self._api.call(
                    "Instances", lambda c: c.delete_unary(doomed, **CALL_OPTIONS), attempts=2
                )
        if failure:
            raise failure

    def _finished(self, operation: Operation, where: dict[str, Any]) -> Operation:
        """Waits for the operation. A VM may exist by now, so no error may pass for a refusal."""
        asked = {**where, "operation": operation.name}
        deadline = self._clock.now() + _LONGEST_INSERT_S
        # The service holds a wait for up to two minutes, and may answer before the end.
        patient = CALL_OPTIONS | {"timeout": 140}
        while not is_done(operation):
            if self._clock.now() > deadline:
                raise ProvisionerError(
                    f"{where['zone']} did not finish a launch.", "Run again later."
                )
            try:
                operation = self._api.call(
                    "ZoneOperations", lambda c: c.wait(asked, **patient), limit_s=150
                )
            except Transient as error:
                raise NoAnswer(str(error)) from None
            except (GceDenied, GceError) as error:
                raise ProvisionerError(
                    f"A launch could not be followed. {error.cause}", error.remedy
                ) from None
            if not is_done(operation):
                self._clock.sleep(1)
        return operation


def is_done(operation: Operation) -> bool:
    return bool(operation.status == operation.Status.DONE)
