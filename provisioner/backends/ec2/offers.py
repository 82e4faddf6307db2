"""A source's offers, in order: its reservations, then by model, market, type and subnet."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

from provisioner.backends.ec2 import images, instance_types, lookups
from provisioner.backends.ec2.api import Ec2Api, Ec2Error
from provisioner.backends.ec2.source import Ec2Source
from provisioner.errors import NoOffers, ProvisionerError, Transient
from provisioner.model import Market, Offer
from provisioner.model.choosing import check_fit, smallest_fitting
from provisioner.model.gpu import MachineType
from provisioner.runtime.threads import spawn

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import (
        CapacityReservationTypeDef,
        ImageTypeDef,
        InstanceTypeInfoTypeDef,
    )

_OVER = ("expired", "cancelled", "cancelling", "failed", "payment-failed", "unsupported")
# EC2 ends a Capacity Block's instances this long before the block.
_BLOCK_CLOSING_S = 1800


@dataclass(frozen=True)
class OffersAndImages:
    offers: list[Offer[Ec2Source]]
    # The key is the architecture. This is empty if the images could not be read.
    images: Mapping[str, ImageTypeDef]


class OfferBuilder:
    def __init__(
        self, api: Ec2Api, source: Ec2Source, now: float, warn: Callable[[str], None]
    ) -> None:
        self._api = api
        self._source = source
        self._region = source.place.name
        self._now = now
        self._warn = warn
        self._lacks: list[NoOffers] = []
        self._described: dict[str, InstanceTypeInfoTypeDef] = {}

    def menu(self) -> OffersAndImages:
        source = self._source
        reading_zones = spawn(self._zones)
        reservations = list(filter(None, map(self._reservation, source.reservations)))
        types = self.types([item["InstanceType"] for item in reservations])
        found = self._images([*types, *(item["InstanceType"] for item in reservations)])
        zones = reading_zones.result()
        offers = [offer for item in reservations for offer in self._in_reservation(item, zones)]
        offers += [
            self._offer(name, market, zones.get(subnet or ""), subnet)
            for alike in self._by_model(types)
            for market in source.markets
            for name in alike
            for subnet in source.subnets or (None,)
        ]
        offers = [
            replace(offer, architecture=_architecture(image, offer.architecture))
            for offer in offers
            if (image := found.get(offer.architecture)) is not None
        ]
        misfits = self._without_driver(offers) | self._of_another_architecture(offers)
        offers = [offer for offer in offers if offer.machine_type not in misfits]
        if not offers:
            raise self._lacks[0]
        for lack in self._lacks:
            self._warn(str(lack))
        return OffersAndImages(
            offers, {_architecture(image, key): image for key, image in found.items()}
        )

    def types(self, reserved: Sequence[str] = ()) -> Sequence[str]:
        """Returns the types that the user named, or else those that have the GPU."""
        gpu, size, named = self._source.gpu, self._source.size, self._source.types
        if not (gpu or size):
            return named
        try:
            asked = [*(named or (lookups.GPU_FAMILIES if gpu else ())), *reserved]
            described = lookups.describe_types(self._api, self._region, asked)
        except ProvisionerError as error:
            if not named and not reserved:
                raise _no_offers(f"The types with {gpu} could not be read.", error) from None
            if gpu:
                self._warn(f"That the types have {gpu} is checked only on the machine. {error}")
            if size:
                self._warn(f"That the types have {size} could not be checked. {error}")
            return named
        self._described = described
        kinds = {name: lookups.read_machine_type(info) for name, info in described.items()}
        for key, names in (("aws-type", named), ("aws-capacity-reservation", reserved)):
            listed = [kinds[name] for name in names if name in kinds]
            check_fit(gpu, listed, self._source.name_of(key), size)
        if named or gpu is None:
            return named
        candidates = [kind for kind in kinds.values() if gpu.words or self._is_ordinary(kind)]
        fitting = smallest_fitting(self._source, candidates, self._region, "aws-type", self._warn)
        return [kind.name for kind in fitting]

    def _by_model(self, types: Sequence[str]) -> list[list[str]]:
        """Groups chosen types, so that each model is tried in every market before the next."""
        gpu = self._source.gpu
        if gpu is None or self._source.types:
            return [list(types)]
        kinds = (lookups.read_machine_type(self._described[name]) for name in types)
        return [[kind.name for kind in group] for _, group in groupby(kinds, gpu.choice_in)]

    def _is_ordinary(self, kind: MachineType) -> bool:
        """Whoever asks for any GPU does not expect an Arm processor, or a GPU with no driver."""
        has_driver = bool(self._source.image) or not instance_types.default_lacks_driver(kind.name)
        return has_driver and instance_types.architecture(kind.name) == "x64"

    def _without_driver(self, offers: Sequence[Offer[Ec2Source]]) -> set[str]:
        """Returns the types to leave out because the default image cannot drive their GPUs."""
        source = self._source
        names = sorted(
            set(filter(instance_types.default_lacks_driver, (o.machine_type for o in offers)))
        )
        if source.image or not names:
            return set()
        reason = f"The default image has no driver for the GPUs of {', '.join(names)}."
        remedy = source.in_users_words("Give 'aws-ami' an image that has one.")
        if source.may_install_a_driver:
            self._warn(f"{reason} {remedy} Ignore this if your script or packages install it.")
            return set()
        self._lacks.append(NoOffers(reason, remedy))
        return set(names)

    def _of_another_architecture(self, offers: Sequence[Offer[Ec2Source]]) -> set[str]:
        """Returns the types that are known not to run their image. EC2 refuses any that we miss."""
        misfits = {
            offer.machine_type: architecture
            for offer in offers
            if (described := self._described.get(offer.machine_type))
            and (architecture := images.ARCHITECTURES[offer.architecture])
            not in described["ProcessorInfo"]["SupportedArchitectures"]
        }
        for name, architecture in misfits.items():
            reason = f"The image is {architecture}, which {name} cannot run."
            remedy = self._source.in_users_words("Give 'aws-ami' an image that suits the type.")
            self._lacks.append(NoOffers(reason, remedy))
        return set(misfits)

    def _offer(
        self, name: str, market: Market, zone: str | None, subnet: str | None
    ) -> Offer[Ec2Source]:
        described = self._described.get(name)
        return Offer(
            source=self._source,
            hardware=lookups.read_machine_type(described) if described else None,
            machine_type=name,
            market=market,
            architecture=instance_types.architecture(name),
            zone=zone,
            subnet=subnet,
        )

    def _zones(self) -> dict[str, str]:
        # The zones only refine a launch. If a subnet is really missing, the launch says so.
        with suppress(ProvisionerError):
            return lookups.zones_of(self._api, self._source)
        return {}

    def _images(self, types: Sequence[str]) -> dict[str, ImageTypeDef]:
        source = self._source
        found: dict[str, ImageTypeDef] = {}
        for architecture in dict.fromkeys(map(instance_types.architecture, types)):
            try:
                image = images.image_of(self._api, source, architecture)
            except ProvisionerError as error:
                if images.is_pattern(source.image):
                    self._lacks.append(_no_offers("No image was found.", error))
                else:
                    # If anything is wrong with the image, the launch says what.
                    found[architecture] = {}
                continue
            if fault := images.unusable(image):
                reason, remedy = fault
                # An image that is still being made becomes available by itself.
                is_permanent = image.get("State") != "pending"
                self._lacks.append(
                    NoOffers(reason, source.in_users_words(remedy), permanent=is_permanent)
                )
            else:
                found[architecture] = image
        return found

    def _reservation(self, name: str) -> CapacityReservationTypeDef | None:
        unusable = f"The reservation {name} cannot be used."
        try:
            found = lookups.reservation(self._api, self._region, name)
        except ProvisionerError as error:
            self._lacks.append(_no_offers(unusable, error))
            return None
        if found is None or found["State"] in _OVER:
            state = found["State"] if found else f"not in {self._region}"
            self._lacks.append(
                NoOffers(f"{unusable} It is {state}.", "Correct 'aws-capacity-reservation'.")
            )
            return None
        return found

    def _in_reservation(
        self, reservation: CapacityReservationTypeDef, zones: Mapping[str, str]
    ) -> list[Offer[Ec2Source]]:
        source, name = self._source, reservation["CapacityReservationId"]
        zone, market = reservation["AvailabilityZone"], Market.ON_DEMAND
        if reservation.get("Interruptible"):
            market = Market.INTERRUPTIBLE
        if reservation.get("ReservationType") == "capacity-block":
            market, end = Market.CAPACITY_BLOCK, reservation.get("EndDate")
            if end and end.timestamp() - _BLOCK_CLOSING_S < self._now + source.limits.lifetime_s:
                self._warn(
                    f"The Capacity Block {name} ends at {end:%Y-%m-%d %H:%M %Z}, and EC2 ends its "
                    "machines 30 minutes earlier, which is within 'max-lifetime'."
                )
        subnets = [subnet for subnet in source.subnets if zones.get(subnet, zone) == zone]
        if source.subnets and not subnets:
            self._lacks.append(
                NoOffers(
                    f"The reservation {name} is in {zone}.", "Add a subnet there to 'aws-subnet'."
                )
            )
            return []
        group = reservation.get("PlacementGroupArn", "").partition(":placement-group/")[2]
        return [
            replace(
                self._offer(reservation["InstanceType"], market, zone, subnet),
                reservation=name,
                placement_group=group or None,
            )
            for subnet in subnets or (None,)
        ]


def _architecture(image: ImageTypeDef, otherwise: str) -> str:
    known = {aws: ours for ours, aws in images.ARCHITECTURES.items()}
    return known.get(image.get("Architecture", ""), otherwise)


def _no_offers(what: str, error: ProvisionerError) -> NoOffers:
    if isinstance(error, Ec2Error):
        remedy = error.remedy or "Check the entry against the region."
        return NoOffers(f"{what} {error.cause}", remedy)
    passing = isinstance(error, Transient)
    return NoOffers(f"{what} {error}", "Check AWS's status, then run again.", permanent=not passing)
