"""Cuts a stream only where no secret can be cut in two."""

from provisioner.runtime.private_keys import unfinished_key_at


class WholeLines:
    """This holds back a line until it has ended, and a private key until it is whole."""

    def __init__(self) -> None:
        self._unended = bytearray()
        self._held = ""

    def add(self, data: bytes) -> str:
        """Returns the text that is now safe to redact by itself."""
        # A carriage return at the very end may be the first half of a line break.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end:
            self._unended += data
            return ""
        text = self._held + (self._unended + data[:end]).decode(errors="replace")
        self._unended = bytearray(data[end:])
        key_at = unfinished_key_at(text)
        cut = len(text) if key_at is None else text.rfind("\n", 0, key_at) + 1
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> str:
        """Returns all that is held back, once the stream has ended."""
        text = self._held + self._unended.decode(errors="replace")
        self._held, self._unended = "", bytearray()
        return text


def from_a_whole_line(tail: str, most_bytes: int) -> str:
    """Drops the first line of a log's tail if it was cut, as it may hold the end of a secret."""
    return tail.partition("\n")[2] if len(tail.encode(errors="replace")) >= most_bytes else tail
