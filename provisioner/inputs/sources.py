"""The keys that describe one way to get machines."""

import re
from collections.abc import Iterator

from provisioner.inputs import keys
from provisioner.inputs.fields import Fields, Form, canonical, listed, trim
from provisioner.inputs.text import Tree
from provisioner.model import EC2, Disk, Ec2Source, Limits, Market, Place, Source

_DISK = Form(
    rf"(?a)(?:({keys.DEVICE.pattern.removeprefix('(?a)')}) ?: ?)?{keys.SIZE.pattern}",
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
    types = fields.texts("aws-type", keys.TYPE)
    if not types:
        raise fields.error(
            "aws-type", f"is missing, so there is nothing to launch. Give {keys.TYPE.described}"
        )
    region = fields.text("aws-region", keys.REGION) or region
    image = fields.text("aws-ami", keys.IMAGE)
    if image is None:
        raise fields.error("aws-ami", f"is missing. Give the id of an image in {region}")
    return Ec2Source(
        place=Place(EC2, region),
        limits=_limits(fields),
        pre_runner_script=fields.verbatim("pre-runner-script"),
        tags=read_tags(fields, "tags"),
        types=tuple(dict.fromkeys(name.lower() for name in types)),
        image=image,
        markets=_MARKETS[(fields.text("aws-spot", _SPOT) or "true").lower()],
        disk=_disk(fields),
        subnets=fields.texts("aws-subnet", keys.SUBNET),
        security_groups=fields.texts("aws-security-group", keys.GROUP),
        instance_profile=fields.text("aws-instance-profile", keys.PROFILE),
    )


def inherit(child: Fields, parent: Fields) -> Fields:
    """The child's keys, over those of the parent that it does not set."""
    if any(key in child for key in _LIFETIME_KEYS):
        parent = parent.without(*_LIFETIME_KEYS)
    return Fields(child.where, parent.values | child.values)


def read_fallback(item: Fields, entry: Fields, home: str) -> Source:
    """An item inherits from its entry, whose region is home. An empty value drops a key."""
    dropped = item.cleared - {"aws-region"}
    region = item.text("aws-region", keys.REGION) or home
    if region != home:
        if "aws-ami" not in item and (entry.text("aws-ami") or "").startswith("ami-"):
            raise item.error(
                "aws-ami",
                f"is missing: the entry's image is in {home}, and image ids differ between "
                f"regions. Give the id of the image in {region}",
            )
        dropped.update(_REGIONAL_KEYS)
    return read_source(inherit(item, entry.without(*dropped)), home)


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


def read_tags(fields: Fields, key: str) -> tuple[tuple[str, str], ...]:
    tags: dict[str, str] = {}
    for name, value in _tag_pairs(fields, key):
        if not isinstance(name, str) or not trim(name) or isinstance(value, list | dict):
            raise fields.wrong(key, fields.values[key], "names and values that are text")
        if tags.setdefault(trim(name), value or "") != (value or ""):
            raise fields.error(key, f"has two values for {name!r}. Remove one")
    return tuple(tags.items())


def _tag_pairs(fields: Fields, key: str) -> Iterator[tuple[Tree, Tree]]:
    tags = fields.tree(key)
    if isinstance(tags, dict) and set(map(canonical, tags)) != {"key", "value"}:
        yield from tags.items()
        return
    for item in listed(tags):
        if not isinstance(item, dict):
            raise fields.wrong(key, tags, "a mapping such as {team: ml}, or Key and Value pairs")
        pair = {canonical(name): value for name, value in item.items()}
        yield pair.get("key"), pair.get("value")
