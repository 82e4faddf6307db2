"""The job summaries of doctor and reap, which keep no record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from provisioner.app.evidence.markdown import add_to_the_summary, message, opening, table
from provisioner.app.prepare import Process
from provisioner.errors import ProvisionerError, explain
from provisioner.lifecycle.context import Context
from provisioner.model import Check, Machine
from provisioner.model.spend import Month
from provisioner.runtime.log import Log
from provisioner.runtime.threads import call_within

if TYPE_CHECKING:
    from provisioner.lifecycle.reap import ReapResult

_SPENDING_WITHIN_S = 30


class Findings:
    """This collects what a step has found out, as the parts of its summary."""

    def __init__(self, log: Log, *, is_shown: bool) -> None:
        self._is_shown = is_shown
        self._log = log
        self.parts: list[str] = []

    def add_checks(self, checks: Sequence[Check]) -> None:
        rows = [(check.status.value, check.name, check.detail, check.fix) for check in checks]
        self._add_table(("Result", "Check", "Found", "Fix"), rows)

    def add_reaped(self, reaped: ReapResult, *, dry_run: bool) -> None:
        if dry_run:
            self.parts.append("This was a dry run, which changed nothing.")
        if not reaped.verdicts:
            self.parts.append("No leased machine was found.")
        rows = []
        # Those that are ended matter most, and a long table is cut.
        for verdict in sorted(reaped.verdicts, key=lambda verdict: not verdict.end):
            subject = verdict.subject
            named = str(subject) if isinstance(subject, Machine) else f"runner {subject.name}"
            rows.append(("end" if verdict.end else "spare", named, verdict.reason))
        self._add_table(("Verdict", "Machine or registration", "Why"), rows)
        stranded = [(item.run_id, item.job.name, item.outcome) for item in reaped.queued]
        self._add_table(("Run", "Job that waits for no machine", "What next"), stranded)

    def add_spending(self, context: Context) -> None:
        if not (self._is_shown and context.settings.store) or context.interrupt.name:
            return
        # These are loaded late, so that other steps do not pay for them.
        from provisioner.app import spend_report
        from provisioner.lifecycle.spend.report import Grouping, spending

        read = partial(spending, context, Month.of(context.clock.now()), Grouping.WORKFLOW)
        try:
            found = call_within(_SPENDING_WITHIN_S, "The store", read)
        except ProvisionerError as error:  # No teardown depends on the store.
            self.parts.append(message(self._log.redact(f"The spending cannot be read. {error}")))
            return
        heads, *rows = spend_report.table_of(found)
        self.parts += ["#### Spending", message(spend_report.headline(found))]
        self._add_table(heads, rows)
        self.parts.append(message("\n".join(spend_report.notes(found))))

    def _add_table(self, heads: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if rows:
            self.parts.append(table(heads, [list(map(self._log.redact, row)) for row in rows]))


@contextmanager
def summarizing(mode: str, process: Process) -> Iterator[Findings]:
    """Writes the summary however the step ends, if it runs in a workflow."""
    findings = Findings(process.log, is_shown=bool(process.environ.get("GITHUB_STEP_SUMMARY")))
    began_at, error = process.clock.now(), None
    try:
        yield findings
    except Exception as failure:
        error = process.log.redact(explain(failure)) if str(failure) else "It was called off."
        raise
    finally:
        parts = [*opening(mode, process.clock.now() - began_at, error), *findings.parts]
        parts += map(message, process.journal.remarks)
        try:
            add_to_the_summary(process.environ, "\n\n".join(parts) + "\n\n")
        except OSError as failure:  # A summary must not change the step's result.
            process.log.warn(f"The summary could not be written: {failure}")
