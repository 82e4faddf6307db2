"""The keys that say what a job needs of a machine: its GPUs, vCPUs and memory."""

import re
from dataclasses import replace

from provisioner.backends.key import Key, Number, Text, Texts
from provisioner.model.gpu import Gpu, Size
from provisioner.runtime.text.fields import Fields, Form, as_list, trim, truth_of
from provisioner.runtime.text.parse import is_collection
from provisioner.runtime.text.tree import Tree

# Either of these says that a GPU is wanted.
GPU_KEYS = ("gpu", "min-gpu-memory")

_GPU = Form(
    r"(?a)[A-Za-z][\w ./()-]{0,60}(: ?[1-9][0-9]?)?",
    "a model and perhaps a count, such as L4 or H100:2",
)
_GIGABYTES = Form(r"([1-9][0-9]{0,4})\s?(?:[gG][iI]?[bB]?)?", "a number of GB, such as 24")
_MOST_VCPUS = 4096

NEED_KEYS: dict[str, Key] = {
    "gpu": Texts("A GPU model and a count, or a list of those that will do.", "H100:2", _GPU),
    "min-gpu-memory": Text("GB for each GPU. Without gpu, any NVIDIA model.", "24", _GIGABYTES),
    "min-cpus": Number("The fewest vCPUs.", _MOST_VCPUS),
    "min-memory": Text("The least memory, in GB.", "64", _GIGABYTES),
}


def read_gpu(fields: Fields) -> Gpu | None:
    least_gb = _gigabytes(fields, "min-gpu-memory")
    choices = []
    for text in _models(fields):
        name, _, count = text.partition(":")
        gpu = Gpu.named(re.sub("(?i)^any$", "", name.strip()), int(count or 1))
        if not (gpu.words or least_gb):
            raise fields.wrong("gpu", name, f"{_GPU.described}, or add 'min-gpu-memory'")
        choices.append(replace(gpu, least_memory_gb=least_gb))
    if not choices:
        return Gpu((), least_memory_gb=least_gb) if least_gb else None
    first, *others = dict.fromkeys(choices)
    return replace(first, others=tuple(others))


def read_size(fields: Fields) -> Size:
    return Size(fields.number("min-cpus", 0, most=_MOST_VCPUS), _gigabytes(fields, "min-memory"))


def _models(fields: Fields) -> tuple[str, ...]:
    value = fields.values.get("gpu")
    if isinstance(value, str):
        text = trim(fields.verbatim("gpu"))
        # A matrix row may have its own key of this name, which says only yes or no.
        if truth_of(text) is not None or text.lower() in ("0", "none"):
            return ()
        value = fields.tree("gpu") if is_collection(text) else text
    return Fields(fields.where, {"gpu": list(map(_as_typed, as_list(value)))}).texts("gpu", _GPU)


def _as_typed(item: Tree) -> Tree:
    """In a list, YAML reads "H100: 2" as a mapping."""
    if isinstance(item, dict) and len(item) == 1:
        [(model, count)] = item.items()
        if isinstance(count, str):
            return f"{model}:{count}"
    return item


def _gigabytes(fields: Fields, key: str) -> int:
    given = re.fullmatch(_GIGABYTES.pattern, fields.text(key, _GIGABYTES) or "")
    return int(given[1]) if given else 0
