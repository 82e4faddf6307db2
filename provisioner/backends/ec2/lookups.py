"""A source's image and zones, and the offers that follow from them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from provisioner.backends.ec2 import instance_types
from provisioner.backends.ec2.api import Ec2Api, Ec2Error
from provisioner.model import Ec2Source, Offer

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, ImageTypeDef

_BY_PARAMETER = "resolve:ssm:"
_ARCHITECTURES = {"x86_64": "x64", "arm64": "arm64"}


def image_of(api: Ec2Api, source: Ec2Source) -> ImageTypeDef:
    region, image_id = source.place.name, source.image
    if image_id.startswith(_BY_PARAMETER):
        name = image_id.removeprefix(_BY_PARAMETER)
        found = api.call_service("ssm", region, lambda ssm: ssm.get_parameters(Names=[name]))
        if not found.get("Parameters"):
            raise Ec2Error("ParameterNotFound", f"{region} has no parameter {name}.")
        image_id = found["Parameters"][0]["Value"]
    images = api.call(region, lambda ec2: ec2.describe_images(ImageIds=[image_id]), attempts=3)
    if not images["Images"]:
        raise Ec2Error("InvalidAMIID.NotFound", f"{region} has no image {image_id}.")
    return images["Images"][0]


def zones_of(api: Ec2Api, source: Ec2Source) -> dict[str, str]:
    """By subnet. One that does not exist is left out."""
    if not source.subnets:
        return {}
    only: FilterTypeDef = {"Name": "subnet-id", "Values": source.subnets}
    reply = api.call(
        source.place.name, lambda ec2: ec2.describe_subnets(Filters=[only]), attempts=3
    )
    return {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in reply["Subnets"]}


def offers_of(source: Ec2Source, image: ImageTypeDef, zones: Mapping[str, str]) -> list[Offer]:
    architecture = _ARCHITECTURES.get(image.get("Architecture", ""))
    return [
        Offer(
            source=source,
            machine_type=machine_type,
            market=market,
            architecture=architecture or instance_types.architecture(machine_type),
            zone=zones.get(subnet or ""),
            subnet=subnet,
        )
        for market in source.markets
        for machine_type in source.types
        for subnet in source.subnets or (None,)
    ]
