"""The log, through which all text leaves. It removes secrets, and lets no text act as a command."""

import re
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TextIO

from provisioner.runtime.redaction import without_secrets

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_LEADING_COLONS = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)
# Removing anything shorter would shred ordinary words, and no real credential is that short.
_SHORTEST_SECRET = 8


class Log:
    def __init__(self, stream: TextIO, *, annotate: bool = False) -> None:
        """With annotate, warnings and errors become annotations of a workflow run."""
        self._stream = stream
        self._annotate = annotate
        self._secrets: set[str] = set()
        self._warned: set[str] = set()
        self._lock = threading.RLock()

    def hide(self, secret: str | None) -> None:
        if secret and len(secret) >= _SHORTEST_SECRET:
            with self._lock:
                self._secrets.add(secret)

    def info(self, text: str) -> None:
        self._write(self.clean(text))

    def warn(self, text: str) -> None:
        """Shows each warning only once, since the runners of one start meet the same trouble."""
        with self._lock:
            if text not in self._warned:
                self._warned.add(text)
                self._flag("warning", text)

    def showing_progress(self) -> AbstractContextManager[None]:
        return nullcontext()

    def waiting(self, text: str) -> None:
        """Says what a long wait is for. Only a terminal shows this, as a log gets plain lines."""

    def error(self, text: str) -> None:
        self._flag("error", text)

    def _flag(self, level: str, text: str) -> None:
        text = self.clean(text)
        if self._annotate:
            self._write(f"::{level}::" + text.replace("%", "%25").replace("\n", "%0A"))
        else:
            self._write(f"{level}: {text}")

    def redact(self, text: str) -> str:
        text = _CONTROL.sub("", _ESCAPE_SEQUENCE.sub("", text))
        with self._lock:
            for secret in sorted(self._secrets, key=len, reverse=True):
                text = text.replace(secret, "***")
        return without_secrets(text)

    def clean(self, text: str) -> str:
        # The runner acts on "::" at the start of a line and on "##[" anywhere in one.
        return _LEADING_COLONS.sub(r"\1: ", self.redact(text)).replace("##[", "## [")

    def _write(self, line: str) -> None:
        encoding = self._stream.encoding or "utf-8"
        # A closed pipe must not stop a teardown.
        with self._lock, suppress(OSError, ValueError):
            self._emit(line.encode(encoding, "replace").decode(encoding))

    def _emit(self, line: str) -> None:
        self._stream.write(line + "\n")
        self._stream.flush()
