"""Doctor, as the action and the command both run it: the checks, and then any live trial."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from provisioner.app.evidence import summarizing
from provisioner.app.prepare import Process, fail_on, is_dry_run, prepare_doctor
from provisioner.app.report import checks_text, failed_checks
from provisioner.errors import InputError
from provisioner.inputs import keys, machulav
from provisioner.inputs.list_file import DEFAULT_LIST
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.doctor import run_checks
from provisioner.lifecycle.live import as_trial, prove
from provisioner.lifecycle.quotes import Quote, quote
from provisioner.lifecycle.supply.walk import plan
from provisioner.model import Check, CheckStatus, Request
from provisioner.model.lease import is_made_up
from provisioner.runtime.clock import format_duration
from provisioner.runtime.text.fields import Fields

_SAY_WHAT_TO_LAUNCH = ("runs-on-list", "gpu", "ec2-instance-type")


class Doctor:
    """This is the action's doctor. The command's asks before it spends, and can print JSON."""

    def __init__(self, inputs: Fields, process: Process) -> None:
        self.inputs = inputs
        self.process = process
        self.checks: list[Check] = []

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()

    def show(self, text: str) -> None:
        self.process.log.info(text)

    def confirm(self) -> None:
        """Raises unless the user agrees to spend. A workflow has agreed by asking for it."""

    def run(self) -> None:
        with summarizing("doctor", self.process) as findings:
            try:
                self._examine()
            finally:
                findings.add_checks(self.checks)
            fail_on(failed_checks(self.checks))

    def _examine(self) -> None:
        inputs, is_live = self.inputs, self.inputs.flag("live", False)
        has_a_file = Path(self.process.environ.get("GITHUB_WORKSPACE", ""), DEFAULT_LIST).is_file()
        if (is_live or has_a_file) and not any(name in inputs for name in _SAY_WHAT_TO_LAUNCH):
            inputs = Fields(inputs.where, inputs.values | {"runs-on-list": DEFAULT_LIST})
        with self.working():
            context, area, entries = prepare_doctor(inputs, self.process)
        entries = machulav.with_input_names(inputs, entries)
        if is_live:
            entries = _chosen(inputs, entries)
        self._add(lambda: run_checks(context, area, entries))
        if is_live and failed_checks(self.checks):
            why = "nothing is launched while a check fails"
            self._add(lambda: [Check("live", CheckStatus.NOT_CHECKED, why)])
        elif is_live:
            self._prove(context, entries)

    def _prove(self, context: Context, entries: Sequence[Request]) -> None:
        with self.working():
            with context.log.muted():  # Pricing the trials gives the same warnings.
                trials = context.interrupt.run(
                    "Doctor", lambda: [as_trial(context, entry) for entry in entries]
                )
            quoted = context.interrupt.run("Doctor", lambda: _quotes(context, trials))
        names = [
            f"entry {number}" if is_made_up(entry.label) else entry.name
            for number, entry in enumerate(entries, 1)
        ]
        for name, quotes in zip(names, quoted, strict=True):
            context.log.info(_plan_text(name, quotes))
        if is_dry_run(self.inputs):
            context.log.info("This was a dry run: nothing was launched or registered.")
            return
        self.confirm()
        for name, trial in zip(names, trials, strict=True):
            self._add(partial(prove, context, name, trial))
            context.interrupt.check("Doctor")

    def _add(self, find: Callable[[], list[Check]]) -> None:
        with self.working():
            checks = find()
        self.checks += checks
        self.show(checks_text(checks))


def _chosen(inputs: Fields, entries: list[Request]) -> list[Request]:
    if not entries:
        raise InputError(
            "A live check needs a machine to start, and no entry names one.",
            f"Give an entry a 'gpu', or set {inputs.front_end.name_of('gpu')}.",
        )
    labels = keys.LABEL_INPUT.read(inputs)
    for label in labels:
        if not any(_has(entry, label) for entry in entries):
            known = ", ".join(entry.label for entry in entries)
            raise inputs.wrong("label", label, f"the label of an entry: {known}")
    return [e for e in entries if not labels or any(_has(e, label) for label in labels)]


def _has(entry: Request, label: str) -> bool:
    return label.lower() in map(str.lower, entry.labels)


def _quotes(context: Context, trials: Sequence[Request]) -> list[list[Quote]]:
    return [quote(context, offers).quotes for _, offers in plan(context, trials)]


def _plan_text(name: str, quotes: Sequence[Quote]) -> str:
    if not quotes:
        return f"For {name}, no offer is within the entry's limits."
    first = quotes[0]
    lines = [f"For {name}, the live check starts {first}."]
    dearest = max(quotes, key=lambda q: math.inf if q.usd_per_hour is None else q.usd_per_hour)
    if dearest.usd_per_hour != first.usd_per_hour:
        lines.append(f"  If that is refused it tries dearer ones, up to {dearest}.")
    lifetime = format_duration(first.offer.lifetime_s)
    lines.append(f"  It is stopped once its runner is online, and ends itself after {lifetime}.")
    return "\n".join(lines)
