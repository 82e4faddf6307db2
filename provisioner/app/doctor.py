"""Doctor, as the action and the command both run it: the checks, and then any live trial."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path

from provisioner.app.evidence import summarizing
from provisioner.app.prepare import Process, fail_on, is_dry_run, prepare_doctor, read_remote
from provisioner.app.report import checks_text, failed_checks
from provisioner.errors import Denied, InputError, NotFound, Transient
from provisioner.github.transport import FEW_TRIES
from provisioner.inputs import keys, machulav
from provisioner.inputs.list_file import DEFAULT_LIST, is_from_a_file, path_in
from provisioner.lifecycle import workflow_labels
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.doctor import run_checks
from provisioner.lifecycle.live import as_trial, prove
from provisioner.lifecycle.quotes import Quote, quote
from provisioner.lifecycle.supply.walk import plan
from provisioner.model import Check, CheckStatus, Request
from provisioner.model.lease import is_made_up
from provisioner.runtime.clock import format_duration
from provisioner.runtime.text.fields import Fields
from provisioner.runtime.text.parse import decode, read_start

_SAY_WHAT_TO_LAUNCH = ("runs-on-list", "gpu", "ec2-instance-type")
_WORKFLOWS = ".github/workflows"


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
        every = entries = machulav.with_input_names(inputs, entries)
        if is_live:
            entries = _chosen(inputs, entries)
        is_file = bool(path_in(inputs)) or is_from_a_file(inputs)
        self._add(
            lambda: [
                *run_checks(context, area, entries),
                *(self._check_labels(context, every) if is_file and every else ()),
            ]
        )
        if is_live and failed_checks(self.checks):
            why = "nothing is launched while a check fails"
            self._add(lambda: [Check("live", CheckStatus.NOT_CHECKED, why)])
        elif is_live:
            self._prove(context, entries)

    def _check_labels(self, context: Context, entries: Sequence[Request]) -> list[Check]:
        def check() -> list[Check]:
            files = self._workflow_files(context)
            has_token = files and context.settings.token
            runners = context.github.all_runners(FEW_TRIES) if has_token else []
            return workflow_labels.check_labels(files, entries, runners) if files else []

        try:
            return context.interrupt.run("Doctor", check)
        except (Denied, Transient, InputError, OSError) as error:
            return [Check(workflow_labels.NAME, CheckStatus.NOT_CHECKED, str(error))]

    def _workflow_files(self, context: Context) -> dict[str, str]:
        """Reads the clone's files, which may not be pushed yet, or else the repository's."""
        folder = Path(self.process.environ.get("GITHUB_WORKSPACE", ""), _WORKFLOWS)
        if folder.is_dir():
            found = {path.name: read_start(path) for path in sorted(folder.glob("*.y*ml"))}
        else:
            found = {}
            paths = [each.path for each in context.github.workflows.all(FEW_TRIES)]
            for path in (path for path in paths if path.startswith(_WORKFLOWS)):
                with suppress(NotFound):  # GitHub also lists the workflows of other branches.
                    data = read_remote(
                        context, context.settings.repository, path, context.settings.commit
                    )
                    found[Path(path).name] = data or b""
        return {name: decode(name, data) for name, data in found.items()}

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
