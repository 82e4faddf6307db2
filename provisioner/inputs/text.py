"""JSON or YAML text as a tree whose leaves are all text, so that a label such as 007 survives."""

import codecs
import json
from typing import TypeAlias

import yaml

from provisioner.errors import InputError
from provisioner.inputs.tidy import TooDeep, tidy

Tree: TypeAlias = "str | list[Tree] | dict[str, Tree] | None"

MAX_BYTES = 100_000
MAX_DEPTH = 20
_TAB_WIDTHS = (2, 4, 8)


class Bare(str):
    """Text that had no quotes, so that its author may have meant a number or a truth value."""


class _Unreadable(Exception):
    pass


def decode(name: str, data: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell writes."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def read_tree(name: str, text: str) -> Tree:
    try:
        if len(text.encode(errors="replace")) > MAX_BYTES:
            raise _Unreadable(f"it is over {MAX_BYTES // 1000} KB. Shorten it")
        tree = _read(text.lstrip("\ufeff"))
        # toJSON() of what was JSON already.
        return _read(tree) if isinstance(tree, str) and is_collection(tree) else tree
    except (RecursionError, TooDeep):
        raise InputError(f"{name} cannot be read: {_too_deep()}.") from None
    except _Unreadable as error:
        raise InputError(f"{name} cannot be read: {error}.") from None


def is_collection(text: str) -> bool:
    text = text.strip()
    return text[:1] + text[-1:] in ("[]", "{}")


def _read(text: str) -> Tree:
    try:
        data = json.loads(
            text, parse_int=Bare, parse_float=Bare, parse_constant=str, object_pairs_hook=_mapping
        )
    except ValueError:
        pass
    else:
        return _from_json(data, 0)
    trees: list[Tree] = []
    errors: list[_Unreadable] = []
    widths = _TAB_WIDTHS if "\t" in text else _TAB_WIDTHS[:1]
    for tidied in dict.fromkeys(tidy(text, tab_width=n, deepest=MAX_DEPTH + 1) for n in widths):
        try:
            trees.append(_read_yaml(tidied))
        except _Unreadable as error:
            errors.append(error)
    if not trees:
        raise errors[0]
    if any(tree != trees[0] for tree in trees):
        raise _Unreadable("its meaning depends on how wide a tab is. Indent it with spaces")
    return trees[0]


def _read_yaml(text: str) -> Tree:
    try:
        # Composing builds no objects and expands no alias.
        node = yaml.compose(text, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "a character that is not allowed"
        raise _Unreadable(
            f"it is neither JSON nor YAML ({problem}{where}). Check its quotes, commas and brackets"
        ) from None
    return None if node is None else _YamlWalk().tree(node, 0)


def _too_deep() -> _Unreadable:
    return _Unreadable(f"it is nested more than {MAX_DEPTH} deep. Flatten it")


def _mapping(pairs: list[tuple[str, Tree]]) -> dict[str, Tree]:
    mapping: dict[str, Tree] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise _Unreadable(f"the key {key!r} has two values in one place. Remove one")
    return mapping


def _from_json(data: object, depth: int) -> Tree:
    if depth > MAX_DEPTH:
        raise _too_deep()
    if isinstance(data, dict):
        return {key: _from_json(value, depth + 1) for key, value in data.items()}
    if isinstance(data, list):
        return [_from_json(item, depth + 1) for item in data]
    if isinstance(data, bool):
        return Bare(str(data).lower())
    return data if isinstance(data, str) else None


class _YamlWalk:
    def __init__(self) -> None:
        self._room = 2 * MAX_BYTES

    def tree(self, node: yaml.Node, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise _too_deep()
        self._room -= 1 + len(node.value)
        if self._room < 0:
            raise _Unreadable("it is too large once its aliases are expanded. Use fewer aliases")
        if isinstance(node, yaml.SequenceNode):
            return [self.tree(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if node.tag.endswith(":null"):
            return None
        return str(node.value) if node.tag.endswith(":str") else Bare(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Tree]:
        merged: dict[str, Tree] = {}
        own: list[tuple[str, Tree]] = []
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Unreadable(
                    f"line {key.start_mark.line + 1} has a key that is not text. "
                    "Check for doubled braces or a missing quote"
                )
            value = self.tree(item, depth + 1)
            if not key.tag.endswith(":merge"):
                own.append((key.value, value))
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise _Unreadable("'<<' must refer to a mapping. Correct the alias")
                merged = part | merged
        return merged | _mapping(own)
