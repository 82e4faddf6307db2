"""The parameters of a RunInstances call."""

from __future__ import annotations

import gzip
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from provisioner.backends.ec2.tags import tags_for
from provisioner.errors import InputError
from provisioner.model import Ec2Source, Market, Offer, Payload

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import (
        BlockDeviceMappingTypeDef,
        EbsBlockDeviceTypeDef,
        ImageTypeDef,
        RunInstancesRequestTypeDef,
        TagTypeDef,
    )

USER_DATA_LIMIT = 16384


def user_data(script: str) -> bytes:
    """Plain where it fits, so that it can be read in the console; cloud-init also takes gzip."""
    data = script.encode()
    if len(data) > USER_DATA_LIMIT:
        data = gzip.compress(data, mtime=0)
    if len(data) > USER_DATA_LIMIT:
        raise InputError(
            f"'pre-runner-script' is too long: the user data would be {len(data):,} bytes when "
            f"compressed, and EC2's limit is 16 KB ({USER_DATA_LIMIT:,}). Move the work into the "
            "image, or have the script download the rest."
        )
    return data


def launch_parameters(
    offer: Offer, image: ImageTypeDef, payload: Payload, warn: Callable[[str], None]
) -> RunInstancesRequestTypeDef:
    """The image is empty where it could not be read."""
    source = offer.source
    assert isinstance(source, Ec2Source)
    tags: list[TagTypeDef] = [
        {"Key": key, "Value": value} for key, value in tags_for(source, payload.lease).items()
    ]
    parameters: RunInstancesRequestTypeDef = {
        "ImageId": image.get("ImageId", source.image),
        "InstanceType": offer.machine_type,  # type: ignore[typeddict-item]  # stubs lag new types
        "MinCount": 1,
        "MaxCount": 1,
        "ClientToken": payload.token,
        "UserData": cast(str, user_data(payload.script)),  # boto3 encodes bytes too
        "InstanceInitiatedShutdownBehavior": "terminate",
        # Two hops let a container on Docker's bridge reach the metadata service.
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": 2,
        },
        "TagSpecifications": [
            {"ResourceType": "instance", "Tags": tags},
            {"ResourceType": "volume", "Tags": tags},
        ],
    }
    if disks := _disk_mappings(source, image, warn):
        parameters["BlockDeviceMappings"] = disks
    if offer.subnet:
        parameters["SubnetId"] = offer.subnet
    if source.security_groups:
        parameters["SecurityGroupIds"] = source.security_groups
    if profile := source.instance_profile:
        is_arn = profile.startswith("arn:")
        parameters["IamInstanceProfile"] = {"Arn": profile} if is_arn else {"Name": profile}
    if offer.market is Market.SPOT:
        parameters["InstanceMarketOptions"] = {
            "MarketType": "spot",
            "SpotOptions": {
                "SpotInstanceType": "one-time",
                "InstanceInterruptionBehavior": "terminate",
            },
        }
    return parameters


def _disk_mappings(
    source: Ec2Source, image: ImageTypeDef, warn: Callable[[str], None]
) -> list[BlockDeviceMappingTypeDef]:
    """The disk asked for, and no volume that outlives the machine."""
    own = {m["DeviceName"]: m["Ebs"] for m in image.get("BlockDeviceMappings", []) if "Ebs" in m}
    sizes = {
        device: volume.get("VolumeSize")
        for device, volume in own.items()
        if volume.get("DeleteOnTermination") is False
    }
    if disk := source.disk:
        root = image.get("RootDeviceName")
        device = disk.device or root or "/dev/sda1"
        if not root and not disk.device:
            warn(f"'aws-disk' is applied to {device}, since {source.image} could not be read.")
        if root and device != root and device not in own:
            warn(
                f"'aws-disk' names {device}, but the root device of {source.image} is {root}, so "
                "this adds an empty disk. To grow the root disk, give the size alone."
            )
        least = own.get(device, {}).get("VolumeSize", 0)
        if disk.size_gib < least:
            warn(f"'aws-disk' is raised from {disk.size_gib} to {least} GiB, the image's size.")
        sizes[device] = max(disk.size_gib, least)
    return [{"DeviceName": device, "Ebs": _volume(size)} for device, size in sizes.items()]


def _volume(size_gib: int | None) -> EbsBlockDeviceTypeDef:
    if size_gib is None:
        return {"DeleteOnTermination": True}
    return {"DeleteOnTermination": True, "VolumeSize": size_gib}
