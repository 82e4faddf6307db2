"""How many reads serve can afford. Other tools share its token, so it leaves them a part."""

import threading

from provisioner.github.limiter import Meter
from provisioner.runtime.clock import Clock

# Serve may use this share of the hourly limit, and the second once less than half remains.
_SHARE, _SLOW_SHARE = 0.8, 0.66
# It may run ahead of that pace by this share of the limit. Routine reads leave half of that, since
# when jobs turn up in one run they often do in many.
_BURST = 0.1
# When reads are short, the lists of runs and of runners each get this share of them.
_SHARE_OF_A_LIST = 0.1


class ReadBudget:
    """This is a token bucket for the reads that count, which are all but the 304s."""

    def __init__(self, meter: Meter, clock: Clock) -> None:
        self._meter = meter
        self._clock = clock
        self._lock = threading.Lock()
        self._left = meter.limit * _BURST
        self._reads, self._at = meter.reads, clock.now()

    @property
    def reads(self) -> int:
        return self._meter.reads

    @property
    def points(self) -> int:
        return self._meter.points

    def left(self) -> int:
        with self._lock:
            now, reads = self._clock.now(), self._meter.reads
            gained = (now - self._at) * self._per_second() - (reads - self._reads)
            self._left = min(self._meter.limit * _BURST, self._left + gained)
            self._reads, self._at = reads, now
            return int(self._left)

    def left_for_routine(self) -> int:
        return self.left() - int(self._meter.limit * _BURST / 2)

    def can_glance(self) -> bool:
        """A look at a quiet repository is seldom counted, so it may use what routine leaves."""
        return self.left() > self._meter.limit * _BURST / 4

    def is_short(self) -> bool:
        return self.left() < self._meter.limit * _BURST * 3 / 4

    def pause_after(self, cost: int) -> float:
        """Returns how long to wait before reading a list again that has just cost so many reads."""
        return cost / (_SHARE_OF_A_LIST * self._per_second()) if self.is_short() else 0

    def _per_second(self) -> float:
        meter, now = self._meter, self._clock.now()
        if meter.remaining >= meter.limit / 2 or meter.resets_at <= now:
            return meter.limit * _SHARE / 3600
        until_the_reset = _SHARE * max(1, meter.remaining) / max(60, meter.resets_at - now)
        return min(meter.limit * _SLOW_SHARE / 3600, until_the_reset)
