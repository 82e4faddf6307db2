"""Keeps every released name working, although it was renamed or left its module."""

import importlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

# For each module under its current path, each old name and what it now is. A value is a name in
# the same module, or "module:name", or a function that works the value out.
NAMES: dict[str, dict[str, str | Callable[[], object]]] = {
    "backends": {"configured_region": "backends.ec2.api:region_of_profile"},
    "backends.ec2.backend": {"T": "backends.ec2.termination:T"},
    "inputs.account": {"Home": "model:Home"},
    "inputs.keys": {
        **{
            name: f"backends.ec2.declaration:{name}"
            for name in "DEVICE GROUP IMAGE PROFILE REGION RESERVATION SUBNET TYPE".split()  # noqa: SIM905
        },
        "SIZE": "backends.common_keys:SIZE",
        "EC2_KEYS": lambda: _kinds()["ec2"].keys,
        "GCE_KEYS": lambda: _kinds()["gce"].keys,
        "REMOTE_KEYS": lambda: _kinds()["slurm"].keys + _kinds()["host"].keys,
    },
    "model": {
        "Disk": "backends.ec2.declaration:Disk",
        "EC2": "backends.ec2.declaration:EC2",
        "Ec2Source": "backends.ec2.declaration:Ec2Source",
        "GCE": "backends.gce.declaration:GCE",
        "GceSource": "backends.gce.declaration:GceSource",
        "NO_PROJECT": "backends.gce.declaration:NO_PROJECT",
        "HOST": "backends.remote.declaration:HOST",
        "RemoteSource": "backends.remote.declaration:RemoteSource",
        "SLURM": "backends.remote.declaration:SLURM",
        "SlurmSource": "backends.remote.declaration:SlurmSource",
        "PLACE_KEYS": lambda: {name: kind.place_key for name, kind in _kinds().items()},
    },
}
# For each module and class, each old method or property and its current name.
MEMBERS: dict[str, dict[str, dict[str, str]]] = {}


def look_up(module: ModuleType, name: str) -> object:
    now = NAMES.get(_short_name(module), {}).get(name)
    if now is None:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    if not isinstance(now, str):
        return now()
    path, _, current = now.rpartition(":")
    return getattr(importlib.import_module(f"provisioner.{path}") if path else module, current)


def add_released_members(module: ModuleType) -> None:
    for class_name, members in MEMBERS.get(_short_name(module), {}).items():
        owner = getattr(module, class_name)
        for old, current in members.items():
            setattr(owner, old, vars(owner)[current])
    if _short_name(module) == "runtime.log":
        module.Log.rename = _rename_in_log


def _rename_in_log(self: Any, names: Mapping[str, str]) -> None:
    """This is the released Log.rename, which replaced quoted keys in all later text."""

    def redact(text: str) -> str:
        text = type(self).redact(self, text)
        for key, name in names.items():
            text = text.replace(f"'{key}'", f"'{name}'")
        return str(text)

    self.redact = redact


def _short_name(module: ModuleType) -> str:
    return module.__name__.removeprefix("provisioner.")


def _kinds() -> Any:
    return importlib.import_module("provisioner.backends").KINDS
