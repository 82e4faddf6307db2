"""The keys that mean the same on every back end."""

from collections.abc import Iterator
from typing import TypedDict

from provisioner.backends.key import Duration, Key, Switch, Tags, Text, Texts
from provisioner.backends.need_keys import NEED_KEYS, read_gpu, read_size
from provisioner.model import Limits, Market
from provisioner.model.gpu import Gpu, Size
from provisioner.runtime.text.fields import Fields, Form, as_list, canonical, trim, truth_of
from provisioner.runtime.text.tree import Tree

LIFETIME_KEYS = ("max-lifetime", "aws-timebomb")

SIZE = Form(r"([1-9][0-9]{0,4})\s?(?:[gG][iI]?[bB]?)?", "a size in GiB, such as 64")
_IMAGE = Form(
    r"(?a)(docker://)?[A-Za-z0-9][\w.:/@-]{0,299}",
    "an image such as nvidia/cuda:12.8.1-devel-ubuntu24.04",
)
_PRICE = Form(r"\$?([0-9]{1,6}(\.[0-9]{1,6})?|\.[0-9]{1,6})", "US dollars an hour, such as 2.50")
_COST = Form(_PRICE.pattern, "US dollars, such as 20")
KEPT_NAME = Form(r"[!-~][ -~]{0,79}", "a name of up to 80 ASCII characters, such as main-cuda12")

COMMON_KEYS: dict[str, Key] = {
    **NEED_KEYS,
    "max-cost": Text("US dollars for one machine. Its life is shortened to fit.", "20", _COST),
    "max-hourly-price": Text("US dollars an hour. Dearer offers are passed over.", "2.50", _PRICE),
    "max-lifetime": Duration("From launch to power-off, even in the middle of a job.", "6h30m"),
    "aws-timebomb": Duration("Another name for max-lifetime.", "6h"),
    "boot-timeout": Duration("From launch to online; then the machine is replaced.", "10m"),
    "idle-timeout": Duration("How long the runner waits for a job.", "1h"),
    "pre-runner-script": Text("Bash to run before the runner starts.", "nvidia-smi -pm 1"),
    "runner-sudo": Switch("Gives the job sudo with no password, on a cloud machine."),
    "local-disk": Switch("Puts the job's folder and Docker's data on the machine's NVMe.", "auto"),
    "docker-pull": Texts("Container images to pull during the boot.", "ubuntu:24.04", _IMAGE),
    "gpu-report": Switch("Adds a report of what the GPU did to the job's summary.", "auto"),
    "keep-workspace": Text("For run: keeps the folder under this name.", "main", KEPT_NAME),
    "tags": Tags("Tags for the machine and its volumes."),
}


class Common(TypedDict):
    limits: Limits
    pre_runner_script: str
    runner_sudo: bool
    local_disk: bool | None
    docker_pull: tuple[str, ...]
    gpu_report: bool | None
    tags: tuple[tuple[str, str], ...]
    gpu: Gpu | None
    size: Size
    max_cost: float | None
    max_hourly_price: float | None


def read_common(fields: Fields, lifetime_s: int = Limits.lifetime_s) -> Common:
    return Common(
        limits=_limits(fields, Limits(lifetime_s=lifetime_s)),
        pre_runner_script=fields.verbatim("pre-runner-script"),
        runner_sudo=fields.flag("runner-sudo", False),
        local_disk=_choice_or_auto(fields, "local-disk"),
        docker_pull=_images(fields),
        gpu_report=_choice_or_auto(fields, "gpu-report"),
        tags=read_tags(fields, "tags"),
        gpu=read_gpu(fields),
        size=read_size(fields),
        max_cost=read_cost(fields),
        max_hourly_price=read_price(fields),
    )


def read_markets(fields: Fields, key: str, default: str) -> tuple[Market, ...]:
    value = fields.text(key) or default
    if value.lower() == "only":
        return (Market.SPOT,)
    spot_first = truth_of(value)
    if spot_first is None:
        raise fields.wrong(key, value, "true (spot, then on-demand), false or only")
    return (Market.SPOT, Market.ON_DEMAND) if spot_first else (Market.ON_DEMAND,)


def read_price(fields: Fields) -> float | None:
    text = fields.text("max-hourly-price", _PRICE)
    return None if text is None else float(text.lstrip("$"))


def read_cost(fields: Fields) -> float | None:
    text = fields.text("max-cost", _COST)
    if text is not None and not float(text.lstrip("$")):
        raise fields.wrong("max-cost", text, "more than 0, or leave it out for no limit")
    return None if text is None else float(text.lstrip("$"))


def _choice_or_auto(fields: Fields, key: str) -> bool | None:
    value = fields.text(key) or "auto"
    if value.lower() != "auto" and truth_of(value) is None:
        raise fields.wrong(key, value, "auto, true or false")
    return truth_of(value)


def _images(fields: Fields) -> tuple[str, ...]:
    # A workflow's "uses" key writes an image with this prefix.
    names = (name.removeprefix("docker://") for name in fields.texts("docker-pull", _IMAGE))
    return tuple(dict.fromkeys(names))


def _limits(fields: Fields, default: Limits) -> Limits:
    lifetimes = {fields.duration_s(key, 0) for key in LIFETIME_KEYS} - {0}
    if len(lifetimes) > 1:
        raise fields.error("aws-timebomb", "is another name for 'max-lifetime'", "Remove one")
    return Limits(
        lifetime_s=min(lifetimes, default=default.lifetime_s),
        is_lifetime_chosen=bool(lifetimes),
        boot_s=fields.duration_s("boot-timeout", default.boot_s),
        idle_s=fields.duration_s("idle-timeout", default.idle_s),
        bare_metal_boot_s=fields.duration_s("boot-timeout", default.bare_metal_boot_s),
    )


def read_tags(fields: Fields, key: str) -> tuple[tuple[str, str], ...]:
    tags: dict[str, str] = {}
    for name, value in _tag_pairs(fields, key):
        if not isinstance(name, str) or not trim(name) or isinstance(value, list | dict):
            raise fields.wrong(key, fields.values[key], "names and values that are text")
        if tags.setdefault(trim(name), value or "") != (value or ""):
            raise fields.error(key, f"has two values for {name!r}", "Remove one")
    return tuple(tags.items())


def _tag_pairs(fields: Fields, key: str) -> Iterator[tuple[Tree, Tree]]:
    tags = fields.tree(key)
    if isinstance(tags, dict) and set(map(canonical, tags)) != {"key", "value"}:
        yield from tags.items()
        return
    for item in as_list(tags):
        if not isinstance(item, dict):
            raise fields.wrong(key, tags, "a mapping such as {team: ml}, or Key and Value pairs")
        pair = {canonical(name): value for name, value in item.items()}
        yield pair.get("key"), pair.get("value")
