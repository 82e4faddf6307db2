"""The parts of a job summary, in which nobody's text can act as Markdown or HTML."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from provisioner.lifecycle.supply.refusals import REFUSAL_HEADS
from provisioner.runtime.clock import format_duration
from provisioner.runtime.tables import cells_of

# GitHub drops a summary of over 1 MiB. The evidence has everything.
_MOST_BYTES_A_TABLE = 250_000
_LONGEST_CELL = 400
_MOST_LINES = 40
# An underscore inside a word is plain text, and common in labels.
_MARKUP = re.compile(r"[&<>|`*~$\[\]\\@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def add_to_the_summary(environ: Mapping[str, str], markdown: str) -> None:
    if path := environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(markdown)


def opening(mode: str, seconds: float, error: str | None) -> list[str]:
    """Returns the heading, and the reason for a failure."""
    outcome = "done" if error is None else "failed"
    heading = f"### provisioner {mode}: {outcome} in {format_duration(seconds)}"
    return [heading, f"**Why:** {message(error)}"] if error else [heading]


def message(plain: str) -> str:
    """Returns a message of several lines. A table of refusals in it becomes a real table."""
    lines, parts, room = plain.splitlines(), [], _MOST_LINES
    while lines and room > 0:
        prose = list(takewhile(lambda line: cells_of(line) != [*REFUSAL_HEADS], lines))[:room]
        parts.append("<br>".join(map(text, prose)))
        lines, room = lines[len(prose) :], room - len(prose)
        if lines and room > 0:
            rows = list(takewhile(lambda row: len(row) == len(REFUSAL_HEADS), map(cells_of, lines)))
            parts.append(table([head.capitalize() for head in REFUSAL_HEADS], rows[1:]))
            lines = lines[len(rows) :]
    if lines:
        parts.append(f"{len(lines)} more lines are in the step's log.")
    return "\n\n".join(parts)


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines, size = [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"], 0
    for number, row in enumerate(rows):
        lines.append(f"| {' | '.join(map(text, row))} |")
        if (size := size + len(lines[-1].encode())) > _MOST_BYTES_A_TABLE:
            lines[-1] = f"\n{len(rows) - number} more rows are left out."
            break
    return "\n".join(lines)


def text(plain: str) -> str:
    line = " ".join(plain.split())
    line = line if len(line) <= _LONGEST_CELL else f"{line[:_LONGEST_CELL]}..."
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", line)
