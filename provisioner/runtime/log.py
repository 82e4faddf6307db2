"""The log, through which all text leaves. It removes secrets, and lets no text act as a command."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import copy
from typing import TextIO

from provisioner.runtime.private_keys import is_key_marker
from provisioner.runtime.redaction import without_secrets

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_WIDE_CONTROL = re.compile(r"[\x80-\x9f\u2028\u2029\ud800-\udfff]")
_ORDINARY_BYTES = bytes([*b"\t\n", *range(0x20, 0x7F), *range(0x80, 0x100)])
_COLOUR = re.compile(r"(\x1b\[[0-9;]*m)")
_LEADING_COLONS = re.compile(r"(\n[^\S\n]*):(?=:)")
_UNSAFE_COLONS = re.compile(
    rf"{_LEADING_COLONS.pattern}(?!:(?:group|endgroup|error|warning|notice)(?: |::))"
)
# Removing anything shorter would shred ordinary words, and no real credential is that short.
_SHORTEST_SECRET = 8
# GitHub cuts an annotation at 4,096 characters, even in the log.
_LONGEST_ANNOTATION = 4000
_GOES_ON = "\n(The message goes on in the step's log.)"


class Log:
    def __init__(self, stream: TextIO, *, annotate: bool = False) -> None:
        """With annotate, warnings and errors become annotations of a workflow run."""
        self._stream = stream
        self._annotate = annotate
        self._secrets: set[str] = set()
        self._warned: set[str] = set()
        self._lock = threading.RLock()
        self._is_muted = False
        self.lead = ""  # Each piece of information and each warning begins with this.

    def about(self, subject: str) -> "Log":
        """Returns a view of this log whose messages name their subject."""
        view = copy(self)
        view.lead = f"{subject}: "
        return view

    def hide(self, secret: str | None, *, shortest: int = _SHORTEST_SECRET) -> None:
        """Hides each line of the secret, also as a shell prints it without padding or quotes."""
        with self._lock:
            self._secrets.update(form for form in _forms_of(secret) if len(form) >= shortest)

    def forget(self, secret: str) -> None:
        """Stops looking for a secret that no longer opens anything."""
        with self._lock:
            self._secrets.difference_update(_forms_of(secret))

    def info(self, text: str) -> None:
        if not self._is_muted:
            self._write(self.clean(self.lead + text))

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Drops information and warnings, for work whose result says the same more briefly."""
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False

    def relay(self, output: str) -> None:
        """Shows whole lines of another program's output, with their colours.

        Its groups and annotations act in a workflow, and no other command does.
        """
        text = output.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")

        def change(plain: str) -> str:
            return _without_commands(self._without_secrets(plain), _UNSAFE_COLONS)

        if not _may_hold_controls(text):
            self._write(change(text))
            return
        # Any control but a colour could act on a terminal.
        if _may_hold_controls(_COLOUR.sub("", text)):
            parts = _COLOUR.split(text)
            parts[::2] = map(_plain, parts[::2])
            text = "".join(parts)
        self._write(_changing_only_lines_that_need_it(text, change))

    def relay_and_redact(self, output: str) -> str:
        """Relays the output, and returns it as redact_output would. Most is searched only once."""
        if _may_hold_controls(output):
            self.relay(output)
            return self.redact_output(output)
        redacted = self._without_secrets(output)
        self._write(_without_commands(redacted.removesuffix("\n"), _UNSAFE_COLONS))
        return redacted

    def end_group(self) -> None:
        """Closes a group that a program left open, in which our own messages would be hidden."""
        self._write("::endgroup::")

    def warn(self, text: str) -> None:
        """Shows each warning only once, since the runners of one start meet the same trouble."""
        text = self.lead + text
        with self._lock:
            if text not in self._warned and not self._is_muted:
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
        if not self._annotate:
            self._write(f"{level}: {text}")
            return
        head, rest = _as_annotation(text)
        self._write(f"::{level}::" + head.replace("%", "%25").replace("\n", "%0A") + rest)

    def redact(self, text: str) -> str:
        """Returns the text without its secrets and its control characters."""
        return self._without_secrets(_plain(text))

    def clean(self, text: str) -> str:
        """Returns the text as it may be written to the log."""
        return _without_commands(self.redact(text))

    def redact_output(self, text: str) -> str:
        """Redacts another program's output for a file. Only lines that hold a secret change."""
        return _changing_only_lines_that_need_it(text, self._without_secrets)

    def _without_secrets(self, text: str) -> str:
        with self._lock:
            known = tuple(self._secrets)
        return without_secrets(text, known)

    def write_or_raise(self, line: str) -> None:
        """Writes a line that is clean already, and raises OSError if it cannot."""
        encoding = self._stream.encoding or "utf-8"
        with self._lock:
            self._emit(line.encode(encoding, "replace").decode(encoding))

    def _write(self, line: str) -> None:
        # Whatever is wrong with the stream, it must not stop a teardown.
        with suppress(Exception):
            self.write_or_raise(line)

    def _emit(self, line: str) -> None:
        self._stream.write(line + "\n")
        self._stream.flush()


def _forms_of(secret: str | None) -> Iterator[str]:
    for line in re.split(r"[\r\n]", secret or ""):
        line = _plain(line).strip()
        # A key's markers are no secret, and a line may mention them.
        if not is_key_marker(line):
            yield from (line, " ".join(line.split()))
            if line[:1] + line[-1:] in ('""', "''"):
                yield line[1:-1].strip()


def _plain(text: str) -> str:
    if not _may_hold_controls(text):
        return text
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r", "")
    return _CONTROL.sub("", text) if _may_hold_controls(text) else text


def _may_hold_controls(text: str) -> bool:
    """This is many times faster than the patterns, and most of a log needs neither."""
    data = text.encode(errors="surrogatepass")
    if data.translate(None, _ORDINARY_BYTES):
        return True
    return not text.isascii() and _WIDE_CONTROL.search(text) is not None


def _without_commands(text: str, colons: re.Pattern[str] = _LEADING_COLONS) -> str:
    # The runner acts on "::" at the start of a line and on "##[" anywhere in one.
    return colons.sub(r"\1: ", f"\n{text}")[1:].replace("##[", "## [")


def _changing_only_lines_that_need_it(text: str, change: Callable[[str], str]) -> str:
    """Applies the change to the plain text, since a colour in mid-word could hide a secret."""
    plain = _plain(text)
    changed = change(plain)
    if plain is text or changed == plain:
        return changed if plain is text else text
    lines = zip(*(each.split("\n") for each in (text, plain, changed)), strict=True)
    return "\n".join(given if before == after else after for given, before, after in lines)


def _as_annotation(text: str) -> tuple[str, str]:
    """Splits the text into what fits in an annotation, and what follows it as plain lines."""
    if len(text.encode()) <= _LONGEST_ANNOTATION:
        return text, ""
    fitting = text.encode()[: _LONGEST_ANNOTATION - len(_GOES_ON)].decode(errors="ignore")
    whole_lines = fitting.rpartition("\n")[0]
    rest = text[len(whole_lines) :] if whole_lines else f"\n{text}"
    return (whole_lines or fitting) + _GOES_ON, rest
