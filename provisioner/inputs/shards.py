"""Reads test-matrix. Each row that names an entry gets one machine, under a label of its own."""

import hashlib
import json
import math
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from provisioner.errors import InputError
from provisioner.model import Request, StartRequests
from provisioner.model.lease import MANUAL, Run, Shard
from provisioner.runtime.text.fields import Fields, Warn, as_list, canonical, quote_value, trim
from provisioner.runtime.text.tree import Tree, UnquotedText

_EXAMPLE = '{include: [{shard: 1, runner: "my-gpu"}]}'


def read_shards(inputs: Fields, entries: Sequence[Request], run: Run, warn: Warn) -> StartRequests:
    """Returns the shards' requests. An entry that no row names gets no machine."""
    others, rows = _split(inputs)
    # The same text gives the same labels, unless there is no run to tell two starts apart.
    seed = secrets.token_hex() if run.id == MANUAL else inputs.verbatim("test-matrix")
    first_mark = int(hashlib.sha256(seed.encode()).hexdigest(), 16)
    requests = []
    for number, row in enumerate(rows, 1):
        key = next((key for key in row if canonical(key) == "runner"), "")
        if entry := _entry_named(row.get(key), entries, number):
            if entry.count > 1:
                warn(f"'count' of {entry.label!r} is ignored: each shard gets one runner.")
            shard = Shard(entry.label, run, number, f"{(first_mark + number) % 0x10000:04x}")
            sources = [replace(s, setup=replace(s.setup, as_service=False)) for s in entry.sources]
            requests.append(
                replace(entry, sources=tuple(sources), count=1, one_job=True, shard=shard)
            )
            row[key] = str(shard)
    if rows and entries and not requests:
        labels = ", ".join(repr(entry.label) for entry in entries)
        warn(f"No row of 'test-matrix' has a 'runner' among {labels}, so no machine is started.")
    return StartRequests(requests, json.dumps(_typed({**others, "include": [*rows]})))


def _split(inputs: Fields) -> tuple[dict[str, Tree], list[dict[str, Tree]]]:
    tree = inputs.tree("test-matrix")
    matrix: dict[str, Tree] = tree if isinstance(tree, dict) else {"include": tree}
    key = next((key for key in matrix if canonical(key) == "include"), None)
    if key is None:
        raise inputs.error("test-matrix", "has no 'include'", f"Write it as {_EXAMPLE}")
    rows = []
    for number, row in enumerate(as_list(matrix.pop(key)), 1):
        if not isinstance(row, dict):
            raise InputError(
                f"test-matrix row {number} is {quote_value(row)}, not a mapping.",
                f"Write it as {_EXAMPLE}.",
            )
        rows.append(row)
    return matrix, rows


def _entry_named(runner: Tree, entries: Sequence[Request], number: int) -> Request | None:
    if not isinstance(runner, str):
        return None
    name = trim(runner).lower()
    named = [entry for entry in entries if entry.label.lower() == name] or [
        entry for entry in entries if name in map(str.lower, entry.labels)
    ]
    if len(named) > 1:
        raise InputError(
            f"test-matrix row {number}: 'runner' is {quote_value(runner)}, a label of {len(named)} "
            "entries of 'runs-on-list'.",
            "Give each entry a label of its own.",
        )
    return named[0] if named else None


def _typed(tree: Tree) -> object:
    """Restores numbers and truth values, unless that would turn 3.10 into 3.1."""
    if isinstance(tree, dict):
        return {key: _typed(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(_typed, tree))
    if isinstance(tree, UnquotedText):
        with suppress(ValueError, OverflowError, TypeError):
            value = json.loads(tree.lower())
            if json.dumps(value) == tree.lower() and math.isfinite(value):
                return value
    return tree
