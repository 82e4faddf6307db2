"""What a job needs of a machine, and what a machine type has."""

import re
from dataclasses import dataclass, replace

# Vendors, product lines and editions, which providers and people add or leave out.
_NOISE = re.compile(
    r"\b(nvidia|amd|tesla|quadro|geforce|instinct|radeon\W+pro|radeon|server|mega"
    r"|blackwell|edition|generation|hbm[0-9]*e?|sxm[0-9]*|oam|vf)\b"
)
# People leave the spaces out of a name, as in rtxpro6000 or a10080gb. These parts stand alone.
_JOINED = re.compile(
    r"nvidia|tesla|quadro|geforce|instinct|radeon|blackwell|edition|generation|server|mega|rtx|pcie"
    r"|nvl|\bamd|sxm[2-6]?(?![0-9]gb)|(?<=rtx)pro|(?<=radeon)pro|\bpro(?=[0-9v])|(?<=[0-9])(ada|ti|super)"
    r"|((?<=[ahv]100)|(?<=[hb]200))[0-9]{2,3}gi?b"
)
_MEMORY = re.compile(r"\b([0-9]{1,4}) ?gi?b\b")
# These are Instinct, Radeon Pro and Radeon models, and ROCm's targets. V100 is NVIDIA's.
_AMDS = re.compile(r"mi[0-9]+[a-z]?|v[3-7][0-9]0|[wr][0-9]{4}|rx[0-9]*|gfx[0-9a-f]+")
# An 80 GB card reports from 79 to 81 GiB, and a 24 GB one as little as 22.
MEMORY_SHARE = 0.85
# A least size must also tell a 40 GB card from a 45 GB need, so it allows only what cards lose.
_LEAST_MEMORY_SHARE = 0.92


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

    @property
    def model_name(self) -> str:
        """Returns the model as users write it, whatever the provider calls it."""
        return Gpu.named(self.model).model

    @property
    def gpus_text(self) -> str:
        return f"{self.gpus} x {self.model_name}" if self.gpus else "none"

    @property
    def specification(self) -> str:
        each = f" of {self.gpu_memory_gb:.0f} GB" if self.gpus and self.gpu_memory_gb else ""
        gpus = f"{self.gpus_text}{each}" if self.gpus else "no GPU"
        return f"{gpus}, {self.vcpus} vCPUs, {self.memory_mib / 1024:g} GB"


@dataclass(frozen=True)
class Size:
    """A machine must have at least this much. Zero asks for nothing."""

    vcpus: int = 0
    memory_gb: int = 0

    def __bool__(self) -> bool:
        return bool(self.vcpus or self.memory_gb)

    def __str__(self) -> str:
        parts = [(self.vcpus, "vCPUs"), (self.memory_gb, "GB of memory")]
        return " and ".join(f"{number} {unit}" for number, unit in parts if number)

    def is_in(self, kind: MachineType) -> bool:
        has_memory = not kind.memory_mib or kind.memory_mib >= self.memory_gb * 1024
        return has_memory and (not kind.vcpus or kind.vcpus >= self.vcpus)


@dataclass(frozen=True)
class AnyGpu:
    """Nobody asked for a GPU, but the machine's own must work if it has their driver."""

    vendors: tuple[str, ...] = ("nvidia", "amd")
    # An installed driver may be for other cards. If so, it counts only once it has found one.
    driver_may_be_unused: bool = True


@dataclass(frozen=True)
class Gpu:
    # These are the words of the model, in lower case. With none, any of NVIDIA's will do.
    words: tuple[str, ...]
    count: int = 1
    memory_gb: int = 0  # This is set where the name gives it, as in A100-80GB.
    least_memory_gb: int = 0
    is_sxm: bool = False  # Such a card need not say so in its name, but the other kinds do.
    others: tuple["Gpu", ...] = ()  # These will do too, and are tried in order after this one.

    @classmethod
    def named(cls, name: str, count: int = 1) -> "Gpu":
        text = _JOINED.sub(r" \g<0> ", name.lower().replace("_", " "))
        memory = _MEMORY.search(text)
        words = re.findall("[a-z0-9]+", _NOISE.sub(" ", _MEMORY.sub(" ", text)))
        # The size in a Grace superchip's name is that of its processor's memory.
        memory_gb = int(memory[1]) if memory and "gh200" not in words else 0
        return cls(tuple(words), count, memory_gb, is_sxm="sxm" in text)

    @property
    def choices(self) -> tuple["Gpu", ...]:
        """Returns each acceptable GPU by itself."""
        return (replace(self, others=()), *self.others)

    @property
    def model(self) -> str:
        name = " ".join(self.words).upper()
        return f"{name} {self.memory_gb}GB".strip() if self.memory_gb else name

    @property
    def is_amds(self) -> bool:
        return any(_AMDS.fullmatch(word) for word in self.words)

    @property
    def vendors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys("amd" if each.is_amds else "nvidia" for each in self.choices))

    @property
    def least_gib(self) -> float:
        """Returns the least memory that a card may report, which is less than its label says."""
        return max(MEMORY_SHARE * self.memory_gb, _LEAST_MEMORY_SHARE * self.least_memory_gb)

    def __str__(self) -> str:
        least = f" of {self.least_memory_gb} GB or more" if self.least_memory_gb else ""
        own = f"{self.count} x {self.model or 'any NVIDIA GPU'}{least}"
        return " or ".join([own, *map(str, self.others)])

    def is_in(self, kind: MachineType) -> bool:
        """Returns whether the type has this model, however many of it."""
        enough = not kind.gpu_memory_gb or kind.gpu_memory_gb >= self.least_gib
        theirs = Gpu.named(kind.model)
        is_right = theirs.words == self.words if self.words else not theirs.is_amds
        return enough and kind.gpus > 0 and is_right

    def is_outsized_by(self, kind: MachineType) -> bool:
        """Returns whether the type has a larger version of the card than the name asks for."""
        return bool(self.memory_gb) and kind.gpu_memory_gb > 1.1 * self.memory_gb

    def choice_in(self, kind: MachineType) -> "Gpu | None":
        """Returns the first choice that the type has enough of."""
        return next((c for c in self.choices if c.is_in(kind) and kind.gpus >= c.count), None)
