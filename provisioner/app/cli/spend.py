"""The spend command, which shows where a month's money went."""

import shutil
import sys
from typing import Any

import click

from provisioner.app import prepare, spend_report
from provisioner.app.cli import flags
from provisioner.app.cli.invocation import invoked
from provisioner.errors import InputError
from provisioner.lifecycle.spend.report import Grouping, spending
from provisioner.model.spend import Month
from provisioner.runtime.text.fields import Fields, Form

_MONTH = Form(r"(?i)20[0-9]{2}[-/.](0?[1-9]|1[0-2])|last", "a month such as 2026-11, or last")
_NAMES = [each.value for each in Grouping]
_GROUPING = Form(f"(?ai){'|'.join(_NAMES)}", f"one of {', '.join(_NAMES)}")


@click.command()
@click.option("--month", metavar="YYYY-MM", help="Or last. [default: this month, in UTC]")
@click.option(
    "--by", metavar="WHAT", help="repository, workflow, entry or day. [default: workflow]"
)
@flags.store
@flags.profile
@click.option("--csv", is_flag=True, help="Print the rows as CSV.")
@flags.as_json
def spend(**options: Any) -> None:
    """Show what the store's machines have cost, at list prices.

    \b
    Examples:
      provisioner spend --store s3://BUCKET
      provisioner spend --month last --by day --csv
    """
    with invoked({"repository": None, **options}) as call:
        inputs = call.inputs
        if options["csv"] and options["json"]:
            raise InputError("Both --csv and --json were given.", "Give one.")
        month = _read_month(inputs, call.process.clock.now())
        by = Grouping((inputs.text("by", _GROUPING) or Grouping.WORKFLOW.value).lower())
        context = prepare.connect(inputs, call.process, any_repository=True)
        if context.settings.store is None:
            raise InputError(
                "The spending is kept in the store, and none is named.",
                "Give --store, or set PROVISIONER_STORE. 'gh variable get PROVISIONER_STORE' "
                "shows the one that init made.",
            )
        with call.working():
            found = context.interrupt.run("Spend", lambda: spending(context, month, by))
        if options["csv"]:
            for note in spend_report.notes(found):
                context.log.info(note)
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        text = spend_report.as_csv(found) if options["csv"] else spend_report.as_text(found, width)
        call.show(spend_report.describe(found), text)


def _read_month(inputs: Fields, now: float) -> Month:
    text, present = inputs.text("month", _MONTH), Month.of(now)
    if text is None:
        return present
    month = (
        Month.of(present.begins_at - 1) if text.isalpha() else Month(int(text[:4]), int(text[5:]))
    )
    if month > present:
        raise inputs.wrong("month", text, f"{present}, or an earlier month")
    return month
