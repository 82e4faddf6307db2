"""The aws- keys."""

import re

from provisioner.inputs import keys
from provisioner.inputs.account import Home
from provisioner.inputs.common_keys import read_common, read_gpu, read_markets
from provisioner.inputs.fields import Fields, Form
from provisioner.model import EC2, Disk, Ec2Source, Place, Source

_DISK = Form(
    rf"(?a)(?:({keys.DEVICE.pattern.removeprefix('(?a)')}) ?: ?)?{keys.SIZE.pattern}",
    "a size in GiB, alone or after its device, such as 64 or /dev/sda1:64",
)


def places(fields: Fields, home: Home) -> list[Place]:
    return [Place(EC2, name) for name in fields.texts("aws-region", keys.REGION) or [home.region]]


def sources(fields: Fields, home: Home) -> list[Source]:
    types = fields.texts("aws-type", keys.TYPE)
    reservations = fields.texts("aws-capacity-reservation", keys.RESERVATION)
    if not (types or reservations or read_gpu(fields)):
        raise fields.error(
            "aws-type",
            f"is missing, so there is nothing to launch. Give {keys.TYPE.described}, or a 'gpu'",
        )
    disk = re.fullmatch(_DISK.pattern, fields.text("aws-disk", _DISK) or "")
    return [
        Ec2Source(
            place=Place(EC2, fields.text("aws-region", keys.REGION) or home.region),
            **read_common(fields),
            types=tuple(dict.fromkeys(name.lower() for name in types)),
            image=fields.text("aws-ami", keys.IMAGE) or "",
            reservations=reservations,
            markets=read_markets(fields, "aws-spot", "true"),
            disk=Disk(int(disk[2]), disk[1]) if disk else None,
            subnets=fields.texts("aws-subnet", keys.SUBNET),
            security_groups=fields.texts("aws-security-group", keys.GROUP),
            instance_profile=fields.text("aws-instance-profile", keys.PROFILE),
            public_ip=fields.flag("aws-public-ip", False) if "aws-public-ip" in fields else None,
        )
    ]


def not_inherited(item: Fields, entry: Fields, home: Home) -> set[str]:
    """Ids mean nothing in another region."""
    own = entry.text("aws-region", keys.REGION) or home.region
    region = item.text("aws-region", keys.REGION) or own
    if region == own:
        return set()
    has_an_id = (entry.text("aws-ami") or "").startswith("ami-")
    if has_an_id and "aws-ami" not in {*item.values, *item.cleared}:
        raise item.error(
            "aws-ami",
            f"is missing: the entry's image is in {own}, and image ids differ between regions. "
            f"Give the id of the image in {region}",
        )
    return {"aws-subnet", "aws-security-group", "aws-capacity-reservation"}
