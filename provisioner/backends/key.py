"""The keys of an entry. Each knows its own name and form, and reads its own value.

The runners file's schema is made from the same declarations, so the two cannot differ. A key that
is not given reads as None, or as empty.
"""

import re
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import TypeVar

from provisioner.model import Market
from provisioner.runtime.text.fields import Fields, Form, as_list, canonical, trim, truth_of
from provisioner.runtime.text.tree import Tree

K = TypeVar("K", bound="Key")

AN_ENTRY = '{"runs-on": "my-gpu", "aws-type": "g5.xlarge"}'
SIZE = Form(r"([1-9][0-9]{0,4})\s?(?:[gG][iI]?[bB]?)?", "a size in GiB, such as 64")

# Every step loads these classes, and each method that a dataclass generates takes time.


@dataclass(eq=False, repr=False)
class Key:
    name: str
    meaning: str  # An editor shows this beside the key.
    _: KW_ONLY
    # People keep such a value in a secret or a variable, which reads as empty if it is not set.
    never_empty: bool = False
    # The key settles these matters of a purchase. foreign_keys.py has others' words for each.
    decides: tuple[str, ...] = ()

    def read(self, fields: Fields) -> object:
        raise NotImplementedError

    def under(self: K, name: str) -> K:
        """Returns the same key under the name that an input has for it."""
        other = copy(self)
        other.name = name
        return other


def keys_in(module: Mapping[str, object]) -> tuple[Key, ...]:
    """Given a module's globals, returns the keys that it declares, so none is listed twice."""
    return tuple(value for value in module.values() if isinstance(value, Key))


@dataclass(eq=False, repr=False)
class OneValue(Key):
    example: str
    form: Form

    def parts(self, fields: Fields) -> re.Match[str] | None:
        text = fields.text(self.name, self.form)
        return None if text is None else re.fullmatch(self.form.pattern, text)


class Text(OneValue):
    def read(self, fields: Fields) -> str | None:
        return fields.text(self.name, self.form)


class Gigabytes(OneValue):
    def read(self, fields: Fields) -> int | None:
        given = self.parts(fields)
        return int(given[1]) if given else None


@dataclass(eq=False, repr=False)
class ManyValues(Key):
    """The key takes one value or a list."""

    example: str
    form: Form


class Texts(ManyValues):
    def read(self, fields: Fields) -> tuple[str, ...]:
        return fields.texts(self.name, self.form)


class MachineTypes(ManyValues):
    def read(self, fields: Fields) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(str.lower, fields.texts(self.name, self.form))))


@dataclass(eq=False, repr=False)
class TrueOrFalse(Key):
    also: str = ""  # The key takes this word too.
    described: str = "true or false"

    def word(self, fields: Fields) -> bool | str | None:
        if (text := fields.text(self.name)) is None:
            return None
        if text.lower() == self.also:
            return self.also
        if (truth := truth_of(text)) is None:
            raise fields.wrong(self.name, text, self.described)
        return truth


class Switch(TrueOrFalse):
    def read(self, fields: Fields) -> bool | None:
        """The key's third word, such as auto, means the same as leaving it out."""
        word = self.word(fields)
        return word if isinstance(word, bool) else None


@dataclass(eq=False, repr=False)
class Spot(TrueOrFalse):
    also: str = "only"
    described: str = "true (spot, then on-demand), false or only"
    default: bool = False

    def read(self, fields: Fields) -> tuple[Market, ...]:
        if (word := self.word(fields)) == self.also:
            return (Market.SPOT,)
        is_first = self.default if word is None else word
        return (Market.SPOT, Market.ON_DEMAND) if is_first else (Market.ON_DEMAND,)


@dataclass(eq=False, repr=False)
class Choice(Key):
    words: tuple[str, ...]

    def read(self, fields: Fields) -> str | None:
        text = fields.text(self.name, Form("(?i)" + "|".join(self.words), " or ".join(self.words)))
        return text and text.lower()


@dataclass(eq=False, repr=False)
class Number(Key):
    """The key takes a whole number from 1 up."""

    most: int

    def read(self, fields: Fields) -> int | None:
        return fields.number(self.name, 0, most=self.most) or None


@dataclass(eq=False, repr=False)
class Duration(Key):
    example: str
    least_s: int = 1

    def read(self, fields: Fields) -> int | None:
        return fields.duration_s(self.name, 0, least=self.least_s) if self.name in fields else None


@dataclass(eq=False, repr=False)
class Script(Key):
    example: str

    def read(self, fields: Fields) -> str:
        return fields.verbatim(self.name)


@dataclass(eq=False, repr=False)
class Document(Key):
    """The key takes a mapping in another service's own form. A subclass reads it."""

    example: Mapping[str, object]


class Items(Key):
    """The key takes mappings that have an entry's keys."""

    def read(self, fields: Fields) -> list[Fields]:
        found = fields.mappings(self.name, f"{fields.where.rstrip(':')}, {self.name}", AN_ENTRY)
        return [item.clearing_none() for item in found]


class Tags(Key):
    """The key takes a mapping, or a list of Key and Value pairs."""

    def read(self, fields: Fields) -> tuple[tuple[str, str], ...]:
        key = self.name
        tags: dict[str, str] = {}
        for name, value in _tag_pairs(fields, key):
            if not isinstance(name, str) or not trim(name) or isinstance(value, list | dict):
                raise fields.wrong(key, fields.values[key], "names and values that are text")
            if tags.setdefault(trim(name), value or "") != (value or ""):
                raise fields.error(key, f"has two values for {name!r}", "Remove one")
        return tuple(tags.items())


def _tag_pairs(fields: Fields, key: str) -> Iterator[tuple[Tree, Tree]]:
    tags = fields.tree(key)
    if isinstance(tags, dict) and set(map(canonical, tags)) != {"key", "value"}:
        yield from tags.items()
        return
    for item in as_list(tags):
        if not isinstance(item, dict):
            raise fields.wrong(key, tags, "a mapping such as {team: ml}, or Key and Value pairs")
        pair = {canonical(name): value for name, value in item.items()}
        yield pair.get("key"), pair.get("value")
