"""EC2's name and keys, and how an entry with those keys is read."""

import re
from dataclasses import dataclass, replace

from provisioner.backends.common_keys import SIZE, read_common, read_markets
from provisioner.backends.ec2 import instance_types
from provisioner.backends.interface import Backend
from provisioner.backends.key import Switch, Text, Texts
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.backends.need_keys import read_gpu
from provisioner.errors import InputError
from provisioner.model import DefaultPlaces, Market, Offer, Place, Source
from provisioner.model.gpu import AnyGpu
from provisioner.runtime.text.fields import NONE, Fields, Form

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
# These are the limits of a gp3 volume.
_THROUGHPUT = Form(
    r"[0-9]{1,2},?[0-9]{0,3} ?(?:[mM][iI]?[bB]/[sS])?", "MiB/s from 125 to 2000, such as 500"
)
_IOPS = Form(r"[0-9]{1,3},?[0-9]{0,3}", "a number from 3000 to 80000")
_REGIONAL_KEYS = ("aws-subnet", "aws-security-group", "aws-capacity-reservation")
_FREE_IOPS, _IOPS_FOR_A_MIB = 3000, 4


@dataclass(frozen=True)
class Disk:
    size_gib: int | None  # None keeps the image's size.
    device: str | None = None  # None means the image's root device.
    volume_type: str | None = None
    throughput: int | None = None  # This is in MiB/s.
    iops: int | None = None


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
    def has_own_disk(self) -> bool:
        return self.disk is not None or self.block_devices != "[]"

    @property
    def identity_key(self) -> str | None:
        return "aws-instance-profile" if self.instance_profile else None

    @property
    def spot_notice(self) -> str:
        return "ec2"

    def cards_of(self, machine_type: str) -> AnyGpu | None:
        if (vendor := instance_types.gpu_vendor(machine_type)) is None:
            return None
        is_undriven = not self.image and instance_types.default_lacks_driver(machine_type)
        return AnyGpu((vendor,), driver_may_be_unused=is_undriven)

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
    regions = places(fields, home)
    if len(regions) > 1:
        _refuse_regional_ids(fields)
    return [
        Ec2Source(
            place=region,
            **read_common(fields),
            types=tuple(dict.fromkeys(name.lower() for name in types)),
            image=fields.text("aws-ami", IMAGE) or "",
            reservations=reservations,
            markets=read_markets(fields, "aws-spot", "true"),
            disk=_disk(fields),
            subnets=fields.texts("aws-subnet", SUBNET),
            security_groups=fields.texts("aws-security-group", GROUP),
            instance_profile=fields.text("aws-instance-profile", PROFILE),
            public_ip=fields.flag("aws-public-ip", False) if "aws-public-ip" in fields else None,
        )
        for region in regions
    ]


def _refuse_regional_ids(fields: Fields) -> None:
    has_image_id = (fields.text("aws-ami") or "").startswith("ami-")
    for key in (*_REGIONAL_KEYS, *(["aws-ami"] if has_image_id else [])):
        if key in fields:
            raise fields.error(
                key,
                "belongs to one region, and 'aws-region' lists several",
                "Give each further region a 'fallback' item with its own ids",
            )


def _disk(fields: Fields) -> Disk | None:
    given = re.fullmatch(_DISK.pattern, fields.text("aws-disk", _DISK) or "")
    disk = Disk(int(given[2]), given[1]) if given else None
    throughput = _within(fields, "aws-disk-throughput", _THROUGHPUT, 125, 2000)
    iops = _within(fields, "aws-disk-iops", _IOPS, _FREE_IOPS, 80000)
    if not (throughput or iops):
        return disk
    needed = _IOPS_FOR_A_MIB * (throughput or 0)
    if iops and iops < needed:
        raise fields.error(
            "aws-disk-iops",
            f"is too low for {throughput} MiB/s",
            f"Give at least {needed}, or leave it out",
        )
    iops = iops or (needed if needed > _FREE_IOPS else None)
    return replace(disk or Disk(None), volume_type="gp3", throughput=throughput, iops=iops)


def _within(fields: Fields, key: str, form: Form, least: int, most: int) -> int | None:
    if (text := fields.text(key, form)) is None:
        return None
    number = int(re.sub("[^0-9]", "", text))
    if not least <= number <= most:
        raise fields.wrong(key, text, form.described)
    return number


def not_inherited(item: Fields, entry: Fields, home: DefaultPlaces) -> set[str]:
    """Returns the keys that an item in another region cannot inherit, since ids are regional."""
    own = ", ".join(entry.texts("aws-region", REGION)) or home.region
    inherited = home.region if "aws-region" in item.none else own
    region = ", ".join(item.texts("aws-region", REGION)) or inherited
    if region == own:
        return set()
    has_an_id = (entry.text("aws-ami") or "").startswith("ami-")
    # An item that takes the default network on purpose takes that network's group too.
    needed = ["aws-ami"] * has_an_id + ["aws-subnet", "aws-security-group"] * (
        "aws-subnet" not in item.none
    )
    for key in needed:
        if key in entry and key not in {*item.values, *item.none}:
            raise lacks_own_id(item, key, own, region)
    return set(_REGIONAL_KEYS)


def lacks_own_id(item: Fields, key: str, home_region: str, region: str) -> InputError:
    return item.error(
        key,
        f"is missing: the one for {home_region} does not exist in {region}",
        f"Give its id in {region}, or write '{key}: {NONE}' for that region's default",
    )


def _open(wiring: Wiring) -> Backend:
    from provisioner.backends.ec2.backend import Ec2Backend

    return Ec2Backend(wiring.settings.aws, wiring.clock, wiring.log)


KIND = BackendKind(
    name=EC2,
    open=_open,
    keys={
        "aws-type": Texts("EC2 instance types, tried in order.", "g5.xlarge", TYPE),
        "aws-ami": Text("The image. Default: AWS's Deep Learning image.", "self/runner-*", IMAGE),
        "aws-disk": Text("GiB for the root device, or DEVICE:GiB.", "200", _DISK),
        "aws-disk-throughput": Text("MiB/s for that disk, up to 2000.", "500", _THROUGHPUT),
        "aws-disk-iops": Text("IOPS for that disk, up to 80000.", "6000", _IOPS),
        "aws-spot": Switch("true: spot, then on-demand. false: on-demand. only: spot.", "only"),
        "aws-region": Texts("Regions, tried in order.", "us-east-1", REGION),
        "aws-subnet": Texts("Subnets, tried in order.", "subnet-0123456789abcdef0", SUBNET),
        "aws-security-group": Texts("Groups, all attached.", "sg-0123456789abcdef0", GROUP),
        "aws-instance-profile": Text("An instance profile's name or ARN.", "gpu-runner", PROFILE),
        "aws-capacity-reservation": Texts(
            "Reservations or Capacity Blocks, tried first.", "cr-0123456789abcdef0", RESERVATION
        ),
        "aws-public-ip": Switch("Asks for a public address. Default: the subnet's setting."),
    },
    launch_keys=("aws-type", "aws-capacity-reservation"),
    gpu_keys=("aws-type", "aws-capacity-reservation"),
    read_sources=sources,
    not_inherited=not_inherited,
    place_key="aws-region",
    place_flag="--region",
    read_places=places,
    can_list_places=True,
)
