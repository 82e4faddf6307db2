"""A GPU asked for by name, and the machine types that have it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from provisioner.errors import InputError, NoOffers

# Vendors, product lines and editions, which providers and people add or leave out.
_NOISE = re.compile(r"\b(nvidia|amd|tesla|instinct|radeon\W+pro|radeon|server|mega)\b")
_MEMORY = re.compile(r"\b([0-9]{1,4}) ?gi?b\b")
# These are Instinct, Radeon Pro and Radeon models, and ROCm's targets. V100 is NVIDIA's.
_AMDS = re.compile(r"mi[0-9]+[a-z]?|v[3-7][0-9]0|[wr][0-9]{4}|rx[0-9]*|gfx[0-9a-f]+")
# An 80 GB card reports from 79 to 81 GiB, and a 24 GB one as little as 22.
MEMORY_SHARE = 0.85


@dataclass(frozen=True, kw_only=True)
class MachineType:
    """This is a machine type as its provider describes it."""

    name: str
    vcpus: int
    memory_mib: int = 0
    model: str = ""
    gpus: int = 0  # This counts whole GPUs, so it is 0 for a fraction of one.
    gpu_memory_gb: float = 0  # This is 0 if it is not known.

    def __str__(self) -> str:
        held = f"{self.gpus} x {self.model}" if self.gpus else f"a fraction of one {self.model}"
        return f"{self.name} has {held if self.model else 'no GPU'}"


@dataclass(frozen=True)
class Gpu:
    words: tuple[str, ...]  # These are the words of the model, in lower case.
    count: int = 1
    memory_gb: int = 0  # This is set where the name gives it, as in A100-80GB.

    @classmethod
    def named(cls, name: str, count: int = 1) -> "Gpu":
        text = name.lower().replace("_", " ")
        memory = _MEMORY.search(text)
        words = re.findall("[a-z0-9]+", _NOISE.sub(" ", _MEMORY.sub(" ", text)))
        return cls(tuple(words), count, int(memory[1]) if memory else 0)

    @property
    def model(self) -> str:
        name = " ".join(self.words).upper()
        return f"{name} {self.memory_gb}GB".strip() if self.memory_gb else name

    @property
    def is_amds(self) -> bool:
        return any(_AMDS.fullmatch(word) for word in self.words)

    def __str__(self) -> str:
        return f"{self.count} x {self.model}"

    def is_in(self, kind: MachineType) -> bool:
        enough = not kind.gpu_memory_gb or kind.gpu_memory_gb >= MEMORY_SHARE * self.memory_gb
        return enough and kind.gpus > 0 and Gpu.named(kind.model).words == self.words


def smallest_fitting(
    gpu: Gpu, kinds: Sequence[MachineType], where: str, warn: Callable[[str], None]
) -> list[MachineType]:
    """Returns the types with the fewest GPUs that are enough, since every GPU is paid for."""
    right = [kind for kind in kinds if gpu.is_in(kind)]
    if not right:
        models = ", ".join(sorted({Gpu.named(kind.model).model for kind in kinds if kind.gpus}))
        raise NoOffers(
            f"{where} has no machine type with the GPU {gpu.model}.",
            f"Give 'gpu' a model that it has: {models}." if models else "Choose another region.",
        )
    fewest = min((kind.gpus for kind in right if kind.gpus >= gpu.count), default=None)
    if fewest is None:
        most = max(kind.gpus for kind in right)
        raise NoOffers(
            f"{where} has no machine type with {gpu}.", f"Give 'gpu' a count of at most {most}."
        )
    chosen = sorted(
        (kind for kind in right if kind.gpus == fewest),
        key=lambda kind: (kind.vcpus, kind.memory_mib, kind.name),
    )
    if fewest > gpu.count:
        warn(
            f"'gpu' asks for {gpu}, but the smallest machine in {where} that has them, "
            f"{chosen[0].name}, has {fewest}, and all are paid for."
        )
    return chosen


def check_fit(gpu: Gpu, kinds: Iterable[MachineType], key: str) -> None:
    """Raises InputError if a type that the user named under the key cannot supply the GPU."""
    if misfits := [str(kind) for kind in kinds if not gpu.is_in(kind) or kind.gpus < gpu.count]:
        raise InputError(
            f"'gpu' asks for {gpu}, but {', and '.join(misfits)}.",
            f"Correct '{key}', or leave it out to have the types chosen.",
        )
