"""The form in which an entry's keys are declared. The runners file's schema is made from these."""

from dataclasses import dataclass

from provisioner.runtime.text.fields import Form


@dataclass(frozen=True)
class Key:
    meaning: str  # An editor shows this beside the key.


@dataclass(frozen=True)
class Text(Key):
    """The key takes one value."""

    example: str
    form: Form | None = None


@dataclass(frozen=True)
class Texts(Key):
    """The key takes one value or a list."""

    example: str
    form: Form | None = None


@dataclass(frozen=True)
class Switch(Key):
    """The key takes true or false, and perhaps one more word."""

    also: str = ""


@dataclass(frozen=True)
class Choice(Key):
    words: tuple[str, ...]


@dataclass(frozen=True)
class Number(Key):
    """The key takes a whole number from 1 up."""

    most: int


@dataclass(frozen=True)
class Duration(Key):
    example: str


@dataclass(frozen=True)
class Tags(Key):
    """The key takes a mapping, or a list of Key and Value pairs."""


@dataclass(frozen=True)
class Items(Key):
    """The key takes mappings that have an entry's keys."""
