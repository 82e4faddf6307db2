"""Launches no faster than the provider takes them, since each throttled one is a wasted request."""

import threading
from collections.abc import Callable

from provisioner.model import Rate
from provisioner.runtime.clock import Clock

# Requests do not all take the same time to arrive.
_SLACK = 0.5


class Pacer:
    """This keeps a copy of the provider's token bucket for one place."""

    def __init__(self, rate: Rate, clock: Clock) -> None:
        self._rate = rate
        self._clock = clock
        self._lock = threading.Lock()
        self._tokens = float(rate.burst)
        self._at = clock.now()
        self._taken = 0

    def take(self, still_wanted: Callable[[], bool]) -> bool:
        """Waits for a turn, and gives it up if the launch has become pointless meanwhile."""
        with self._lock:
            if not still_wanted():
                return False
            self._refill()
            short = 1 + _SLACK * (self._taken >= self._rate.burst) - self._tokens
            if short > 0:
                self._clock.sleep(short / self._rate.per_second)
                self._refill()
                if not still_wanted():
                    return False
            self._tokens -= 1
            self._taken += 1
            return True

    def _refill(self) -> None:
        now = self._clock.now()
        gained = max(0, now - self._at) * self._rate.per_second
        self._tokens, self._at = min(self._rate.burst, self._tokens + gained), now
