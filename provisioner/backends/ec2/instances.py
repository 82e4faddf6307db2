"""Turns EC2's description of an instance into a Machine."""

from __future__ import annotations

import re
from datetime import datetime
from typing import TYPE_CHECKING

from provisioner.backends.ec2 import tags
from provisioner.model import EndingReason, Machine, Market, Place, State
from provisioner.model.lease import read_lease, why_unreadable

if TYPE_CHECKING:
    from types_boto3_ec2.literals import MarketTypeType
    from types_boto3_ec2.type_defs import InstanceTypeDef

_STATES = {
    "pending": State.PENDING,
    "running": State.RUNNING,
    "stopping": State.STOPPED,
    "stopped": State.STOPPED,
    "shutting-down": State.ENDED,
    "terminated": State.ENDED,
}
# These are EC2's names for the markets. An on-demand launch names none.
MARKET_NAMES: dict[Market, MarketTypeType] = {
    Market.SPOT: "spot",
    Market.CAPACITY_BLOCK: "capacity-block",
    Market.INTERRUPTIBLE: "interruptible-capacity-reservation",
}
_MARKETS: dict[str, Market] = {name: market for market, name in MARKET_NAMES.items()}
_ENDINGS = {
    "Client.InstanceInitiatedShutdown": EndingReason.POWERED_OFF,
    "Client.UserInitiatedShutdown": EndingReason.ASKED,
    "Server.SpotInstanceTermination": EndingReason.PREEMPTED,
    "Server.SpotInstanceShutdown": EndingReason.PREEMPTED,
}


def read_machine(instance: InstanceTypeDef, place: Place) -> Machine:
    reason = instance.get("StateReason", {})
    code, message = reason.get("Code", ""), reason.get("Message", "")
    fields = tags.lease_fields({t["Key"]: t.get("Value", "") for t in instance.get("Tags", [])})
    lease = read_lease(fields)
    return Machine(
        id=instance["InstanceId"],
        place=place,
        state=_STATES.get(instance["State"]["Name"], State.RUNNING),
        lease=lease,
        lease_problem="" if lease else why_unreadable(fields),
        machine_type=instance["InstanceType"],
        market=_MARKETS.get(instance.get("InstanceLifecycle", ""), Market.ON_DEMAND),
        zone=instance.get("Placement", {}).get("AvailabilityZone") or place.name,
        launched_at=instance["LaunchTime"].timestamp(),
        state_reason=message if message.startswith(code) else f"{code}: {message}".strip(": "),
        ending=_ENDINGS.get(code) or (EndingReason.FAULT if code.startswith("Server.") else None),
        shutting_down=instance["State"]["Name"] in ("shutting-down", "stopping"),
        ended_at=_time_in(instance.get("StateTransitionReason", "")),
    )


def _time_in(transition: str) -> float | None:
    """Returns when the instance ended. EC2 gives that only in this text, and not always."""
    match = re.search(r"\(([-0-9]{10} [:0-9]{8}) (GMT|UTC)\)", transition)
    return datetime.fromisoformat(f"{match[1]}+00:00").timestamp() if match else None
