"""SIGINT and SIGTERM, as a flag with a deadline."""

import math
import signal
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

# A cancelled step has 7.5 s between SIGINT and SIGTERM; the rest is for reporting and exiting.
GRACE_S = 6.0


class Interrupt:
    """Work runs on other threads while the main one waits here, so no call is cut in half."""

    def __init__(self) -> None:
        self.name: str | None = None
        self._at = 0.0

    def fire(self, name: str) -> None:
        # No lock: a signal handler that took one could deadlock with the code it interrupts.
        if self.name is None:
            self._at = time.monotonic()
            self.name = name

    def wait(self, future: Future[Any], *, grace_s: float, timeout_s: float = math.inf) -> bool:
        """Wait for the future, but only until grace_s after a signal. True if it finished."""
        deadline = time.monotonic() + timeout_s
        while not future.done():
            now = time.monotonic()
            if now >= deadline or (self.name is not None and now >= self._at + grace_s):
                return False
            wait([future], timeout=0.05)
        return True

    @contextmanager
    def listening(self) -> Iterator[None]:
        previous = {
            number: signal.signal(number, lambda got, _: self.fire(signal.Signals(got).name))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            # nohup asks for SIGHUP to stay ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
        }
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
