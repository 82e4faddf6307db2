"""EC2's reservations and spot prices, which moto lacks or fixes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from provisioner.sandbox import shapes
from provisioner.sandbox.service import Call

_TARGET = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"


@dataclass(kw_only=True)
class Reservation:
    machine_type: str
    zone: str
    size: int = 1
    is_block: bool = False
    state: str = "active"
    ends_at: float | None = None


class Market:
    def __init__(self) -> None:
        self.reservations: dict[str, Reservation] = {}
        self.spot_prices: dict[tuple[str, str], float] = {}  # by type and zone

    def describe(self, call: Call) -> str | None:
        given = call.parameters
        if call.operation == "DescribeSpotPriceHistory":
            items = [
                _item(availabilityZone=zone, spotPrice=price, timestamp=shapes.EPOCH)
                for (name, zone), price in self.spot_prices.items()
                if name == given["InstanceType.1"]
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
            )
            return f"<capacityReservationSet>{item or ''}</capacityReservationSet>"
        return None

    def objection(
        self, launch: Mapping[str, str], running: Sequence[Mapping[str, str]]
    ) -> str | None:
        """The code with which EC2 would refuse a launch into a reservation."""
        if (name := launch.get(_TARGET)) is None:
            return None
        reservation = self.reservations[name]
        market = "capacity-block" if reservation.is_block else None
        if (
            reservation.state != "active"
            or launch["InstanceType"] != reservation.machine_type
            or launch.get("InstanceMarketOptions.MarketType") != market
            or not (launch.get("SubnetId") or launch.get("Placement.AvailabilityZone"))
        ):
            return "InvalidParameterValue"
        taken = sum(other.get(_TARGET) == name for other in running)
        return "ReservationCapacityExceeded" if taken >= reservation.size else None


def _item(**fields: object) -> str:
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items() if value)
    return f"<item>{inner}</item>"
