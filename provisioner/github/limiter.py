"""Keeps one budget for every call, so that all threads together stay inside GitHub's limits."""

import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from provisioner.errors import Throttled
from provisioner.runtime.clock import Clock, format_duration

# GitHub allows 900 points a minute; the rest is left to the token's other users.
POINTS_A_MINUTE = 800


class Limiter:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._spent: deque[float] = deque()
        self._held_until: dict[str, float] = {}

    def hold(self, token: str, seconds: float) -> None:
        """Holds back this token's calls for as long as GitHub said.

        Each token has its own limits.
        """
        with self._lock:
            until = self._clock.now() + seconds
            self._held_until[token] = max(until, self._held_until.get(token, 0))

    def acquire(self, token: str, points: int, longest_hold_s: float) -> None:
        while True:
            with self._lock:
                now = self._clock.now()
                wait_s = self._held_until.get(token, 0) - now
                if wait_s > longest_hold_s:
                    raise Throttled(
                        f"GitHub's rate limit lasts another {format_duration(wait_s)}.",
                        "Run again then, or use a token that other tools do not share.",
                    )
                while self._spent and self._spent[0] <= now - 60:
                    self._spent.popleft()
                if (excess := len(self._spent) + points - POINTS_A_MINUTE) > 0:
                    wait_s = max(wait_s, self._spent[excess - 1] + 60 - now, 0.01)
                if wait_s <= 0:
                    self._spent.extend([now] * points)
                    return
            self._clock.sleep(max(wait_s, 0.01))


@dataclass
class Meter:
    """This is what is known of one token's hourly limit."""

    reads: int = 0  # Of this process's reads, this many have counted towards the limit.
    points: int = 0  # Its calls have used this many towards the limit for a minute.
    limit: int = 5000
    remaining: int = 5000
    resets_at: float = 0

    def note(self, headers: Mapping[str, str], *, is_counted_read: bool) -> None:
        self.reads += is_counted_read
        given = [headers.get(f"X-RateLimit-{name}", "") for name in ("Limit", "Remaining", "Reset")]
        # Registrations have a limit of their own, whose figures say nothing of the reads.
        if all(map(str.isdecimal, given)) and headers.get("X-RateLimit-Resource", "core") == "core":
            self.limit, self.remaining, self.resets_at = map(int, given)
