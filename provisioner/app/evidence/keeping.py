"""Writing the summary and the evidence, however the step ends."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from provisioner.app.evidence.markdown import add_to_the_summary
from provisioner.app.evidence.record import Record, make_record, with_each_message
from provisioner.app.evidence.summary import summary_of
from provisioner.app.prepare import Process
from provisioner.errors import InputError, explain
from provisioner.lifecycle.journal import Journal
from provisioner.lifecycle.prices import await_prices
from provisioner.runtime.files import open_new
from provisioner.runtime.text.fields import Fields

_PRICES_WITHIN_S = 2


@contextmanager
def keeping_evidence(mode: str, inputs: Fields, process: Process) -> Iterator[None]:
    began_at, folder, error = process.clock.now(), None, None

    def keep(journal: Journal) -> None:
        try:
            _keep(mode, replace(process, journal=journal), folder, began_at, error)
        except Exception as failure:  # Evidence must not change the step's result.
            message = str(failure) if isinstance(failure, OSError) else explain(failure)
            process.log.warn(f"The summary or the evidence could not be written: {message}")

    try:
        try:
            folder = _folder(inputs)
        except InputError as problem:
            if mode != "stop":
                raise
            process.log.warn(str(problem))  # This is no reason to leave a machine running.
        process.journal.folder, process.journal.keep_part = folder, keep
        process.journal.has_summary = bool(process.environ.get("GITHUB_STEP_SUMMARY"))
        process.journal.keeps_prices = bool(folder) or process.journal.has_summary
        yield
    except Exception as failure:
        error = explain(failure) if str(failure) else "It was called off."
        raise
    finally:
        keep(process.journal)


def _folder(inputs: Fields) -> Path | None:
    name = inputs.text("evidence-dir")
    if name is None:
        return None
    try:
        folder = Path(name).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise inputs.wrong(
            "evidence-dir", name, f"a folder that can be written ({cause})"
        ) from None
    return folder


def _keep(
    mode: str, process: Process, folder: Path | None, began_at: float, error: str | None
) -> None:
    journal, now = process.journal, process.clock.now()
    await_prices(journal, 0 if process.interrupt.name else _PRICES_WITHIN_S)
    made = make_record(mode, journal, process.environ, began_at=began_at, ended_at=now, error=error)
    record: Record = with_each_message(made, process.log.redact)
    try:
        if folder is not None:
            histories = {history.machine.id: history for history in journal.histories}
            for machine in record["machines"]:
                history = histories[machine["id"]]
                machine["console"] = history.log_file
                if history.console and not history.log_file:
                    stem, text = (
                        f"{mode}-{machine['id']}",
                        process.log.redact_output(history.console),
                    )
                    machine["console"] = _write_new(folder, stem, ".log", text)
            _write_new(folder, mode, ".json", json.dumps(record, indent=2) + "\n")
    finally:
        add_to_the_summary(process.environ, summary_of(record))


def _write_new(folder: Path, stem: str, suffix: str, text: str) -> str:
    with open_new(folder, stem, suffix) as file:
        file.write(text)
    return Path(file.name).name
