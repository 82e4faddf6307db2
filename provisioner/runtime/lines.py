"""Cuts a stream only where no secret can be cut in two."""

from collections.abc import Callable

from provisioner.runtime.private_keys import unfinished_key_at

_LONGEST_LINE = 1 << 22
_REACH = 1 << 17  # No input, and so no secret, is longer than this.

_STEP = 10_007  # A prime does not fall into step with text that repeats.


class WholeLines:
    """This holds back a line until it has ended, and a private key until it is whole."""

    def __init__(self, redact: Callable[[str], str] | None = None) -> None:
        """With a way to redact, a line that never ends is cut too, or it would fill memory."""
        self._redact = redact
        self._unended = bytearray()
        self._held = ""

    def add(self, data: bytes) -> str:
        """Returns the text that is now safe to redact by itself."""
        # A carriage return at the very end may be the first half of a line break.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end:
            self._unended += data
            return self._start_of_a_long_line()
        text = self._held + (self._unended + data[:end]).decode(errors="replace")
        self._unended = bytearray(data[end:])
        key_at = unfinished_key_at(text)
        cut = len(text) if key_at is None else text.rfind("\n", 0, key_at) + 1
        self._held = text[cut:]
        return text[:cut]

    def _start_of_a_long_line(self) -> str:
        line = self._unended
        if self._redact is None or self._held or len(line) < _LONGEST_LINE:
            return ""
        for cut in range(len(line) - _REACH, _REACH, -_STEP):
            before, after = line[cut - _REACH : cut], line[cut : cut + _REACH]
            pieces = (before, after, before + after)
            left, right, both = (self._redact(piece.decode(errors="replace")) for piece in pieces)
            # If the cut splits neither a secret nor a character, the two sides are as the whole.
            if left + right == both:
                self._unended = line[cut:]
                return line[:cut].decode(errors="replace")
        return ""

    def rest(self) -> str:
        """Returns all that is held back, once the stream has ended."""
        text = self._held + self._unended.decode(errors="replace")
        self._held, self._unended = "", bytearray()
        return text


def from_a_whole_line(tail: str, most_bytes: int) -> str:
    """Drops the first line of a log's tail if it was cut, as it may hold the end of a secret."""
    return tail.partition("\n")[2] if len(tail.encode(errors="replace")) >= most_bytes else tail
