"""The volumes of an instance."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from provisioner.backends.ec2.source import Disk, Ec2Source

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import (
        BlockDeviceMappingTypeDef,
        EbsBlockDeviceTypeDef,
        ImageTypeDef,
    )

# The default image leaves about 20 GB of its own size free, which one CUDA container can fill.
DEFAULT_ROOT_GIB = 200
_USUAL_ROOT = "/dev/sda1"


def gets_the_default_size(source: Ec2Source) -> bool:
    disk = source.disk or Disk(None)
    is_asked_for = disk.size_gib or disk.device or json.loads(source.block_devices)
    return not source.image and not is_asked_for


def disk_mappings(
    source: Ec2Source, image: ImageTypeDef, warn: Callable[[str], None], *, enlarge: bool
) -> list[BlockDeviceMappingTypeDef]:
    """Returns the disk that was asked for, and makes every volume end with the machine."""
    own = {m["DeviceName"]: m["Ebs"] for m in image.get("BlockDeviceMappings", []) if "Ebs" in m}
    mappings: dict[str, BlockDeviceMappingTypeDef] = {
        device: {"DeviceName": device, "Ebs": _volume(Disk(None), volume.get("VolumeSize", 0))}
        for device, volume in own.items()
        if volume.get("DeleteOnTermination") is False
    }
    default_gib = DEFAULT_ROOT_GIB if enlarge and gets_the_default_size(source) else 0
    if source.disk or default_gib:
        disk = source.disk or Disk(None)
        key, root = source.name_of("aws-disk"), image.get("RootDeviceName")
        device = disk.device or root or _USUAL_ROOT
        if source.disk and not root and not disk.device:
            warn(f"'{key}' is applied to {device}, since the image could not be read.")
        if root and device != root and device not in own:
            warn(
                f"The disk is asked for on {device}, but the root device of {image['ImageId']} is "
                f"{root}, so this adds an empty disk. To grow the root disk, give the size alone."
            )
        size, least = disk.size_gib, own.get(device, {}).get("VolumeSize", 0)
        if size is not None and size < least:
            warn(f"'{key}' is raised from {size} to {least} GiB, the image's size.")
        volume = _volume(disk, max(size or default_gib, least))
        mappings[device] = {"DeviceName": device, "Ebs": volume}
    given = json.loads(source.block_devices)
    return list((mappings | {mapping["DeviceName"]: mapping for mapping in given}).values())


def _volume(disk: Disk, size_gib: int) -> EbsBlockDeviceTypeDef:
    volume: EbsBlockDeviceTypeDef = {"DeleteOnTermination": True}
    if size_gib:
        volume["VolumeSize"] = size_gib
    if disk.volume_type:
        volume["VolumeType"] = disk.volume_type  # type: ignore[typeddict-item]
    if disk.throughput:
        volume["Throughput"] = disk.throughput
    if disk.iops:
        volume["Iops"] = disk.iops
    return volume
