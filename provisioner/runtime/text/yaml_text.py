"""Parses text that is not strict JSON into a tree."""

import yaml

from provisioner.runtime.text.tidy import tidy
from provisioner.runtime.text.tree import (
    MAX_BYTES,
    MAX_DEPTH,
    Tree,
    UnquotedText,
    Unreadable,
    mapping_of,
    too_deep,
)

_TAB_WIDTHS = (2, 4, 8)


def read_yaml(text: str) -> Tree:
    trees: list[Tree] = []
    errors: list[Unreadable] = []
    widths = _TAB_WIDTHS if "\t" in text else _TAB_WIDTHS[:1]
    for tidied in dict.fromkeys(tidy(text, tab_width=n) for n in widths):
        try:
            trees.append(_compose(tidied))
        except Unreadable as error:
            errors.append(error)
    if not trees:
        raise errors[0]
    if any(tree != trees[0] for tree in trees):
        raise Unreadable("its meaning depends on how wide a tab is.", "Indent it with spaces")
    return trees[0]


def _compose(text: str) -> Tree:
    try:
        # Composing builds no objects and expands no alias.
        node = yaml.compose(text, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "a character that is not allowed"
        raise Unreadable(
            f"it is neither JSON nor YAML ({problem}{where}).",
            "Check its quotes, commas and brackets",
        ) from None
    return None if node is None else _YamlWalk().tree(node, 0)


class _YamlWalk:
    def __init__(self) -> None:
        self._room = 2 * MAX_BYTES

    def tree(self, node: yaml.Node, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise too_deep()
        self._room -= 1 + len(node.value)
        if self._room < 0:
            raise Unreadable("it is too large once its aliases are expanded.", "Use fewer aliases")
        if isinstance(node, yaml.SequenceNode):
            return [self.tree(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if node.tag.endswith(":null"):
            return None
        return str(node.value) if node.tag.endswith(":str") else UnquotedText(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Tree]:
        merged: dict[str, Tree] = {}
        own: list[tuple[str, Tree]] = []
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise Unreadable(
                    f"line {key.start_mark.line + 1} has a key that is not text.",
                    "Check for doubled braces or a missing quote",
                )
            value = self.tree(item, depth + 1)
            if not key.tag.endswith(":merge"):
                own.append((key.value, value))
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise Unreadable("'<<' must refer to a mapping.", "Correct the alias")
                merged = part | merged
        return merged | mapping_of(own)
