"""What an instance type's name tells, without a call."""

import re

_SMALL_SIZES = {"nano": 1, "micro": 1, "small": 1, "medium": 1, "large": 2, "xlarge": 4}
_OWN_QUOTA = ("dl", "hpc", "inf", "mac", "trn", "f", "p", "u", "x")
# The default image has NVIDIA's open driver, which needs a whole GPU of Turing's age or newer.
_NOT_DRIVEN_BY_DEFAULT = ("g2", "g3", "g3s", "g4ad", "g6f", "gr6f", "p2", "p3", "p3dn")


def architecture(machine_type: str) -> str:
    """Returns x64 or arm64. A g after the generation marks Graviton, as in g5g and c7gn."""
    return "arm64" if re.match(r"a1\.|[a-z]+[0-9]+g|p6e-gb", machine_type) else "x64"


def gpu_vendor(machine_type: str) -> str | None:
    if machine_type.startswith("g4ad."):
        return "amd"
    return "nvidia" if re.match(r"(gr?|p)[0-9]", machine_type) else None


def default_lacks_driver(machine_type: str) -> bool:
    return machine_type.partition(".")[0] in _NOT_DRIVEN_BY_DEFAULT


def size(machine_type: str) -> int | None:
    """Estimates the vCPUs well enough to order sizes, or returns None if the name does not say."""
    name = machine_type.partition(".")[2]
    if match := re.fullmatch(r"(?:metal-)?([0-9]+)xl(?:arge)?", name):
        return 4 * int(match[1])
    return _SMALL_SIZES.get(name)


def quota_group(machine_type: str) -> str:
    if machine_type.startswith(("g", "vt")):
        return "G and VT"
    own = next((prefix for prefix in _OWN_QUOTA if machine_type.startswith(prefix)), None)
    return own.upper() if own else "Standard"
