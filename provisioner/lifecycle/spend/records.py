"""The record of each machine that has ended.

A day's records are the lines of one object, so that a month can be read in 31 calls. A machine that
ran in two months has a line in each.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from provisioner.lifecycle.context import Context
from provisioner.model.spend import DAY_S, Charge, Month, Unreadable, day_of, parse
from provisioner.model.store import SPEND_FOLDER
from provisioner.runtime.threads import gather


def write_records(context: Context, charges: Sequence[Charge]) -> list[Charge]:
    """Returns the records as they now stand. Of two that saw a machine end, the first counts."""
    standing = _add(context, [(_key(charge.reserved_at), charge) for charge in charges])
    later = [(_key(m.begins_at), c) for c in standing for m in list(c.months())[1:]]
    _add(context, later)
    return standing


def read_records(context: Context, month: Month) -> tuple[list[Charge], list[str]]:
    """Returns the month's records, and a sentence for each that cannot be read."""
    begins_at, ends_at = map(int, month.span)
    keys = list(map(_key, range(begins_at, min(ends_at, int(context.clock.now()) + DAY_S), DAY_S)))
    charges, problems = [], []
    for key, text in zip(keys, gather(context.store().read, keys), strict=True):
        for number, line in enumerate(text.splitlines(), 1):
            try:
                charges.append(Charge.read(parse(line)))
            except Unreadable as error:
                problems.append(f"Line {number} of {context.settings.store}/{key} {error.cause}.")
    return charges, problems


def _key(moment: float) -> str:
    return f"{SPEND_FOLDER}/{day_of(moment)}.jsonl"


def _add(context: Context, filed: Sequence[tuple[str, Charge]]) -> list[Charge]:
    by_key: dict[str, list[Charge]] = defaultdict(list)
    for key, charge in filed:
        by_key[key].append(charge)
    standing: dict[str, Charge] = {}

    def with_lines(charges: list[Charge], text: str) -> str:
        lines = text.splitlines()
        for charge in charges:
            earlier = next(_records_of(charge.name, lines), None) if charge.name in text else None
            standing[charge.name] = earlier or charge
            if earlier is None:
                lines.append(json.dumps(charge.as_stored(), separators=(",", ":")))
        return "".join(f"{line}\n" for line in lines)

    for key, charges in by_key.items():
        context.store().change(key, partial(with_lines, charges))
    return list(standing.values())


def _records_of(name: str, lines: Sequence[str]) -> Iterator[Charge]:
    for line in (line for line in lines if f'"{name}"' in line):
        with suppress(Unreadable):
            if (charge := Charge.read(parse(line))).name == name:
                yield charge
