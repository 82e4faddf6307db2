"""Reads named values by type. Every error names the place, the key, the value and the form."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from provisioner.errors import InputError
from provisioner.front_end import FrontEnd
from provisioner.runtime.text.parse import is_collection, read_tree
from provisioner.runtime.text.tree import MAX_BYTES, Tree

Warn = Callable[[str], None]

# Fields that are said to be here come from a command line, so their errors name flags.
COMMAND_LINE = "Command line"
# In an entry, this value clears a key on purpose.
NONE = "none"

_UNITS_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_UNIT = "days?|hours?|hrs?|minutes?|mins?|seconds?|secs?|[dhms]"
DURATION_PART = re.compile(rf"([0-9]{{1,9}}(?:\.[0-9]+)?) ?({_UNIT}) ?")
_LONGEST_DURATION_S = 365 * 86400
# YAML 1.1 made all of these truth values, so people type them all.
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PADDING = re.compile(r"\A[\s\ufeff\u200b]+|(?<![\s\ufeff\u200b])[\s\ufeff\u200b]+\Z")


@dataclass(frozen=True)
class Form:
    pattern: str
    described: str


def canonical(key: str) -> str:
    return trim(key).lower().replace("_", "-")


def truth_of(text: str) -> bool | None:
    """Returns the truth value, or None for text that is not one."""
    return TRUTH.get(text.lower())


def trim(text: str) -> str:
    return _PADDING.sub("", text)


def as_list(tree: Tree) -> list[Tree]:
    return [] if tree is None else tree if isinstance(tree, list) else [tree]


def quote_value(value: Tree) -> str:
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."


class Fields:
    """These are named values.

    Keys match in any letter case and with _ for -, and empty means unset.
    """

    def __init__(self, where: str, values: Mapping[str, Tree]) -> None:
        self.where = where
        self.values: dict[str, Tree] = {}
        self.empty: set[str] = set()
        self.none: set[str] = set()
        for written, value in values.items():
            key = canonical(written)
            if not (trim(value) if isinstance(value, str) else value):
                self.empty.add(key)
            elif self.values.setdefault(key, value) != value:
                raise self.error(key, "is given twice, with different values", "Remove one")

    def __contains__(self, key: str) -> bool:
        return key in self.values

    @property
    def front_end(self) -> FrontEnd:
        return FrontEnd.COMMAND if self.where == COMMAND_LINE else FrontEnd.ACTION

    def subject(self, key: str) -> str:
        """Returns the words with which a sentence about this key begins."""
        name = self.front_end.name_of(key)
        return self.front_end.choose(action=f"{self.where} {name}", command=name)

    def without(self, *keys: str) -> "Fields":
        return Fields(self.where, {k: value for k, value in self.values.items() if k not in keys})

    def clearing_none(self, *, but_for: str = "") -> "Fields":
        """Returns these fields without the keys whose value is none, and notes which those were."""
        none = {
            key
            for key, value in self.values.items()
            if isinstance(value, str) and trim(value).lower() == NONE and key != but_for
        }
        fields = self.without(*none)
        fields.empty, fields.none = self.empty, none
        return fields

    def error(self, key: str, problem: str, remedy: str = "") -> InputError:
        """Returns an error about the key.

        Give the problem and the remedy without their full stops.
        """
        return InputError(f"{self.subject(key)} {problem}.", remedy and f"{remedy}.")

    def wrong(self, key: str, value: Tree, wanted: str) -> InputError:
        return self.error(key, f"is {quote_value(value)}", f"Give {wanted}")

    def verbatim(self, key: str) -> str:
        value = self.values.get(key, "")
        # The value stays out of these messages: it can be a secret, or a script that holds one.
        if not isinstance(value, str):
            raise self.error(key, "is a list or a mapping", "Give one value, as text")
        if re.search(r"[\x00\ud800-\udfff]", value):
            raise self.error(
                key, "holds a NUL or a character that is not valid Unicode", "Remove it"
            )
        if len(value.encode()) > MAX_BYTES:
            raise self.error(key, f"is over {MAX_BYTES // 1000} KB", "Shorten it")
        return value

    def tree(self, key: str) -> Tree:
        """Returns a list or a mapping, and parses it first if it was given as text."""
        value = self.values.get(key)
        if isinstance(value, str):
            return read_tree(self.subject(key), self.verbatim(key))
        return value

    def mappings(self, key: str, kind: str, example: str) -> list["Fields"]:
        """Reads one mapping or a list of them. Errors call each by the kind and its number."""
        tree = self.tree(key)
        if isinstance(tree, dict) and list(tree) == ["include"]:  # The user passed a whole matrix.
            tree = tree["include"]
        found = []
        for number, item in enumerate(as_list(tree), 1):
            if not isinstance(item, dict):
                raise InputError(
                    f"{kind} {number} is {quote_value(item)}, not a mapping.",
                    f"Write it as keys and values, such as {example}.",
                )
            found.append(Fields(f"{kind} {number}:", item))
        return found

    def text(self, key: str, form: Form | None = None) -> str | None:
        value = trim(self.verbatim(key))
        if value and form:
            self._check(key, value, form)
        return value or None

    def texts(self, key: str, form: Form) -> tuple[str, ...]:
        """Reads one value, a list, or values separated by commas or lines. Repeats are dropped."""
        value = self.values.get(key)
        if isinstance(value, str) and is_collection(trim(self.verbatim(key))):
            value = self.tree(key)
        found: list[str] = []
        for item in as_list(value):
            if isinstance(item, list | dict):
                raise self.wrong(key, value, f"{form.described}, or a list of them")
            found.extend(filter(None, map(trim, re.split(r"[,\n]", item or ""))))
        for item in found:
            self._check(key, item, form)
        return tuple(dict.fromkeys(found))

    def flag(self, key: str, default: bool) -> bool:
        value = self.text(key)
        truth = default if value is None else truth_of(value)
        if truth is None:
            raise self.wrong(key, value, "true or false")
        return truth

    def number(self, key: str, default: int, *, most: int) -> int:
        wanted = f"a whole number from 1 to {most}"
        value = self.text(key, Form("[0-9]{1,12}", wanted))
        if value is not None and not 1 <= int(value) <= most:
            raise self.wrong(key, value, wanted)
        return default if value is None else int(value)

    def duration_s(self, key: str, default: int, *, least: int = 1) -> int:
        value = self.text(key)
        if value is None:
            return default
        spelled = " ".join(value.lower().split()) + ("s" if re.fullmatch(r"[0-9.]+", value) else "")
        seconds = sum(float(n) * _UNITS_S[unit[0]] for n, unit in DURATION_PART.findall(spelled))
        if DURATION_PART.sub("", spelled) or not least <= seconds <= _LONGEST_DURATION_S:
            raise self.wrong(
                key, value, f"a duration from {least}s to 365d, such as 90s, 15m or 1h30m"
            )
        return round(seconds)

    def _check(self, key: str, value: str, form: Form) -> None:
        if not re.fullmatch(form.pattern, value):
            raise self.wrong(key, value, form.described)
