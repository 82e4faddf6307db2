"""Init's questions. Where nobody is to be asked, each gets its default answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import click

from provisioner.errors import InputError
from provisioner.runtime.log import Log

T = TypeVar("T")


@dataclass(frozen=True)
class Dialogue:
    log: Log
    can_ask: bool

    def ask(self, question: str, default: str, read: Callable[[str], T]) -> T:
        """Asks until the answer can be read."""
        while self.can_ask:
            try:
                return read(click.prompt(question, default=default or None, err=True))
            except InputError as error:
                self.log.error(str(error))
        return read(default)

    def agrees(self, question: str, *, default: bool) -> bool:
        if not self.can_ask:
            return default
        return click.confirm(self.log.clean(question), default=default, err=True)

    def ask_secret(self, question: str) -> str:
        typed = click.prompt(question, default="", show_default=False, hide_input=True, err=True)
        return str(typed)
