"""The form in which an entry's keys are declared. The runners file's schema is made from these."""

from dataclasses import dataclass

from provisioner.runtime.text.fields import Form

# Every step loads these classes, and each method that a dataclass generates takes time.


@dataclass(eq=False, repr=False)
class Key:
    meaning: str  # An editor shows this beside the key.


@dataclass(eq=False, repr=False)
class Text(Key):
    """The key takes one value."""

    example: str
    form: Form | None = None


@dataclass(eq=False, repr=False)
class Texts(Key):
    """The key takes one value or a list."""

    example: str
    form: Form | None = None


@dataclass(eq=False, repr=False)
class Switch(Key):
    """The key takes true or false, and perhaps one more word."""

    also: str = ""


@dataclass(eq=False, repr=False)
class Choice(Key):
    words: tuple[str, ...]


@dataclass(eq=False, repr=False)
class Number(Key):
    """The key takes a whole number from 1 up."""

    most: int


@dataclass(eq=False, repr=False)
class Duration(Key):
    example: str


class Tags(Key):
    """The key takes a mapping, or a list of Key and Value pairs."""


class Items(Key):
    """The key takes mappings that have an entry's keys."""
