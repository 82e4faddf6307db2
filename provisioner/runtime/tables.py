"""Formats rows as a table in plain text."""

from collections.abc import Sequence

_GAP = "  "


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Returns the table. It is never cut or wrapped to fit, since ids are there to be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(_GAP.join(map(str.ljust, row, widths)).rstrip() for row in rows)


def cells_of(line: str) -> list[str]:
    """Reads a line of a table back. No cell may be empty, or have two spaces in a row."""
    return [cell.strip() for cell in line.split(_GAP) if cell.strip()]


def fit_table(rows: Sequence[Sequence[str]], width: int, movable: Sequence[str]) -> str:
    """Returns a table no wider than the width, unless one cell is. The first row has the heads.

    The movable columns leave in their order until it fits, and go on lines under each row.
    """
    heads, moved = list(rows[0]), set[str]()

    def lines() -> list[str]:
        kept = [[c for h, c in zip(heads, row, strict=True) if h not in moved] for row in rows]
        return format_table(kept).split("\n")

    for head in movable:
        if max(map(len, lines())) > width:
            moved.add(head)
    first, *others = lines()
    text = [first]
    for line, row in zip(others, rows[1:], strict=True):
        notes = [f"{h.lower()}: {cell}" for h, cell in zip(heads, row, strict=True) if h in moved]
        text += [line, *_packed(notes, width)]
    return "\n".join(text)


def _packed(notes: Sequence[str], width: int) -> list[str]:
    lines: list[str] = []
    for note in notes:
        if lines and len(lines[-1] + _GAP + note) <= width:
            lines[-1] += _GAP + note
        else:
            lines.append(_GAP + note)
    return lines
