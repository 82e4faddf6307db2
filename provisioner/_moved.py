"""Keeps every released import path working, although the code behind it has moved.

An old path gives the very module object that the new one does, so classes are the same classes and
a patch applies under both names. Names that changed inside a module are in _renamed.py.
"""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from provisioner import _renamed

_ROOT = "provisioner"
# A row moves a module, or a package with all that is in it. Where both a package and a module in
# it have moved, the module's row gives its old name inside the new package.
MOVED = {
    "actions": "app.action",
    "backend": "backends.interface",
    "backends.remote.material": "backends.remote.ssh_config",
    "cli": "app.cli",
    "clock": "runtime.clock",
    "consoles": "lifecycle.fleet.consoles",
    "context": "lifecycle.context",
    "costs": "lifecycle.fleet.costs",
    "demo": "app.demo",
    "doctor": "lifecycle.doctor",
    "ending": "lifecycle.fleet.termination",
    "evidence": "app.evidence",
    "gpu": "model.gpu",
    "inputs.common_keys": "backends.common_keys",
    "inputs.ec2_keys": "backends.ec2.declaration",
    "inputs.fields": "runtime.text.fields",
    "inputs.gce_keys": "backends.gce.declaration",
    "inputs.remote_keys": "backends.remote.declaration",
    "inputs.text": "runtime.text.parse",
    "inputs.tidy": "runtime.text.tidy",
    "inputs.tree": "runtime.text.tree",
    "inputs.yaml_text": "runtime.text.yaml_text",
    "interrupt": "runtime.signals",
    "journal": "lifecycle.journal",
    "launch": "lifecycle.start",
    "lease": "model.lease",
    "lifecycle.reap.reap": "lifecycle.reap.reaper",
    "lifecycle.run.run": "lifecycle.run.command",
    "lifecycle.run.stream": "lifecycle.run.remote_log",
    "lifecycle.start.allocate": "lifecycle.start.remote_launch",
    "lifecycle.start.failure": "lifecycle.start.messages",
    "lifecycle.start.settle": "lifecycle.start.cloud_launch",
    "lifecycle.start.start": "lifecycle.start.rounds",
    "lifecycle.stop.outcome": "lifecycle.stop.report",
    "lifecycle.stop.sparing": "lifecycle.fleet.sparing",
    "lifecycle.stop.stop": "lifecycle.stop.teardown",
    "log": "runtime.log",
    "modes": "app.prepare",
    "reaper": "lifecycle.reap",
    "redaction": "runtime.redaction",
    "registrations": "lifecycle.fleet.registrations",
    "remedy": "lifecycle.fleet.leftovers",
    "remote_model": "model.remote",
    "report": "app.report",
    "results": "lifecycle.fleet.results",
    "retry": "runtime.retry",
    "running": "lifecycle.run",
    "selection": "model.selection",
    "settings": "model.settings",
    "survey": "lifecycle.fleet.search",
    "tables": "runtime.tables",
    "teardown": "lifecycle.stop",
    "threads": "runtime.threads",
}
# Each of these packages has a function of the same name as a module that used to be in it.
_HIDDEN_BY_A_FUNCTION = ("launch.start", "teardown.stop", "reaper.reap", "running.run")


def current_path(path: str) -> str:
    parts: list[str] = []
    for part in path.split(".")[1:]:
        so_far = ".".join([*parts, part])
        parts = MOVED.get(so_far, so_far).split(".")
    return ".".join([_ROOT, *parts])


def released_attribute(module: ModuleType, name: str) -> object:
    """Looks up a name that the module had in a release, and that is now elsewhere."""
    path = f"{module.__name__}.{name}"
    if (current := current_path(path)) != path:
        return importlib.import_module(current)
    return _renamed.look_up(module, name)


class _AliasLoader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Python returns whatever is in sys.modules once this has run.
        old_path = module.__name__
        sys.modules[old_path] = importlib.import_module(current_path(old_path))
        # Python would replace the function with the module on importing it, unless it is loaded.
        for hidden in (f"{_ROOT}.{name}" for name in _HIDDEN_BY_A_FUNCTION):
            if hidden.rpartition(".")[0] == old_path:
                sys.modules[hidden] = importlib.import_module(current_path(hidden))


class Finder:
    """This sends an old path to its new module, and gives a new module its old names."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(f"{_ROOT}."):
            return None
        current = current_path(name)
        if current != name:
            exists = importlib.util.find_spec(current) is not None
            return ModuleSpec(name, _AliasLoader()) if exists else None  # type: ignore[arg-type]
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.loader:
            _add_released_names_after_loading(spec.loader)
        return spec


def _add_released_names_after_loading(loader: Any) -> None:
    load = loader.exec_module

    def load_and_add(module: ModuleType) -> None:
        load(module)
        vars(module)["__getattr__"] = lambda name: released_attribute(module, name)
        _renamed.add_released_members(module)

    loader.exec_module = load_and_add
