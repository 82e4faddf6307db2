"""A clock that skips its waits, and that the product's process and the sandbox's both read."""

import mmap
import struct
import threading
import time
from pathlib import Path


class SharedClock:
    def __init__(self, path: str) -> None:
        """The file holds the seconds that have been skipped, as eight bytes."""
        with Path(path).open("r+b") as file:
            self._skipped = mmap.mmap(file.fileno(), 8)
        self._lock = threading.Lock()
        self._seen = threading.local()

    def now(self) -> float:
        now: float = time.time() + struct.unpack("d", self._skipped)[0]
        self._seen.at = now
        return now

    def sleep(self, seconds: float) -> None:
        """Counts from the thread's last look at the time, so that waits side by side overlap."""
        until = (getattr(self._seen, "at", None) or self.now()) + seconds
        with self._lock:
            if until > self.now():
                self._skipped[:] = struct.pack("d", until - time.time())
        self.now()
