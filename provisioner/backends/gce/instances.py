"""Turns Compute Engine's description of a VM into a Machine."""

from __future__ import annotations

from typing import TYPE_CHECKING

from provisioner.backends.gce import marks
from provisioner.backends.gce.parameters import PROVISIONING_MODELS
from provisioner.model import EndingReason, Machine, Market, Place, State
from provisioner.model.lease import read_lease, why_unreadable
from provisioner.runtime.clock import parse_timestamp

if TYPE_CHECKING:
    from google.cloud.compute_v1 import Instance

_MARKETS = {model: market for market, model in PROVISIONING_MODELS.items()}
_SHUTTING_DOWN = ("PENDING_STOP", "STOPPING", "DEPROVISIONING", "SUSPENDING")
_STATES = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), State.PENDING),
    # TERMINATED means only powered off. The VM and its disk are still there.
    **dict.fromkeys((*_SHUTTING_DOWN, "STOPPED", "SUSPENDED", "TERMINATED"), State.STOPPED),
}


def read_machine(instance: Instance, place: Place) -> Machine:
    metadata = {item.key: item.value for item in instance.metadata.items}
    fields = marks.lease_fields(instance.labels, metadata)
    lease, is_off = read_lease(fields), instance.status == "TERMINATED"
    return Machine(
        id=instance.name,
        place=place,
        state=_STATES.get(instance.status, State.RUNNING),
        lease=lease,
        lease_problem="" if lease else why_unreadable(fields),
        machine_type=last_part(instance.machine_type),
        market=_MARKETS.get(instance.scheduling.provisioning_model, Market.ON_DEMAND),
        accelerator=next(
            (
                (last_part(a.accelerator_type), a.accelerator_count)
                for a in instance.guest_accelerators
            ),
            None,
        ),
        zone=last_part(instance.zone),
        launched_at=parse_timestamp(instance.creation_timestamp) or 0,
        state_reason=instance.status_message or instance.status,
        ending=EndingReason.POWERED_OFF if is_off else None,
        shutting_down=instance.status in _SHUTTING_DOWN,
        ended_at=parse_timestamp(instance.last_stop_timestamp) if is_off else None,
    )


def last_part(link: str) -> str:
    return link.rpartition("/")[2]
