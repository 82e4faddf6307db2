"""Finds the paths that a pattern of 'sync' matches."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path


def matches(root: Path, pattern: str) -> list[str]:
    """Returns the relative paths. A pattern that is the exact name of a file means that file.

    This is the shell's globbing, except that ** follows no link, so a loop of links cannot hang it.
    """
    if os.path.lexists(root / pattern):
        return [pattern]
    return sorted({str(path.relative_to(root)) for path in _walk(root, pattern.split("/"))})


def is_reached_inside(root: Path, name: str) -> bool:
    """Returns whether the way to the path stays in the root. The path itself may be any link."""
    return name == "." or Path(os.path.realpath((root / name).parent)).is_relative_to(
        root.resolve()
    )


def _walk(path: Path, parts: Sequence[str]) -> Iterator[Path]:
    if not parts:
        yield path
        return
    part, rest = parts[0], parts[1:]
    entries: list[os.DirEntry[str]] = []
    with suppress(OSError):  # A file, or a folder that cannot be read, has nothing to match.
        entries = [e for e in os.scandir(path) if part[0] == "." or e.name[0] != "."]
    if part != "**":
        for entry in entries:
            if entry.name == part or fnmatchcase(entry.name, part):
                yield from _walk(Path(entry), rest)
        return
    if rest:
        yield from _walk(path, rest)
    for entry in entries:
        if not rest:
            yield Path(entry)
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(Path(entry), parts)
