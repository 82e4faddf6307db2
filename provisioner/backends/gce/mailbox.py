"""A shared VM's mailbox, which is one more item of its metadata."""

from collections.abc import Callable
from typing import Any

from provisioner.backends.gce.api import CALL_OPTIONS, GceApi, GceError, failure_of
from provisioner.backends.gce.launcher import is_done
from provisioner.errors import NoAnswer, Throttled
from provisioner.runtime.clock import Clock
from provisioner.runtime.retry import retrying

KEY = "provisioner-mailbox"
URL = f"http://metadata.google.internal/computeMetadata/v1/instance/attributes/{KEY}"

# Either another writer came first, or the VM is still busy with another operation.
_NOT_NOW = ("conditionNotMet", "CONDITION_NOT_MET", "resourceNotReady", "RESOURCE_NOT_READY")
_WAITS = 5


class _NotNow(Throttled):
    pass


def change_mailbox(
    api: GceApi, clock: Clock, vm: dict[str, str], change: Callable[[str], str]
) -> None:
    def once() -> None:
        metadata = api.call("Instances", lambda c: c.get(vm, **CALL_OPTIONS)).metadata
        # The call replaces all the metadata, so the lease and the script are sent back with it.
        items = {item.key: item.value for item in metadata.items}
        items[KEY] = change(items.get(KEY, ""))
        listed = [{"key": key, "value": value} for key, value in items.items()]
        try:
            _set(api, vm, {"fingerprint": metadata.fingerprint, "items": listed})
        except GceError as error:
            if error.code in _NOT_NOW:
                raise _NotNow(
                    f"The metadata of {vm['instance']} cannot be changed just now."
                ) from None
            raise

    retrying(clock, attempts=8, on=_NotNow, longest_pause_s=3)(once)


def _set(api: GceApi, vm: dict[str, str], metadata: dict[str, Any]) -> None:
    request = {**vm, "metadata_resource": metadata}
    operation = api.call("Instances", lambda c: c.set_metadata_unary(request, **CALL_OPTIONS))
    asked = {"project": vm["project"], "zone": vm["zone"], "operation": operation.name}
    for _ in range(_WAITS):
        if not is_done(operation):
            operation = api.call("ZoneOperations", lambda c: c.wait(asked, **CALL_OPTIONS))
    if not is_done(operation):
        raise NoAnswer(f"{vm['zone']} did not finish changing the metadata of {vm['instance']}.")
    if failure := failure_of(operation):
        raise failure
