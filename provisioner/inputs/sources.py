"""The keys that describe one way to get machines."""

import re
from collections.abc import Iterator

from provisioner.inputs.fields import Fields, Form, trim
from provisioner.inputs.keys import REGION
from provisioner.inputs.text import Tree
from provisioner.model import EC2, Disk, Ec2Source, Limits, Market, Place, Source

_TYPE = Form(r"(?a)[A-Za-z][\w-]{0,30}\.[\w-]{1,30}", "an instance type such as g5.2xlarge")
_IMAGE = Form(
    r"(?a)ami-[\w-]{1,64}|resolve:ssm:[\w./:-]{1,1000}",
    "an image id such as ami-0123456789abcdef0, or resolve:ssm: and a parameter's name",
)
_SUBNET = Form(r"(?a)subnet-[\w-]{1,64}", "a subnet id such as subnet-0123456789abcdef0")
_GROUP = Form(r"(?a)sg-[\w-]{1,64}", "a security group id such as sg-0123456789abcdef0")
_PROFILE = Form(r"(?a)[\w+=,.@:/-]{1,2048}", "the name or ARN of an instance profile")
_DISK = Form(
    r"(?ai)(?:(/dev/\w{1,20}|xvd\w{1,4}) ?: ?)?([1-9][0-9]{0,4}) ?(?:g|gb|gib)?",
    "a size in GiB, alone or after its device, such as 64 or /dev/sda1:64",
)
_MARKETS = {
    "true": (Market.SPOT, Market.ON_DEMAND),
    "false": (Market.ON_DEMAND,),
    "only": (Market.SPOT,),
}
_SPOT = Form("(?ai)" + "|".join(_MARKETS), "true (spot, then on-demand), false or only")
_REGIONAL_KEYS = ("aws-subnet", "aws-security-group")
_LIFETIME_KEYS = ("max-lifetime", "aws-timebomb")


def read_source(fields: Fields, region: str) -> Source:
    types = fields.texts("aws-type", _TYPE)
    if not types:
        raise fields.error(
            "aws-type", f"is missing, so there is nothing to launch. Give {_TYPE.described}"
        )
    region = fields.text("aws-region", REGION) or region
    image = fields.text("aws-ami", _IMAGE)
    if image is None:
        raise fields.error("aws-ami", f"is missing. Give the id of an image in {region}")
    return Ec2Source(
        place=Place(EC2, region),
        limits=_limits(fields),
        pre_runner_script=fields.verbatim("pre-runner-script"),
        tags=_tags(fields),
        types=tuple(dict.fromkeys(name.lower() for name in types)),
        image=image,
        markets=_MARKETS[(fields.text("aws-spot", _SPOT) or "true").lower()],
        disk=_disk(fields),
        subnets=fields.texts("aws-subnet", _SUBNET),
        security_groups=fields.texts("aws-security-group", _GROUP),
        instance_profile=fields.text("aws-instance-profile", _PROFILE),
    )


def inherit(child: Fields, parent: Fields) -> Fields:
    """The child's keys, over those of the parent that it does not set."""
    inherited = dict(parent.values)
    if any(key in child for key in _LIFETIME_KEYS):
        inherited = {key: value for key, value in inherited.items() if key not in _LIFETIME_KEYS}
    return Fields(child.where, inherited | child.values)


def read_fallback(item: Fields, entry: Fields, home: str) -> Source:
    """An item inherits from its entry, whose region is home. An empty value drops a key."""
    dropped = item.cleared - {"aws-region"}
    region = item.text("aws-region", REGION) or home
    if region != home:
        if "aws-ami" not in item and (entry.text("aws-ami") or "").startswith("ami-"):
            raise item.error(
                "aws-ami",
                f"is missing: the entry's image is in {home}, and image ids differ between "
                f"regions. Give the id of the image in {region}",
            )
        dropped.update(_REGIONAL_KEYS)
    kept = {key: value for key, value in entry.values.items() if key not in dropped}
    return read_source(inherit(item, Fields(entry.where, kept)), home)


def _limits(fields: Fields) -> Limits:
    default = Limits()
    lifetimes = {fields.duration_s(key, 0) for key in _LIFETIME_KEYS} - {0}
    if len(lifetimes) > 1:
        raise fields.error("aws-timebomb", "is another name for 'max-lifetime'. Remove one")
    return Limits(
        lifetime_s=min(lifetimes, default=default.lifetime_s),
        boot_s=fields.duration_s("boot-timeout", default.boot_s),
        idle_s=fields.duration_s("idle-timeout", default.idle_s),
    )


def _disk(fields: Fields) -> Disk | None:
    match = re.fullmatch(_DISK.pattern, fields.text("aws-disk", _DISK) or "")
    return Disk(int(match[2]), match[1]) if match else None


def _tags(fields: Fields) -> tuple[tuple[str, str], ...]:
    tags: dict[str, str] = {}
    for key, value in _tag_pairs(fields):
        if not isinstance(key, str) or not trim(key) or isinstance(value, list | dict):
            raise fields.wrong("tags", fields.values["tags"], "names and values that are text")
        if tags.setdefault(trim(key), value or "") != (value or ""):
            raise fields.error("tags", f"has two values for {key!r}. Remove one")
    return tuple(tags.items())


def _tag_pairs(fields: Fields) -> Iterator[tuple[Tree, Tree]]:
    tags = fields.tree("tags") or {}
    if isinstance(tags, dict):
        yield from tags.items()
        return
    for item in tags if isinstance(tags, list) else [tags]:
        if not isinstance(item, dict):
            raise fields.wrong("tags", tags, "a mapping such as {team: ml}, or Key and Value pairs")
        pair = {key.lower(): value for key, value in item.items()}
        yield pair.get("key"), pair.get("value")
