"""The keys that mean the same on every back end."""

import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TypedDict

from provisioner.backends.key import (
    SIZE,
    Duration,
    Gigabytes,
    ManyValues,
    Number,
    OneValue,
    Script,
    Switch,
    Tags,
    keys_in,
)
from provisioner.model import Limits
from provisioner.model.defaults import FOR_AN_ENTRY, Defaults
from provisioner.model.gpu import Gpu, Size
from provisioner.runtime.text.fields import NONE, TRUTH, Fields, Form, as_list, trim, truth_of
from provisioner.runtime.text.parse import is_collection
from provisioner.runtime.text.tree import Tree

_GPU = Form(
    r"(?a)[A-Za-z][\w ./()-]{0,60}(: ?[1-9][0-9]?)?",
    "a model and perhaps a count, such as L4 or H100:2",
)
_GIGABYTES = Form(SIZE.pattern, "a number of GB, such as 24")
_IMAGE = Form(
    r"(?a)(docker://)?[A-Za-z0-9][\w.:/@-]{0,299}",
    "an image such as nvidia/cuda:12.8.1-devel-ubuntu24.04",
)
_PRICE = Form(r"\$?([0-9]{1,6}(\.[0-9]{1,6})?|\.[0-9]{1,6})", "US dollars an hour, such as 2.50")
_COST = Form(_PRICE.pattern, "US dollars, such as 20")
_KEPT_NAME = Form(r"[!-~][ -~]{0,79}", "a name of up to 80 ASCII characters, such as main-cuda12")
_CACHED = Form(
    r"(?a)(~|\$HOME|\$\{HOME\})?/[\w ./@+-]{0,200}|"
    + "|".join(f"{word}|{word.title()}|{word.upper()}" for word in TRUTH),
    "true, or folders that begin with ~/ or /, such as ~/.cache/pip",
)
_MOST_CACHED_FOLDERS = 10
_OR_AUTO = ("auto", "auto, true or false")


class _Gpus(ManyValues):
    def read(self, fields: Fields) -> Gpu | None:
        """Returns the GPU that this key and 'min-gpu-memory' ask for together."""
        least_gb = MIN_GPU_MEMORY.read(fields) or 0
        choices = []
        for text in self._models(fields):
            name, _, count = text.partition(":")
            gpu = Gpu.named(re.sub("(?i)^any$", "", name.strip()), int(count or 1))
            if not (gpu.words or least_gb):
                raise fields.wrong(self.name, name, f"{_GPU.described}, or add 'min-gpu-memory'")
            choices.append(replace(gpu, least_memory_gb=least_gb))
        if not choices:
            return Gpu((), least_memory_gb=least_gb) if least_gb else None
        first, *others = dict.fromkeys(choices)
        return replace(first, others=tuple(others))

    def _models(self, fields: Fields) -> tuple[str, ...]:
        value = fields.values.get(self.name)
        if isinstance(value, str):
            text = trim(fields.verbatim(self.name))
            # A matrix row may have its own key of this name, which says only yes or no.
            if truth_of(text) is not None or text.lower() in ("0", "none"):
                return ()
            value = fields.tree(self.name) if is_collection(text) else text
        typed = Fields(fields.where, {self.name: list(map(_as_typed, as_list(value)))})
        return typed.texts(self.name, self.form)


def _as_typed(item: Tree) -> Tree:
    """In a list, YAML reads "H100: 2" as a mapping."""
    if isinstance(item, dict) and len(item) == 1:
        [(model, count)] = item.items()
        if isinstance(count, str):
            return f"{model}:{count}"
    return item


class _Price(OneValue):
    def read(self, fields: Fields) -> float | None:
        given = self.parts(fields)
        return float(given[1]) if given else None


class _Cost(_Price):
    def read(self, fields: Fields) -> float | None:
        if (usd := super().read(fields)) == 0:
            raise fields.wrong(
                self.name, fields.text(self.name), "more than 0, or leave it out for no limit"
            )
        return usd


