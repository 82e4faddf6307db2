"""The keys that describe one way to get machines."""

import re
from collections.abc import Iterator

from provisioner.gpu import Gpu
from provisioner.inputs import keys
from provisioner.inputs.fields import Fields, Form, canonical, listed, trim
from provisioner.inputs.tree import Tree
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
_GPU = Form(
    r"(?a)[A-Za-z][\w .-]{0,60}(: ?[1-9][0-9]?)?",
    "a model and perhaps a count, such as L4 or H100:2",
)
_PRICE = Form(r"\$?([0-9]{1,6}(\.[0-9]{1,6})?|\.[0-9]{1,6})", "US dollars an hour, such as 2.50")
_REGIONAL_KEYS = ("aws-subnet", "aws-security-group", "aws-capacity-reservation")
_LIFETIME_KEYS = ("max-lifetime", "aws-timebomb")


def read_source(fields: Fields, region: str) -> Source:
    types = fields.texts("aws-type", keys.TYPE)
    reservations = fields.texts("aws-capacity-reservation", keys.RESERVATION)
    gpu = read_gpu(fields)
    if not (types or gpu or reservations):
        raise fields.error(
            "aws-type",
            f"is missing, so there is nothing to launch. Give {keys.TYPE.described}, or a 'gpu'",
        )
    return Ec2Source(
        place=Place(EC2, fields.text("aws-region", keys.REGION) or region),
        limits=_limits(fields),
        pre_runner_script=fields.verbatim("pre-runner-script"),
        tags=read_tags(fields, "tags"),
        gpu=gpu,
        max_hourly_price=read_price(fields),
        types=tuple(dict.fromkeys(name.lower() for name in types)),
        image=fields.text("aws-ami", keys.IMAGE) or "",
        reservations=reservations,
        markets=_MARKETS[(fields.text("aws-spot", _SPOT) or "true").lower()],
        disk=_disk(fields),
        subnets=fields.texts("aws-subnet", keys.SUBNET),
        security_groups=fields.texts("aws-security-group", keys.GROUP),
        instance_profile=fields.text("aws-instance-profile", keys.PROFILE),
    )


def read_gpu(fields: Fields) -> Gpu | None:
    # A matrix row may have its own key of this name, which says only yes or no.
    if (fields.text("gpu") or "false").lower() in ("true", "false", "0", "none"):
        return None
    name, _, count = (fields.text("gpu", _GPU) or "").partition(":")
    gpu = Gpu.named(name, int(count or 1))
    if not gpu.words:
        raise fields.wrong("gpu", name, _GPU.described)
    return gpu


def read_price(fields: Fields) -> float | None:
    text = fields.text("max-hourly-price", _PRICE)
    return None if text is None else float(text.lstrip("$"))


def inherit(child: Fields, parent: Fields) -> Fields:
    """The child's keys, over those of the parent that it does not set."""
    if any(key in child for key in _LIFETIME_KEYS):
        parent = parent.without(*_LIFETIME_KEYS)
    return Fields(child.where, parent.values | child.values)


def read_fallback(item: Fields, entry: Fields, home: str) -> Source:
    """An item inherits from its entry, whose region is home. An empty value drops a key."""
    dropped = item.cleared - {"aws-region"}
    region = item.text("aws-region", keys.REGION) or home
    if "gpu" in item:  # the entry's machines were chosen for another GPU
        dropped.update(("aws-type", "aws-capacity-reservation"))
    if region != home:
        if "aws-ami" not in {*item.values, *dropped} and (entry.text("aws-ami") or "").startswith(
            "ami-"
        ):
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
