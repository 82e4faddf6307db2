"""Parses JSON or YAML into a tree whose leaves are all text, so that a label like 007 survives."""

import codecs
import json
from pathlib import Path

from provisioner.errors import InputError
from provisioner.runtime.text.tree import (
    MAX_BYTES,
    MAX_DEPTH,
    Tree,
    UnquotedText,
    Unreadable,
    mapping_of,
    too_deep,
)

# This is more than any file that is within its own limit, even in UTF-16.
LONGEST_FILE = 1_000_000


def read_start(path: Path) -> bytes:
    """Reads no more of a file than decode needs, to accept it or to refuse it."""
    with path.open("rb") as file:
        return file.read(LONGEST_FILE + 1)


def decode(name: str, data: bytes) -> str:
    """Decodes UTF-8, or the UTF-16 that PowerShell writes."""
    if len(data) > LONGEST_FILE:
        raise InputError(f"{name} is over 1 MB.", "Check that it is the right file, or shorten it.")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text.", "Save it as UTF-8.") from None


def read_tree(name: str, text: str) -> Tree:
    try:
        if len(text.encode(errors="replace")) > MAX_BYTES:
            raise Unreadable(f"it is over {MAX_BYTES // 1000} KB.", "Shorten it")
        tree = _read(text.lstrip("\ufeff"))
        # This undoes a toJSON() of text that was JSON already.
        return _read(tree) if isinstance(tree, str) and is_collection(tree) else tree
    except RecursionError:
        problem = too_deep()
    except Unreadable as error:
        problem = error
    raise InputError(f"{name} cannot be read: {problem.cause}", f"{problem.remedy}.")


def is_collection(text: str) -> bool:
    text = text.strip()
    return text[:1] + text[-1:] in ("[]", "{}")


def _read(text: str) -> Tree:
    try:
        data = json.loads(
            text,
            parse_int=UnquotedText,
            parse_float=UnquotedText,
            parse_constant=str,
            object_pairs_hook=mapping_of,
        )
    except ValueError:
        pass
    else:
        return _from_json(data, 0)
    # The YAML library is slow to load, and JSON does not need it.
    from provisioner.runtime.text.yaml_text import read_yaml

    return read_yaml(text)


def _from_json(data: object, depth: int) -> Tree:
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(data, dict):
        return {key: _from_json(value, depth + 1) for key, value in data.items()}
    if isinstance(data, list):
        return [_from_json(item, depth + 1) for item in data]
    if isinstance(data, bool):
        return UnquotedText(str(data).lower())
    return data if isinstance(data, str) else None