class _Images(ManyValues):
    def read(self, fields: Fields) -> tuple[str, ...]:
        # A workflow's "uses" key writes an image with this prefix.
        names = (name.removeprefix("docker://") for name in fields.texts(self.name, self.form))
        return tuple(dict.fromkeys(names))


class _KeptName(OneValue):
    def read(self, fields: Fields) -> str:
        name = fields.text(self.name, self.form) or "false"
        # A person may take the key for a switch.
        if (is_on := truth_of(name)) is not None:
            return "default" if is_on else ""
        return name


class _Hold(Duration):
    def read(self, fields: Fields) -> int | None:
        """People take the key for a switch, and read a bare number as minutes."""
        text = (fields.text(self.name) or "").lower()
        if text == NONE or truth_of(text) is False:
            return 0
        if text.isdecimal() and 0 < int(text[:9]) < 60:
            raise fields.wrong(self.name, text, f"a unit, such as {text}m")
        return super().read(fields)


class _CachedFolders(ManyValues):
    def read(self, fields: Fields) -> tuple[str, ...]:
        paths = []
        for text in fields.texts(self.name, self.form):
            if (is_on := truth_of(text)) is None:
                paths.append(self._tidy(fields, text))
            elif is_on:
                paths.append("~/.cache")
        # A folder that is inside another is saved with it.
        outer = [p for p in dict.fromkeys(paths) if not any(p.startswith(f"{o}/") for o in paths)]
        if len(outer) > _MOST_CACHED_FOLDERS:
            problem = f"names {len(outer)} folders, and the limit is {_MOST_CACHED_FOLDERS}"
            raise fields.error(self.name, problem, "Name a folder that holds several of them")
        return tuple(outer)

    def _tidy(self, fields: Fields, text: str) -> str:
        path = PurePosixPath(re.sub(r"^\$\{?HOME\}?", "~", re.sub("/+", "/", text)))
        if len(path.parts) == 1 or ".." in path.parts:
            wanted = "a folder that holds only caches, with no '..' in its path, such as ~/.cache"
            raise fields.wrong(self.name, text, wanted)
        return str(path)


GPU = _Gpus("gpu", "A GPU model and a count, or a list of those that will do.", "H100:2", _GPU)
MIN_GPU_MEMORY = Gigabytes(
    "min-gpu-memory", "GB for each GPU. Without gpu, any NVIDIA model.", "24", _GIGABYTES
)
MIN_CPUS = Number("min-cpus", "The fewest vCPUs.", 4096)
MIN_MEMORY = Gigabytes("min-memory", "The least memory, in GB.", "64", _GIGABYTES)
MAX_COST = _Cost(
    "max-cost",
    "US dollars for one machine. Its life is shortened to fit.",
    "20",
    _COST,
    never_empty=True,
    decides=("cost",),
)
MAX_HOURLY_PRICE = _Price(
    "max-hourly-price",
    "US dollars an hour. Dearer offers are passed over.",
    "2.50",
    _PRICE,
    never_empty=True,
    decides=("price",),
)
MAX_LIFETIME = Duration(
    "max-lifetime",
    "From launch to power-off, even in the middle of a job.",
    "6h30m",
    never_empty=True,
    decides=("lifetime",),
)
TIMEBOMB = Duration(
    "aws-timebomb", "Another name for max-lifetime.", "6h", never_empty=True, decides=("lifetime",)
)
BOOT_TIMEOUT = Duration(
    "boot-timeout", "From launch to online; then the machine is replaced.", "10m"
)
IDLE_TIMEOUT = Duration(
    "idle-timeout", "How long the runner waits for a job.", "1h", decides=("idle time",)
)
PRE_RUNNER_SCRIPT = Script(
    "pre-runner-script", "Bash to run before the runner starts.", "nvidia-smi -pm 1"
)
RUNNER_SUDO = Switch("runner-sudo", "Gives the job sudo with no password, on a cloud machine.")
LOCAL_DISK = Switch(
    "local-disk", "Puts the job's folders and Docker's data on the machine's NVMe.", *_OR_AUTO
)
DOCKER_PULL = _Images(
    "docker-pull", "Container images to pull during the boot.", "ubuntu:24.04", _IMAGE
)
GPU_REPORT = Switch(
    "gpu-report", "Adds a report of what the GPU did to the job's summary.", *_OR_AUTO
)
KEEP_WORKSPACE = _KeptName(
    "keep-workspace", "For run: keeps the folder under this name.", "main", _KEPT_NAME
)
SHARE = Switch("share", "true lets jobs share a machine, side by side and one after another.")
KEEP_WARM = Duration("keep-warm", "How long a shared machine waits for its next job.", "1m")
HOLD_ON_FAILURE = _Hold(
    "hold-on-failure", "How long a machine is kept for a shell after its job fails.", "30m", 0
)
CACHE = _CachedFolders(
    "cache",
    "Folders to keep from one machine to the next. true means ~/.cache.",
    "~/.cache",
    _CACHED,
)
TAGS = Tags("tags", "Tags for the machine and its volumes.")

