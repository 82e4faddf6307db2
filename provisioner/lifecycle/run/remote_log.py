"""Reads the remote log from where it was left, so that a dropped connection loses nothing.

It is passed on as it comes, and only its two ends are kept, since it can be larger than memory.
"""

import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from provisioner.lifecycle.context import Context
from provisioner.model import Machine
from provisioner.model.remote import CommandProgress
from provisioner.runtime.files import open_new
from provisioner.runtime.lines import WholeLines
from provisioner.runtime.threads import spawn

_KEPT_CHARACTERS = 1 << 16
_SLICE_BYTES = 1 << 20
# A cancelled step has time for only this much of what it has not yet read.
_LAST_BYTES = 1 << 22
_COMMAND_MARKER = "provisioner: step command\n"


class RemoteLog:
    def __init__(self, context: Context, machine: Machine) -> None:
        self._context = context
        self._machine = machine
        self._lock = threading.Lock()
        self._offset = 0
        self._log_bytes = 0
        self._ahead: tuple[int, Future[CommandProgress]] | None = None
        self._lines = WholeLines(context.log.redact)
        self._file: TextIO | None = None
        self._has_open_group = False
        self._tail = ""
        self._before_command: str | None = None  # This is set once the command has begun.

    @property
    def text(self) -> str:
        """Returns the end of the log, without its secrets."""
        return self._tail

    @property
    def has_command_begun(self) -> bool:
        return self._before_command is not None

    @property
    def is_behind(self) -> bool:
        return self._offset < self._log_bytes

    def read(self) -> CommandProgress:
        with self._lock:
            offset, ahead, self._ahead = self._offset, self._ahead, None
        progress = ahead[1].result() if ahead and ahead[0] == offset else self._follow(offset)
        with self._lock:  # A teardown's last read can overtake one that is under way.
            news = progress.output[self._offset - offset :]
            self._offset += len(news)
            self._log_bytes = progress.log_bytes if news else self._offset
            if news and progress.log_bytes - self._offset > _LAST_BYTES:
                # The next part travels while this one is redacted.
                following = self._offset
                self._ahead = (following, spawn(lambda: self._follow(following)))
            # Redacting makes several copies, so it takes a little at a time.
            for start in range(0, len(news), _SLICE_BYTES):
                self._show(self._lines.add(news[start : start + _SLICE_BYTES]))
        return progress

    def read_the_end(self) -> None:
        """Reads what the ended work has left, or only the last of it if that is much."""
        size = self._follow(1 << 60).log_bytes
        if (skipped := size - _LAST_BYTES - self._offset) > 0:
            progress = self._follow(size - _LAST_BYTES)
            with self._lock:
                # Both broken lines are dropped, as either may hold a part of a secret.
                self._lines, self._offset = WholeLines(self._context.log.redact), size
                self._show(f"provisioner: {skipped / 1e6:.0f} MB of the log are left out here.\n")
                self._show(self._lines.add(progress.output.partition(b"\n")[2]))
        while self._offset < size and self.read().output:
            pass

    def flush(self) -> None:
        with self._lock:
            self._show(self._lines.rest())
            if self._has_open_group:
                self._has_open_group = False
                self._context.log.end_group()
            history = self._context.journal.of(self._machine)
            history.console = (self._before_command or "") + self._tail

    def close(self) -> None:
        self.flush()
        with self._lock:
            if self._file:
                with suppress(OSError):  # The write that failed has given its warning.
                    self._file.close()

    def _follow(self, offset: int) -> CommandProgress:
        return self._context.remote(self._machine.place).follow(self._machine, offset)

    def _show(self, text: str) -> None:
        if not text:
            return
        clean = self._context.log.relay_and_redact(text)
        opened_at, closed_at = text.rfind("::group::"), text.rfind("::endgroup::")
        self._has_open_group = opened_at > closed_at or (self._has_open_group and closed_at < 0)
        self._keep(clean)
        if self._before_command is None and _COMMAND_MARKER in clean:
            before, _, clean = clean.partition(_COMMAND_MARKER)
            self._before_command, self._tail = (self._tail + before)[-_KEPT_CHARACTERS:], ""
        self._tail = (self._tail + clean[-_KEPT_CHARACTERS:])[-_KEPT_CHARACTERS:]

    def _keep(self, text: str) -> None:
        journal = self._context.journal
        if journal.folder is None or (self._file and self._file.closed):
            return
        try:
            if self._file is None:
                self._file = open_new(journal.folder, f"run-{self._machine.id}", ".log")
                journal.of(self._machine).log_file = Path(self._file.name).name
            self._file.write(text)
            self._file.flush()
        except OSError as error:  # Evidence must not change the command's result.
            self._context.log.warn(f"The log could not be written to the evidence: {error}")
