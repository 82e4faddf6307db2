"""EC2's name and keys, and how an entry with those keys is read."""

import re
from dataclasses import dataclass

from provisioner.backends.common_keys import SIZE, read_common, read_gpu, read_markets
from provisioner.backends.interface import Backend
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.model import DefaultPlaces, Market, Offer, Place, Source
from provisioner.runtime.text.fields import Fields, Form

EC2 = "ec2"

TYPE = Form(r"(?a)[A-Za-z][\w-]{0,30}\.[\w-]{1,30}", "an instance type such as g5.2xlarge")
IMAGE = Form(
    r"(?a)ami-[\w-]{1,64}|resolve:ssm:[\w./:-]{1,1000}|[\w-]{1,40}/[ -~]{1,255}",
    "an image id such as ami-0123456789abcdef0, resolve:ssm: and a parameter's name, or an owner "
    "and a name's pattern such as self/gpu-runner-*",
)
RESERVATION = Form(r"(?a)cr-[\w-]{1,64}", "a reservation id such as cr-0123456789abcdef0")
SUBNET = Form(r"(?a)subnet-[\w-]{1,64}", "a subnet id such as subnet-0123456789abcdef0")
GROUP = Form(r"(?a)sg-[\w-]{1,64}", "a security group id such as sg-0123456789abcdef0")
PROFILE = Form(r"(?a)[\w+=,.@:/-]{1,2048}", "the name or ARN of an instance profile")
DEVICE = Form(r"(?a)/dev/\w{1,20}|xvd\w{1,4}", "a device such as /dev/sda1")
REGION = Form(r"[a-z]{2,4}(-[a-z]+){1,3}-[0-9]{1,2}", "a region such as us-east-1")
_DISK = Form(
    rf"(?a)(?:({DEVICE.pattern.removeprefix('(?a)')}) ?: ?)?{SIZE.pattern}",
    "a size in GiB, alone or after its device, such as 64 or /dev/sda1:64",
)


@dataclass(frozen=True)
class Disk:
    size_gib: int | None  # None keeps the image's size.
    device: str | None = None  # None means the image's root device.
    volume_type: str | None = None


@dataclass(frozen=True, kw_only=True)
class Ec2Source(Source):
    image: str = ""  # If this is empty, AWS's Deep Learning image is used.
    markets: tuple[Market, ...] = (Market.SPOT, Market.ON_DEMAND)
    disk: Disk | None = None
    subnets: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    instance_profile: str | None = None
    reservations: tuple[str, ...] = ()
    # These two are EC2's own JSON. They are kept as text so that a source can be hashed.
    block_devices: str = "[]"
    metadata_options: str = "{}"
    public_ip: bool | None = None  # None leaves the choice to the subnet.

    @property
    def spot_notice(self) -> str:
        return "ec2"

    def way_out(self, offer: Offer) -> object:
        # The script counts, since it may set a proxy.
        script = self.pre_runner_script
        return (self.place, offer.subnet, self.security_groups, self.public_ip, script)


def places(fields: Fields, home: DefaultPlaces) -> list[Place]:
    return [Place(EC2, name) for name in fields.texts("aws-region", REGION) or [home.region]]


def sources(fields: Fields, home: DefaultPlaces) -> list[Source]:
    types = fields.texts("aws-type", TYPE)
    reservations = fields.texts("aws-capacity-reservation", RESERVATION)
    if not (types or reservations or read_gpu(fields)):
        raise fields.error(
            "aws-type",
            "is missing, so there is nothing to launch",
            f"Give {TYPE.described}, or a 'gpu'",
        )
    disk = re.fullmatch(_DISK.pattern, fields.text("aws-disk", _DISK) or "")
    return [
        Ec2Source(
            place=Place(EC2, fields.text("aws-region", REGION) or home.region),
            **read_common(fields),
            types=tuple(dict.fromkeys(name.lower() for name in types)),
            image=fields.text("aws-ami", IMAGE) or "",
            reservations=reservations,
            markets=read_markets(fields, "aws-spot", "true"),
            disk=Disk(int(disk[2]), disk[1]) if disk else None,
            subnets=fields.texts("aws-subnet", SUBNET),
            security_groups=fields.texts("aws-security-group", GROUP),
            instance_profile=fields.text("aws-instance-profile", PROFILE),
            public_ip=fields.flag("aws-public-ip", False) if "aws-public-ip" in fields else None,
        )
    ]


def not_inherited(item: Fields, entry: Fields, home: DefaultPlaces) -> set[str]:
    """Returns the keys that an item in another region cannot inherit, since ids are regional."""
    own = entry.text("aws-region", REGION) or home.region
    region = item.text("aws-region", REGION) or own
    if region == own:
        return set()
    has_an_id = (entry.text("aws-ami") or "").startswith("ami-")
    if has_an_id and "aws-ami" not in {*item.values, *item.cleared}:
        raise item.error(
            "aws-ami",
            f"is missing: the entry's image is in {own}, and image ids differ between regions",
            f"Give the id of the image in {region}",
        )
    return {"aws-subnet", "aws-security-group", "aws-capacity-reservation"}


def _open(wiring: Wiring) -> Backend:
    from provisioner.backends.ec2.backend import Ec2Backend

    return Ec2Backend(wiring.settings.aws, wiring.clock, wiring.log)


KIND = BackendKind(
    name=EC2,
    open=_open,
    keys=(
        "aws-type",
        "aws-ami",
        "aws-disk",
        "aws-spot",
        "aws-region",
        "aws-subnet",
        "aws-security-group",
        "aws-instance-profile",
        "aws-capacity-reservation",
        "aws-public-ip",
    ),
    launch_keys=("aws-type", "aws-capacity-reservation"),
    gpu_keys=("aws-type", "aws-capacity-reservation"),
    read_sources=sources,
    not_inherited=not_inherited,
    place_key="aws-region",
    place_flag="--region",
    read_places=places,
    can_list_places=True,
)
