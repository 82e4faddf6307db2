"""The parameters of a RunInstances call."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

from provisioner.backends.ec2 import disks, images
from provisioner.backends.ec2.api import Ec2Error
from provisioner.backends.ec2.instances import MARKET_NAMES
from provisioner.backends.ec2.source import Ec2Source
from provisioner.backends.ec2.tags import tags_for
from provisioner.errors import InputError
from provisioner.model import Market, Offer, Payload

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import (
        CapacityReservationTargetTypeDef,
        ImageTypeDef,
        InstanceNetworkInterfaceSpecificationTypeDef,
        RunInstancesRequestTypeDef,
        TagTypeDef,
    )

R = TypeVar("R")

USER_DATA_LIMIT = 16384


def user_data(script: str) -> bytes:
    """Returns the script as plain text, which people can read, or as gzip if that does not fit."""
    data = script.encode()
    if len(data) > USER_DATA_LIMIT:
        data = _compress(data)
    if len(data) > USER_DATA_LIMIT:
        raise InputError(
            f"'pre-runner-script' is too long: the user data would be {len(data):,} bytes when "
            f"compressed, and EC2's limit is 16 KB ({USER_DATA_LIMIT:,}).",
            "Move the work into the image, or have the script download the rest.",
        )
    return data


def _compress(data: bytes) -> bytes:
    """Compresses with gzip, and puts each long stretch of base64 in a block of its own.

    A block has one table of codes. Sharing it between the runner's key and our scripts would
    waste most of a kilobyte of the little room that there is.
    """
    packer = zlib.compressobj(level=9, wbits=16 + zlib.MAX_WBITS)
    pieces = re.split(rb'([A-Za-z0-9+/=":, \\]{1000,})', data)
    blocks = [packer.compress(piece) + packer.flush(zlib.Z_BLOCK) for piece in pieces]
    return b"".join(blocks) + packer.flush()


def send_launch(
    send: Callable[[RunInstancesRequestTypeDef], R],
    offer: Offer[Ec2Source],
    image: ImageTypeDef,
    payload: Payload,
    warn: Callable[[str], None],
) -> R:
    """Sends a launch. If it is denied, a larger disk that nobody asked for may be the reason."""
    try:
        return send(launch_parameters(offer, image, payload, warn))
    except Ec2Error as error:
        if error.code != "UnauthorizedOperation" or not disks.gets_the_default_size(offer.source):
            raise
    reply = send(launch_parameters(offer, image, payload, warn, enlarge=False))
    warn(
        f"A policy denies a root disk of {disks.DEFAULT_ROOT_GIB} GiB, so it has the image's size. "
        f"Set '{offer.source.name_of('aws-disk')}' to the most that is allowed."
    )
    return reply


def launch_parameters(
    offer: Offer[Ec2Source],
    image: ImageTypeDef,
    payload: Payload,
    warn: Callable[[str], None],
    *,
    enlarge: bool = True,
) -> RunInstancesRequestTypeDef:
    """Returns the parameters of one launch. The image is empty if it could not be read."""
    source = offer.source
    tags: list[TagTypeDef] = [
        {"Key": key, "Value": value} for key, value in tags_for(source, payload.lease).items()
    ]
    parameters: RunInstancesRequestTypeDef = {
        "ImageId": image.get("ImageId") or images.reference(source, offer.architecture),
        "InstanceType": offer.machine_type,  # type: ignore[typeddict-item]  # stubs lag new types
        "MinCount": 1,
        "MaxCount": 1,
        "ClientToken": payload.token,
        # boto3 accepts bytes too, although its types say otherwise.
        "UserData": cast(str, user_data(payload.script)),
        "InstanceInitiatedShutdownBehavior": "terminate",
        # Two hops let a container on Docker's bridge reach the metadata service.
        "MetadataOptions": {
            "HttpEndpoint": "enabled",
            "HttpTokens": "required",
            "HttpPutResponseHopLimit": 2,
        }
        | json.loads(source.metadata_options),
        "TagSpecifications": [
            {"ResourceType": "instance", "Tags": tags},
            {"ResourceType": "volume", "Tags": tags},
        ],
    }
    if mappings := disks.disk_mappings(source, image, warn, enlarge=enlarge):
        parameters["BlockDeviceMappings"] = mappings
    _choose_network(parameters, source, offer.subnet)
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
        # EC2 may choose a more expensive zone than the one that was priced, and a price can rise.
        if (most := offer.highest_hourly_price) is not None:
            options = parameters["InstanceMarketOptions"]["SpotOptions"]
            options["MaxPrice"] = f"{most:.4f}"
    if offer.reservation:
        target: CapacityReservationTargetTypeDef = {"CapacityReservationId": offer.reservation}
        parameters["CapacityReservationSpecification"] = {"CapacityReservationTarget": target}
        if offer.zone and not offer.subnet:
            parameters["Placement"] = {"AvailabilityZone": offer.zone}
        if offer.placement_group:
            parameters.setdefault("Placement", {})["GroupName"] = offer.placement_group
        if offer.market in MARKET_NAMES:
            parameters["InstanceMarketOptions"] = {"MarketType": MARKET_NAMES[offer.market]}
    return parameters


def _choose_network(
    parameters: RunInstancesRequestTypeDef, source: Ec2Source, subnet: str | None
) -> None:
    if source.public_ip is None:
        if subnet:
            parameters["SubnetId"] = subnet
        if source.security_groups:
            parameters["SecurityGroupIds"] = source.security_groups
        return
    # Only an interface can ask for an address, and it must then hold the subnet and the groups.
    interface: InstanceNetworkInterfaceSpecificationTypeDef = {
        "DeviceIndex": 0,
        "AssociatePublicIpAddress": source.public_ip,
        "DeleteOnTermination": True,
    }
    if subnet:
        interface["SubnetId"] = subnet
    if source.security_groups:
        interface["Groups"] = source.security_groups
    parameters["NetworkInterfaces"] = [interface]
