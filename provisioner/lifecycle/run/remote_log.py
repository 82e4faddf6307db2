"""Reads the remote log from where it was left, so that a dropped connection loses nothing."""

import threading

from provisioner.lifecycle.context import Context
from provisioner.model import Machine
from provisioner.model.remote import CommandProgress
from provisioner.runtime.lines import WholeLines


class RemoteLog:
    def __init__(self, context: Context, machine: Machine) -> None:
        self._context = context
        self._machine = machine
        self._lock = threading.Lock()
        self._received = bytearray()
        self._lines = WholeLines()

    @property
    def text(self) -> str:
        return self._received.decode(errors="replace")

    def read(self) -> CommandProgress:
        offset = len(self._received)
        progress = self._context.remote(self._machine.place).follow(self._machine, offset)
        with self._lock:  # A teardown's last read can overtake one that is under way.
            news = progress.output[len(self._received) - offset :]
            self._received += news
            self._show(self._lines.add(news))
        return progress

    def flush(self) -> None:
        with self._lock:
            self._show(self._lines.rest())

    def _show(self, text: str) -> None:
        if text:
            self._context.log.relay(text)
