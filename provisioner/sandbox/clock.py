"""A clock on which waiting takes no time."""

import threading
import time


class FakeClock:
    """Every sleep moves it on, so sleeps on several threads add up."""

    def __init__(self) -> None:
        self._now = time.time()
        self._lock = threading.Lock()

    def now(self) -> float:
        return self._now

    def sleep(self, seconds: float) -> None:
        with self._lock:
            self._now += seconds
