"""EC2's keys, how an entry with those keys is read, and what EC2 can do."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from provisioner.backends import common_keys
from provisioner.backends.ec2.login import read_login
from provisioner.backends.ec2.source import EC2, Disk, Ec2Source
from provisioner.backends.interface import Backend, Store
from provisioner.backends.key import (
    SIZE,
    MachineTypes,
    OneValue,
    Spot,
    Switch,
    Text,
    Texts,
    keys_in,
)
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.errors import InputError
from provisioner.model import DefaultPlaces, Place, Source
from provisioner.runtime.text.credentials import read_variable
from provisioner.runtime.text.fields import NONE, Fields, Form

_TYPE = Form(r"(?a)[A-Za-z][\w-]{0,30}\.[\w-]{1,30}", "an instance type such as g5.2xlarge")
_IMAGE = Form(
    r"(?a)ami-[\w-]{1,64}|resolve:ssm:[\w./:-]{1,1000}|[\w-]{1,40}/[ -~]{1,255}",
    "an image id such as ami-0123456789abcdef0, resolve:ssm: and a parameter's name, or an owner "
    "and a name's pattern such as self/gpu-runner-*",
)
_RESERVATION = Form(r"(?a)cr-[\w-]{1,64}", "a reservation id such as cr-0123456789abcdef0")
_SUBNET = Form(r"(?a)subnet-[\w-]{1,64}", "a subnet id such as subnet-0123456789abcdef0")
_GROUP = Form(r"(?a)sg-[\w-]{1,64}", "a security group id such as sg-0123456789abcdef0")
_PROFILE = Form(r"(?a)[\w+=,.@:/-]{1,2048}", "the name or ARN of an instance profile")
DEVICE = Form(r"(?a)/dev/\w{1,20}|xvd\w{1,4}", "a device such as /dev/sda1")
_REGION = Form(r"[a-z]{2,4}(-[a-z]+){1,3}-[0-9]{1,2}", "a region such as us-east-1")
_DISK = Form(
    rf"(?a)(?:({DEVICE.pattern.removeprefix('(?a)')}) ?: ?)?{SIZE.pattern}",
    "a size in GiB, alone or after its device, such as 64 or /dev/sda1:64",
)
# These are the limits of a gp3 volume.
_THROUGHPUT = Form(
    r"[0-9]{1,2},?[0-9]{0,3} ?(?:[mM][iI]?[bB]/[sS])?", "MiB/s from 125 to 2000, such as 500"
)
_IOPS = Form(r"[0-9]{1,3},?[0-9]{0,3}", "a number from 3000 to 80000")
_FREE_IOPS, _IOPS_FOR_A_MIB = 3000, 4
_DEFAULT_REGION = "us-east-1"


class _DiskKey(OneValue):
    def read(self, fields: Fields) -> Disk | None:
        given = self.parts(fields)
        return Disk(int(given[2]), given[1]) if given else None


@dataclass(eq=False, repr=False)
class _Speed(OneValue):
    allowed: range

    def read(self, fields: Fields) -> int | None:
        if (text := fields.text(self.name, self.form)) is None:
            return None
        if (number := int(re.sub("[^0-9]", "", text))) not in self.allowed:
            raise fields.wrong(self.name, text, self.form.described)
        return number


TYPES = MachineTypes(
    "aws-type", "EC2 instance types, tried in order.", "g5.xlarge", _TYPE, decides=("type",)
)
IMAGE = Text(
    "aws-ami",
    "The image. Default: AWS's Deep Learning image.",
    "self/runner-*",
    _IMAGE,
    never_empty=True,
    decides=("image",),
)
DISK = _DiskKey(
    "aws-disk", "GiB for the root device, or DEVICE:GiB.", "200", _DISK, decides=("disk",)
)
THROUGHPUT = _Speed(
    "aws-disk-throughput", "MiB/s for that disk, up to 2000.", "500", _THROUGHPUT, range(125, 2001)
)
IOPS = _Speed(
    "aws-disk-iops", "IOPS for that disk, up to 80000.", "6000", _IOPS, range(_FREE_IOPS, 80001)
)
SPOT = Spot(
    "aws-spot",
    "true: spot, then on-demand. false: on-demand. only: spot.",
    default=True,
    decides=("market",),
)
REGIONS = Texts(
    "aws-region",
    "Regions, tried in order.",
    "us-east-1",
    _REGION,
    never_empty=True,
    decides=("region",),
)
SUBNETS = Texts(
    "aws-subnet",
    "Subnets, tried in order.",
    "subnet-0123456789abcdef0",
    _SUBNET,
    never_empty=True,
    decides=("zone", "subnet"),
)
GROUPS = Texts(
    "aws-security-group",
    "Groups, all attached.",
    "sg-0123456789abcdef0",
    _GROUP,
    never_empty=True,
    decides=("firewall",),
)
PROFILE = Text(
    "aws-instance-profile",
    "An instance profile's name or ARN.",
    "gpu-runner",
    _PROFILE,
    never_empty=True,
)
RESERVATIONS = Texts(
    "aws-capacity-reservation",
    "Reservations or Capacity Blocks, tried first.",
    "cr-0123456789abcdef0",
    _RESERVATION,
    decides=("reservation",),
)
PUBLIC_IP = Switch("aws-public-ip", "Asks for a public address. Default: the subnet's setting.")

_REGIONAL_KEYS = (SUBNETS.name, GROUPS.name, RESERVATIONS.name)


def default_region(default_places: DefaultPlaces) -> str:
    return default_places.get(EC2, _DEFAULT_REGION)


def _region_in(environ: Mapping[str, str]) -> str | None:
    own = read_variable(environ, "AWS_REGION", _REGION)
    return own or read_variable(environ, "AWS_DEFAULT_REGION", _REGION)


def _places(fields: Fields, default_places: DefaultPlaces) -> list[Place]:
    return [Place(EC2, name) for name in REGIONS.read(fields) or [default_region(default_places)]]


def _sources(fields: Fields, default_places: DefaultPlaces) -> list[Source]:
    types, reservations = TYPES.read(fields), RESERVATIONS.read(fields)
    if not (types or reservations or common_keys.GPU.read(fields)):
        raise fields.error(
            TYPES.name,
            "is missing, so there is nothing to launch",
            f"Give {_TYPE.described}, or a 'gpu'",
        )
    regions = _places(fields, default_places)
    if len(regions) > 1:
        _refuse_regional_ids(fields)
    return [
        Ec2Source(
            place=region,
            **common_keys.read_common(fields),
            types=types,
            image=IMAGE.read(fields) or "",
            reservations=reservations,
            markets=SPOT.read(fields),
            disk=_disk(fields),
            subnets=SUBNETS.read(fields),
            security_groups=GROUPS.read(fields),
            instance_profile=PROFILE.read(fields),
            public_ip=PUBLIC_IP.read(fields),
        )
        for region in regions
    ]


def _has_image_id(fields: Fields) -> bool:
    return (IMAGE.read(fields) or "").startswith("ami-")


def _refuse_regional_ids(fields: Fields) -> None:
    for key in (*_REGIONAL_KEYS, *([IMAGE.name] if _has_image_id(fields) else [])):
        if key in fields:
            raise fields.error(
                key,
                "belongs to one region, and 'aws-region' lists several",
                "Give each further region a 'fallback' item with its own ids",
            )


def _disk(fields: Fields) -> Disk | None:
    disk, throughput, iops = DISK.read(fields), THROUGHPUT.read(fields), IOPS.read(fields)
    if not (throughput or iops):
        return disk
    needed = _IOPS_FOR_A_MIB * (throughput or 0)
    if iops and iops < needed:
        raise fields.error(
            IOPS.name,
            f"is too low for {throughput} MiB/s",
            f"Give at least {needed}, or leave it out",
        )
    iops = iops or (needed if needed > _FREE_IOPS else None)
    return replace(disk or Disk(None), volume_type="gp3", throughput=throughput, iops=iops)


def _not_inherited(item: Fields, entry: Fields, default_places: DefaultPlaces) -> set[str]:
    """Returns the keys that an item in another region cannot inherit, since ids are regional."""
    own = ", ".join(REGIONS.read(entry)) or default_region(default_places)
    inherited = default_region(default_places) if REGIONS.name in item.none else own
    region = ", ".join(REGIONS.read(item)) or inherited
    if region == own:
        return set()
    needed = [IMAGE.name] if _has_image_id(entry) else []
    # An item that takes the default network on purpose takes that network's group too.
    if SUBNETS.name not in item.none:
        needed += [SUBNETS.name, GROUPS.name]
    for key in needed:
        if key in entry and key not in {*item.values, *item.none}:
            raise lacks_own_id(item, key, own, region)
    return set(_REGIONAL_KEYS)


def lacks_own_id(item: Fields, key: str, entrys_region: str, region: str) -> InputError:
    return item.error(
        key,
        f"is missing: the one for {entrys_region} does not exist in {region}",
        f"Give its id in {region}, or write '{key}: {NONE}' for that region's default",
    )


def _open(wiring: Wiring) -> Backend:
    from provisioner.backends.ec2.backend import Ec2Backend

    return Ec2Backend(wiring.settings.logins[EC2], wiring.clock, wiring.log)


def open_store(wiring: Wiring) -> Store:
    from provisioner.backends.ec2.bucket import Bucket

    address, login = wiring.settings.store, wiring.settings.logins[EC2]
    assert address is not None
    return Bucket(address, login, login.region or _DEFAULT_REGION, wiring.clock, wiring.log)


KIND = BackendKind(
    name=EC2,
    title="EC2",
    open=_open,
    has_regions=True,
    read_login=read_login,
    inputs=("aws-role", "aws-access-key", "aws-secret-key"),
    secret_inputs=("aws-access-key", "aws-secret-key"),
    secret_variables=("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    keys=keys_in(globals()),
    launch_keys=(TYPES, RESERVATIONS),
    gpu_keys=(TYPES, RESERVATIONS),
    read_sources=_sources,
    not_inherited=_not_inherited,
    place_key=REGIONS,
    place_flag="--region",
    read_places=_places,
    read_default_place=_region_in,
    id_pattern="i-[0-9a-z]{1,32}",
)
