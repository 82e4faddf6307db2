"""Makes a file of evidence without overwriting another."""

import itertools
import re
from contextlib import suppress
from pathlib import Path
from typing import TextIO


def open_new(folder: Path, stem: str, suffix: str) -> TextIO:
    """Opens a file under an unused name, because several steps can share a folder."""
    stem, numbers = re.sub(r"[^\w.-]", "-", stem), itertools.count(2)
    name = stem + suffix
    while True:
        with suppress(FileExistsError):
            return (folder / name).open("x", encoding="utf-8", newline="")
        name = f"{stem}-{next(numbers)}{suffix}"
