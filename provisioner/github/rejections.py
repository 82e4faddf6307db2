"""Tells a token that GitHub has really rejected from one that it has rejected by mistake."""

from provisioner.runtime.clock import Clock

# Rejections that are further apart than this are not one that has lasted.
_LONGEST_GAP_S = 180


class Rejections:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.doubted_for_s: dict[str, float] = {}  # For any other token, a 401 is believed.
        # For a token and a method, this has the first and the last of the 401s in a row.
        self._in_a_row: dict[tuple[str, str], tuple[float, float]] = {}

    def is_in_doubt(self, token: str, method: str, status: int) -> bool:
        """Notes an answer, and returns whether it is a 401 that is too new to be believed."""
        now, key = self._clock.now(), (token, method)
        first, last = self._in_a_row.pop(key, (now, now))
        if status != 401 or token not in self.doubted_for_s:
            return False
        first = first if now - last < _LONGEST_GAP_S else now
        self._in_a_row[key] = first, now
        return now - first < self.doubted_for_s[token]
