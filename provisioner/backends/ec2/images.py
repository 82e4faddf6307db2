"""Finds the image that an id, a parameter or a name's pattern stands for in a region."""

from __future__ import annotations

from typing import TYPE_CHECKING

from provisioner.backends.ec2.api import Ec2Api, Ec2Error
from provisioner.backends.ec2.source import Ec2Source

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, ImageTypeDef

DEFAULT_PARAMETER = (
    "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
ARCHITECTURES = {"x64": "x86_64", "arm64": "arm64"}
_BY_PARAMETER = "resolve:ssm:"


def reference(source: Ec2Source, architecture: str) -> str:
    return source.image or _BY_PARAMETER + DEFAULT_PARAMETER.format(ARCHITECTURES[architecture])


def unusable(image: ImageTypeDef) -> tuple[str, str] | None:
    """Returns the cause and the remedy if no machine could become a runner from this image."""
    if image.get("Platform", "").lower() == "windows":
        return f"The image {image['ImageId']} is Windows.", "Give 'aws-ami' a Linux image."
    if (state := image.get("State", "available")) != "available":
        return f"The image {image['ImageId']} is {state}.", "Give 'aws-ami' an available image."
    return None


def is_pattern(image: str) -> bool:
    """Returns whether we must look the image up by name. EC2 takes the other forms as they are."""
    return "/" in image and not image.startswith(_BY_PARAMETER)


def image_of(api: Ec2Api, source: Ec2Source, architecture: str) -> ImageTypeDef:
    region, image_id = source.place.name, reference(source, architecture)
    if is_pattern(image_id):
        return _newest(api, region, image_id, ARCHITECTURES[architecture])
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


def _newest(api: Ec2Api, region: str, pattern: str, architecture: str) -> ImageTypeDef:
    # Anyone can publish an image under any name, so the owner is part of the pattern.
    owner, _, name = pattern.partition("/")
    wanted = {"name": name, "architecture": architecture, "state": "available"}
    only: list[FilterTypeDef] = [{"Name": key, "Values": [value]} for key, value in wanted.items()]
    reply = api.call(region, lambda ec2: ec2.describe_images(Owners=[owner], Filters=only))
    if not reply["Images"]:
        raise Ec2Error(
            "InvalidAMIID.NotFound", f"{region} has no {architecture} image that matches {pattern}."
        )
    return max(reply["Images"], key=lambda image: image.get("CreationDate", ""))
