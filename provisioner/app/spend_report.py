"""A month's spending as text, as JSON, as CSV and as rows for a job summary."""

import csv
import io
import re
from typing import Any

from provisioner.lifecycle.spend.books import WARNING_SHARE
from provisioner.lifecycle.spend.report import Spending, Total
from provisioner.model.spend import dollars
from provisioner.runtime.tables import format_table

LIST_PRICES = (
    "These are list prices in US dollars, without disks, traffic, storage, tax or discounts."
)
_EIGHTHS = " ▏▎▍▌▋▊▉"
_LONGEST_BAR, _LONGEST_NAME = 30, 40


def describe(found: Spending) -> dict[str, Any]:
    return {
        "month": str(found.month),
        "by": found.by.value,
        "budget-usd": found.budget,
        "projected-usd": found.projected_usd and round(found.projected_usd, 2),
        "reserved-usd": round(found.reserved_usd, 2),
        "total": _figures(found.total),
        "rows": [{"name": name, **_figures(total)} for name, total in found.rows.items()],
        "notes": notes(found),
    }


def as_csv(found: Spending) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([found.by.value, *_figures(found.total)])
    for name, total in found.rows.items():
        # A spreadsheet would take a name that begins with one of these signs for a formula.
        writer.writerow([re.sub(r"^(?=\s*[-=+@])", "'", name), *_figures(total).values()])
    return text.getvalue().rstrip("\n")


def as_text(found: Spending, width: int | None) -> str:
    """The bars are drawn only for a terminal, whose width is given."""
    heads, *rows = table_of(found)
    lines = format_table([[head.upper() for head in heads], *rows]).split("\n") if rows else []
    if width and lines and (most := max(total.usd for total in found.rows.values())):
        used = max(map(len, lines)) + 2
        room = max(0, min(_LONGEST_BAR, width - used))
        for number, total in enumerate(found.rows.values(), 1):
            whole, part = divmod(round(8 * room * total.usd / most), 8)
            lines[number] = (lines[number].ljust(used) + "█" * whole + _EIGHTHS[part]).rstrip()
    return "\n\n".join(filter(None, [headline(found), "\n".join(lines), "\n".join(notes(found))]))


def headline(found: Spending) -> str:
    usd, budget, projected = found.total.usd, found.budget, found.projected_usd
    if projected is None:
        return f"{found.month}: {dollars(usd)} was spent."
    if budget is None:
        course = f"on course for {dollars(projected)}"
        return f"{found.month}: {dollars(usd)} is spent, {course}. There is no budget."
    said = (
        f"{found.month}: {dollars(usd)} of the budget of {dollars(budget)} is spent, on course for "
        f"{dollars(projected)}."
    )
    if budget and usd >= WARNING_SHARE * budget:
        return f"{said} That is {usd / budget:.0%} already."
    return f"{said} The budget will stop launches before then." if projected > budget else said


def table_of(found: Spending) -> list[list[str]]:
    """Returns the heads and the rows."""
    rows = [*found.rows.items(), *[("total", found.total)] * (len(found.rows) > 1)]
    return [
        [found.by.value.title(), "USD", "Machines", "Hours", "In jobs", "Spot saved"],
        *(
            [
                name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}...",
                f"{total.usd:,.2f}",
                f"{total.machines:,}",
                f"{total.hours:,.1f}",
                "?" if total.share_in_jobs is None else f"{total.share_in_jobs:.0%}",
                f"{total.spot_saved_usd:,.2f}",
            ]
            for name, total in rows
        ),
    ]


def notes(found: Spending) -> list[str]:
    counts = {
        f"Machines not yet seen to end, which may add {dollars(found.reserved_usd)}": found.running,
        "Machines that may have ended sooner than they are counted": found.inexact,
        "Machines that have no known price, and are missing from the dollars": found.unpriced,
    }
    told = [f"{what}: {count:,}." for what, count in counts.items() if count]
    more = f"So it is with {len(found.problems) - 10:,} more lines." * (len(found.problems) > 10)
    return [*told, *found.problems[:10], *filter(None, [more]), LIST_PRICES]


def _figures(total: Total) -> dict[str, float | None]:
    return {
        "usd": round(total.usd, 2),
        "machines": total.machines,
        "machine-hours": round(total.hours, 2),
        "share-in-jobs": total.share_in_jobs and round(total.share_in_jobs, 3),
        "spot-saved-usd": round(total.spot_saved_usd, 2),
    }
