"""Init's questions. Where nobody is to be asked, each gets its default answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import click

from provisioner.errors import InputError
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import trim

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

    def ask_for_a_token(self, question: str, checked: Callable[[str, str], str]) -> str:
        """Asks until the check accepts the answer. An empty answer is returned as it is."""
        while typed := trim(
            click.prompt(question, default="", show_default=False, hide_input=True, err=True)
        ):
            self.log.hide(typed)
            try:
                return checked(typed, "That token")
            except InputError as error:
                self.log.error(str(error))
        return ""
