"""Turns SIGINT and SIGTERM into a flag with a deadline."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from provisioner.errors import Interrupted
from provisioner.runtime.threads import spawn

T = TypeVar("T")

# A cancelled step has 7.5 s between SIGINT and SIGTERM; the rest is for reporting and exiting.
GRACE_S = 6.0


class Interrupt:
    """Work runs on other threads while the main one waits here, so no call is cut in half."""

    def __init__(self) -> None:
        self.name: str | None = None
        self._at = 0.0

    def fire(self, name: str) -> None:
        # This takes no lock, because a signal handler could deadlock with the code that it
        # interrupts.
        if self.name is None:
            self._at = time.monotonic()
            self.name = name

    def run(
        self, what: str, work: Callable[[], T], *, grace_s: float = 0, timeout_s: float = math.inf
    ) -> T:
        """Does the work on another thread, and returns its result or raises its error.

        Raises Interrupted if the work is still going grace_s after a signal, or after timeout_s.
        The work is not stopped then, so the caller must cope with what it does afterwards.
        """
        future = spawn(work)
        if not self.wait(future, grace_s=grace_s, timeout_s=timeout_s):
            raise self._interrupted(what)
        return future.result()

    def check(self, what: str) -> None:
        """Raises Interrupted if a signal has come."""
        if self.name is not None:
            raise self._interrupted(what)

    def _interrupted(self, what: str) -> Interrupted:
        return Interrupted(f"{what} was interrupted by {self.name or 'its time limit'}.")

    def wait(self, future: Future[Any], *, grace_s: float, timeout_s: float = math.inf) -> bool:
        """Waits for the future, but only until grace_s after a signal.

        Returns whether it finished.
        """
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
