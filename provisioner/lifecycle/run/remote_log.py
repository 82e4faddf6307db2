"""Reads the remote log from where it was left, so that a dropped connection loses nothing."""

import re
import threading

from provisioner.lifecycle.context import Context
from provisioner.model import Machine
from provisioner.model.remote import CommandProgress

_LONGEST_LINE = 1 << 16


class RemoteLog:
    def __init__(self, context: Context, machine: Machine) -> None:
        self._context = context
        self._machine = machine
        self._lock = threading.Lock()
        self._received = bytearray()
        self._shown = 0

    @property
    def text(self) -> str:
        return self._received.decode(errors="replace")

    def read(self) -> CommandProgress:
        offset = len(self._received)
        progress = self._context.remote(self._machine.place).follow(self._machine, offset)
        with self._lock:  # A teardown's last read can overtake one that is under way.
            self._received += progress.output[len(self._received) - offset :]
            # Only whole lines are shown, so that no secret is cut in two and missed.
            end = max(self._received.rfind(mark, self._shown) for mark in (b"\n", b"\r")) + 1
            self._show(
                len(self._received)
                if len(self._received) - self._shown > _LONGEST_LINE and not end
                else end
            )
        return progress

    def flush(self) -> None:
        with self._lock:
            self._show(len(self._received))

    def _show(self, end: int) -> None:
        if end > self._shown:
            text, self._shown = self._received[self._shown : end].decode(errors="replace"), end
            self._context.log.info(re.sub(r"\r\n?", "\n", text).removesuffix("\n"))
