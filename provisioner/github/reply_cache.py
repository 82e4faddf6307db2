"""The replies that can be asked for again on a condition. A 304 is not counted against the hour."""

from typing import Generic, TypeVar

from provisioner.runtime.clock import Clock

T = TypeVar("T")

_UNUSED_FOR_S = 900


class ReplyCache(Generic[T]):
    """A reply that has not been used through one whole period is forgotten at its end."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._began_at = clock.now()
        self._recent: dict[object, tuple[str, T]] = {}
        self._older: dict[object, tuple[str, T]] = {}

    def get(self, key: object) -> tuple[str, T] | None:
        """Returns the reply's tag, and the reply."""
        if (now := self._clock.now()) >= self._began_at + _UNUSED_FOR_S:
            self._began_at, self._older, self._recent = now, self._recent, {}
        if found := self._older.pop(key, None):
            self._recent.setdefault(key, found)
        return self._recent.get(key)

    def put(self, key: object, tag: str, reply: T) -> None:
        self._recent[key] = tag, reply
