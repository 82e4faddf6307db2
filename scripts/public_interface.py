"""Describes what users may depend on: modules, names, signatures, commands, inputs and keys.

tests/data/released-interface.json is this script's output for the last release, and a test holds
that everything in it still works. After a release, record what it added:

    python scripts/public_interface.py > tests/data/released-interface.json

The record only grows, since the script starts from the file that is already there.
"""

import ast
import enum
import importlib
import inspect
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
RECORD = "tests/data/released-interface.json"


def parameters_of(function: Any) -> list[str] | None:
    """Spells each parameter as in a signature, with "=" if it is optional and "*" between."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    spelled: list[str] = []
    for parameter in signature.parameters.values():
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "")
        if parameter.kind is parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in spelled):
            spelled.append("*")
        is_optional = parameter.default is not parameter.empty
        spelled.append(stars + parameter.name + ("=" if is_optional else ""))
    return spelled


def _defined_in(path: Path) -> Iterator[str]:
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = (part for target in targets for part in ast.walk(target))
            yield from (name.id for name in names if isinstance(name, ast.Name))
        elif isinstance(node, ast.ImportFrom):  # "import X as X" exports X on purpose.
            yield from (alias.name for alias in node.names if alias.asname == alias.name)


def _describe_module(name: str, path: Path) -> dict[str, list[str] | None]:
    module = importlib.import_module(name)
    described: dict[str, list[str] | None] = {}
    for own in [*_defined_in(path), *getattr(module, "__all__", ())]:
        if own.startswith("_") and own != "__version__":
            continue
        value = getattr(module, own)
        if not inspect.isclass(value):
            described[own] = parameters_of(value) if inspect.isfunction(value) else None
            continue
        # An enum's signature is Python's own, and differs between its versions.
        described[own] = None if issubclass(value, enum.Enum) else parameters_of(value)
        ours = [base for base in value.__mro__ if base.__module__.startswith("provisioner")]
        for member in {member for base in ours for member in vars(base) if member[0] != "_"}:
            found = getattr(value, member)
            is_method = inspect.isfunction(found) or inspect.ismethod(found)
            described[f"{own}.{member}"] = parameters_of(found) if is_method else None
    return described


def describe_names() -> dict[str, list[str]]:
    """Returns the names that people type: commands, flags, inputs, outputs and keys."""
    commands = importlib.import_module("provisioner.app.cli").main.commands
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    flags = [
        f"{name} {flag}"
        for name, command in commands.items()
        for parameter in command.params
        for flag in parameter.opts
    ]
    return {
        "commands": sorted([*commands, *flags]),
        "inputs": sorted(action["inputs"]),
        "outputs": sorted(action["outputs"]),
        "keys": sorted(importlib.import_module("provisioner.inputs.keys").ALL_KEYS),
    }


def main() -> None:
    # The shell has emptied the file by now, so the earlier record is read from git.
    shown = subprocess.run(["git", "show", f"HEAD:{RECORD}"], capture_output=True, check=False)
    modules = json.loads(shown.stdout or "{}").get("modules", {})
    for path in sorted((ROOT / "provisioner").rglob("*.py")):
        parts = path.relative_to(ROOT).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        if not parts[1].startswith("_") or parts[1].startswith("__"):
            modules[name] = modules.get(name, {}) | _describe_module(name, path)
    lines = (f"{json.dumps(n)}: {json.dumps(m, sort_keys=True)}" for n, m in modules.items())
    body = ",\n".join(lines)
    print(f'{{"names": {json.dumps(describe_names())},\n"modules": {{\n{body}\n}}}}')


if __name__ == "__main__":
    main()
