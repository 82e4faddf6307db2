"""Removes secrets from text: the values that a step was given, and whatever looks like one.

Stop never saw the registration that start put on a machine, and GitHub masks nothing in a file.
"""

import re
from collections.abc import Collection, Iterable, Iterator

from provisioner.runtime.private_keys import Span, key_spans

# Every pattern begins with plain text, which is found as fast as a substring is. One pattern with
# all the choices in it would be many times slower.
_BY_FORM = [
    re.compile(pattern)
    for pattern in (
        r"gh[opsur]_[\w.-]{20,}",
        r"github_pat_\w{20,}",
        r"eyJ(?<!\weyJ)[\w+/=.-]{40,}",  # This is JSON in base64, as in a runner's config.
        # These are an AWS key's id, and a registration token.
        r"A(?<!\wA)(?:[KS]IA[A-Z0-9]{16}|[A-Z2-7]{28})\b",
    )
]
# Machine learning logs are full of "tokens", so only a long value after such a name is removed.
_VALUE = r"""("[^"\n]{8,}"|'[^'\n]{8,}'|[^\s"'@]{8,})"""
_IS = r"""(?:["']?=|["']: ?)"""
_KINDS_OF_KEY = "|".join(
    rf"(?<={kind}{joint}key)"
    for kind in ("api", "access", "secret", "private")
    for joint in ("", "[_-]")
)
# These are matched against the text in lower case.
_BY_NAME = [
    re.compile(f"{pattern}{_VALUE}".encode())
    for pattern in (
        rf"token(?:{_IS}|(?<=--token)[ \t])",
        rf"secret{_IS}",
        rf"passw(?:or)?d(?:{_IS}|(?<=--password)[ \t])",
        rf"jit_?config(?:{_IS}|(?<=--jitconfig)[ \t])",
        rf"key(?:{_KINDS_OF_KEY}){_IS}",
        r"authorization: (?:bearer|basic|token)[ \t]",
        r"://[^\s/:@]{1,100}:(?=[^\s/@]+@)",
    )
]


def without_secrets(text: str, known: Collection[str] = ()) -> str:
    """Replaces each secret with three stars. No line is removed, and nothing else changes."""
    parts: list[str] = []
    position = 0
    # All are found before any is replaced, so that one secret cannot break up another.
    for start, end in sorted(_spans(text, known)):
        if start > position or not parts:
            parts += [text[position:start], "***"]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _spans(text: str, known: Iterable[str]) -> Iterator[Span]:
    for secret in known:
        start = text.find(secret)
        while start >= 0:
            yield start, start + len(secret)
            start = text.find(secret, start + 1)
    for form in _BY_FORM:
        yield from (match.span() for match in form.finditer(text))
    # This keeps every character in its place, which lowering the text itself would not.
    lowered = text.encode("ascii", "replace").lower()
    for name in _BY_NAME:
        yield from (match.span(1) for match in name.finditer(lowered))
    yield from key_spans(text)
