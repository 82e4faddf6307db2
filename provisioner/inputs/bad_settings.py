"""The mistakes in a step's settings.

A start must fail at the first one. A teardown must not, since one bad secret would then keep every
machine alive. It puts its errors off, cleans all that it can, and only then fails.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from provisioner.errors import InputError
from provisioner.runtime.text.fields import Fields, Form

T = TypeVar("T")

_ANY = Form("(?s).*", "text")


class BadSettings:
    def __init__(self, *, put_off: bool = False) -> None:
        self.put_off = put_off
        # The keys are the messages, because some inputs are read more than once.
        self._errors: dict[str, InputError] = {}
        self._by_backend: dict[str, InputError] = {}

    @property
    def errors(self) -> list[InputError]:
        """Returns the errors that were put off, apart from those of back ends never opened."""
        return list(self._errors.values())

    @property
    def unneeded(self) -> list[InputError]:
        """Returns the errors of the back ends that were never opened."""
        by_text = {str(error): error for error in self._by_backend.values()}
        return [error for text, error in by_text.items() if text not in self._errors]

    def read(self, read: Callable[[], T], otherwise: T, *, backend: str | None = None) -> T:
        """Returns what is read, or the other value if the error is put off.

        If a back end is given, the setting is its own, and nothing else needs it.
        """
        try:
            return read()
        except InputError as error:
            self.add(error, backend=backend)
            return otherwise

    def read_list(self, read: Callable[[], Sequence[T]]) -> list[T]:
        nothing: Sequence[T] = ()
        return list(self.read(read, nothing))

    def read_each(self, fields: Fields, key: str, form: Form) -> list[str]:
        """Reads a list of values, of which a bad one does not take the others with it."""
        if not self.put_off:
            return list(fields.texts(key, form))
        found: list[str] = []
        for item in self.read_list(lambda: fields.texts(key, _ANY)):
            found += self.read_list(partial(Fields(fields.where, {key: [item]}).texts, key, form))
        return found

    def add(self, error: InputError, *, backend: str | None = None) -> None:
        if not self.put_off:
            raise error
        if backend:
            self.close(backend, error)
        else:
            self._errors.setdefault(str(error), error)

    def close(self, backend: str, error: InputError) -> None:
        """Makes any attempt to open the back end raise the error."""
        self._by_backend.setdefault(backend, error)

    def has_closed(self, backend: str) -> bool:
        return backend in self._by_backend

    def check(self, backend: str) -> None:
        """Raises InputError if a setting that the back end needs is bad."""
        if error := self._by_backend.get(backend):
            self._errors.setdefault(str(error), error)
            raise error
