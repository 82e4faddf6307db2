"""EC2's reservations and spot prices, which moto lacks or fixes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from provisioner.sandbox import shapes
from provisioner.sandbox.ec2_rules import subnet_in
from provisioner.sandbox.service import Call

_TARGET = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"
_GROUP_ARN = "arn:aws:ec2:us-east-1:111122223333:placement-group/"


@dataclass(kw_only=True)
class Reservation:
    machine_type: str
    zone: str
    size: int = 1
    is_block: bool = False
    state: str = "active"
    ends_at: float | None = None
    is_interruptible: bool = False
    placement_group: str | None = None


class ReservationsAndPrices:
    def __init__(self) -> None:
        self.reservations: dict[str, Reservation] = {}
        self.spot_prices: dict[tuple[str, str], float] = {}  # The key is the type and the zone.

    def describe(self, call: Call, region: str = "") -> str | None:
        given = call.parameters
        if call.operation == "DescribeSpotPriceHistory":
            items = [
                _item(availabilityZone=zone, spotPrice=price, timestamp=shapes.EPOCH)
                for (name, zone), price in self.spot_prices.items()
                if name == given["InstanceType.1"] and zone.startswith(region)
            ]
            return f"<spotPriceHistorySet>{''.join(items)}</spotPriceHistorySet>"
        if call.operation == "DescribeCapacityReservations":
            name = given["CapacityReservationId.1"]
            found = self.reservations.get(name)
            item = found and _item(
                capacityReservationId=name,
                instanceType=found.machine_type,
                availabilityZone=found.zone,
                state=found.state,
                reservationType="capacity-block" if found.is_block else "default",
                endDate=found.ends_at and shapes.timestamp(found.ends_at),
                interruptible=found.is_interruptible and "true",
                placementGroupArn=found.placement_group and _GROUP_ARN + found.placement_group,
            )
            return f"<capacityReservationSet>{item or ''}</capacityReservationSet>"
        return None

    def objection(
        self, launch: Mapping[str, str], running: Sequence[Mapping[str, str]]
    ) -> str | None:
        """Returns the code with which EC2 would refuse a launch into a reservation."""
        if (name := launch.get(_TARGET)) is None:
            return None
        reservation = self.reservations[name]
        market = "capacity-block" if reservation.is_block else None
        if reservation.is_interruptible:
            market = "interruptible-capacity-reservation"
        if (
            reservation.state != "active"
            or launch["InstanceType"] != reservation.machine_type
            or launch.get("InstanceMarketOptions.MarketType") != market
            or launch.get("Placement.GroupName") != reservation.placement_group
            or not (subnet_in(launch) or launch.get("Placement.AvailabilityZone"))
        ):
            return "InvalidParameterValue"
        taken = sum(other.get(_TARGET) == name for other in running)
        return "ReservationCapacityExceeded" if taken >= reservation.size else None


def _item(**fields: object) -> str:
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items() if value)
    return f"<item>{inner}</item>"