COMMON_KEYS = keys_in(globals())
NEED_KEYS = (GPU.name, MIN_GPU_MEMORY.name, MIN_CPUS.name, MIN_MEMORY.name)
# Either of these says that a GPU is wanted.
GPU_KEYS = (GPU.name, MIN_GPU_MEMORY.name)
LIFETIME_KEYS = (MAX_LIFETIME.name, TIMEBOMB.name)


class Common(TypedDict):
    limits: Limits
    pre_runner_script: str
    runner_sudo: bool
    local_disk: bool | None
    docker_pull: tuple[str, ...]
    gpu_report: bool | None
    is_shared: bool
    cache: tuple[str, ...]
    tags: tuple[tuple[str, str], ...]
    gpu: Gpu | None
    size: Size
    max_cost: float | None
    max_hourly_price: float | None


def read_common(fields: Fields, defaults: Defaults = FOR_AN_ENTRY) -> Common:
    return Common(
        limits=read_limits(fields, defaults),
        pre_runner_script=PRE_RUNNER_SCRIPT.read(fields),
        runner_sudo=bool(RUNNER_SUDO.read(fields)),
        local_disk=LOCAL_DISK.read(fields),
        docker_pull=DOCKER_PULL.read(fields),
        gpu_report=GPU_REPORT.read(fields),
        is_shared=bool(SHARE.read(fields)),
        cache=CACHE.read(fields),
        tags=TAGS.read(fields),
        gpu=GPU.read(fields),
        size=Size(MIN_CPUS.read(fields) or 0, MIN_MEMORY.read(fields) or 0),
        max_cost=MAX_COST.read(fields),
        max_hourly_price=MAX_HOURLY_PRICE.read(fields),
    )


def read_limits(fields: Fields, defaults: Defaults) -> Limits:
    lifetimes = set(filter(None, (MAX_LIFETIME.read(fields), TIMEBOMB.read(fields))))
    if len(lifetimes) > 1:
        raise fields.error(
            TIMEBOMB.name, f"is another name for '{MAX_LIFETIME.name}'", "Remove one"
        )
    boot_s = BOOT_TIMEOUT.read(fields)
    usual_s = defaults.shared_lifetime_s if SHARE.read(fields) else defaults.lifetime_s
    return Limits(
        lifetime_s=min(lifetimes, default=usual_s),
        is_lifetime_chosen=bool(lifetimes),
        boot_s=boot_s or defaults.boot_s,
        idle_s=IDLE_TIMEOUT.read(fields) or defaults.idle_s,
        bare_metal_boot_s=boot_s or defaults.bare_metal_boot_s,
        keep_warm_s=KEEP_WARM.read(fields) or defaults.keep_warm_s,
        hold_s=HOLD_ON_FAILURE.read(fields) or 0,
    )
