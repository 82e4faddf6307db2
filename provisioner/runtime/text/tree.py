"""Input as a tree whose leaves are all text, and the limits on one."""

from typing import TypeAlias

from provisioner.errors import ProvisionerError

Tree: TypeAlias = "str | list[Tree] | dict[str, Tree] | None"

MAX_BYTES = 100_000
MAX_DEPTH = 20


class UnquotedText(str):
    """This text had no quotes, so its author may have meant a number or a truth value."""


class Unreadable(ProvisionerError):
    """The text is no tree. The cause completes the sentence "The input cannot be read: "."""


def too_deep() -> Unreadable:
    return Unreadable(f"it is nested more than {MAX_DEPTH} deep.", "Flatten it")


def mapping_of(pairs: list[tuple[str, Tree]]) -> dict[str, Tree]:
    mapping: dict[str, Tree] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise Unreadable(f"the key {key!r} has two values in one place.", "Remove one")
    return mapping
