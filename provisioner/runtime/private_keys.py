"""Finds the lines of private keys in a text, even behind a console's prefixes or cut in two.

A line that only mentions a key's marker is no key, and nothing after it is touched.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

Span = tuple[int, int]

_MARKER = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY( BLOCK)?-----")
# A key's lines have 64 to 76 characters, apart from its last.
_FULL_LINE = re.compile(r"[A-Za-z0-9+/=]{40,}")
_DIGEST = re.compile(r"[0-9a-f]+")
# A shorter word counts only if it is alone on its line, or alone after a log's prefix.
_LONE_WORD = re.compile(r"""(?:^|[:|>\]Z+] )\s*["']?([A-Za-z0-9+/=]+)(?:\\[rn]|["',\s])*$""")
# A key can also be on one line, with spaces or escapes where its line breaks were.
_INLINE_BODY = re.compile(r"(?:[ \t]|\\+[rn])*[A-Za-z0-9+/=]{16}(?:[A-Za-z0-9+/=]|\\+[rn/]|[ \t])*")
# Headers, and the lines of other programs, can come between the lines of a key.
_MOST_OTHER_LINES = 6


@dataclass
class _Key:
    spans: list[Span] = field(default_factory=list)
    is_open: bool = False  # The text ended while more of the key could still come.


def is_key_marker(line: str) -> bool:
    return _MARKER.fullmatch(line) is not None


def key_spans(text: str) -> Iterator[Span]:
    if "PRIVATE KEY" not in text:
        return
    covered_to = -1
    for marker in _MARKER.finditer(text):
        # An END with no BEGIN is what is left of a key when only a log's tail was kept.
        if marker.start() >= covered_to:
            spans = _key_at(text, marker).spans
            covered_to = max([covered_to, *(end for _, end in spans)])
            yield from spans


def unfinished_key_at(text: str) -> int | None:
    """Returns where a key begins whose end may be in text that is still to come."""
    if "PRIVATE KEY" not in text:
        return None
    begins = (marker for marker in _MARKER.finditer(text) if marker[1] == "BEGIN")
    return next((marker.start() for marker in begins if _key_at(text, marker).is_open), None)


def _key_at(text: str, marker: re.Match[str]) -> _Key:
    """Walks from a marker towards the key's other one."""
    forwards = marker[1] == "BEGIN"
    sure: list[Span] = []
    unsure: list[Span] = []  # These short words are part of the key if its other marker follows.
    if forwards and (inline := _INLINE_BODY.match(text, marker.end())):
        sure.append(inline.span())
    others = 0
    for number, (start, end) in enumerate(_lines_from(text, marker, forwards)):
        other = _MARKER.search(text, start, end)
        if other and other[1] != marker[1]:
            body = sure + unsure
            return _Key([marker.span(), *body, other.span()] if body else [])
        if number == 0:
            continue
        words = _FULL_LINE.finditer(text, start, end)
        if full := [word.span() for word in words if not _DIGEST.fullmatch(word[0])]:
            sure += full
            others = 0
            continue
        if word := _LONE_WORD.search(text[start:end]):
            span = (start + word.start(1), start + word.end(1))
            is_long = len(word[1]) >= 16
            # After a full line, this is the key's last one, unless it could be an ordinary word.
            is_last = forwards and sure and others == 0 and (is_long or word[1].endswith("="))
            (sure if is_last else unsure).append(span)
            if is_long:
                continue
        if (others := others + 1) > _MOST_OTHER_LINES:
            break
    if sure and not forwards:
        sure += [span for span in unsure if span[0] > sure[-1][0]]
    is_open = forwards and others <= _MOST_OTHER_LINES
    # With no other marker, this one may be a mere mention above some other secret, so it stays.
    return _Key(sure, is_open)


def _lines_from(text: str, marker: re.Match[str], forwards: bool) -> Iterator[Span]:
    """Yields the rest of the marker's own line, and then each line beyond it."""
    if forwards:
        start = marker.end()
        while start < len(text):
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            yield start, end
            start = end + 1
    else:
        end = marker.start()
        while end >= 0:
            start = text.rfind("\n", 0, end) + 1
            yield start, end
            end = start - 1
