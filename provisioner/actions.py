"""The door from GitHub Actions: inputs from the environment, outputs to its file."""

import json
import secrets
from collections.abc import Mapping
from pathlib import Path

from provisioner.doctor import examine
from provisioner.errors import InputError, ProvisionerError
from provisioner.inputs.fields import Fields, Form
from provisioner.launch import plan, start
from provisioner.modes import (
    Process,
    fail_on,
    is_dry_run,
    prepare_doctor,
    prepare_start,
    prepare_stop,
    prepare_survey,
    spans_repositories,
)
from provisioner.reaper import reap
from provisioner.remedy import stop_command
from provisioner.report import checks_text, failed_checks, machine_outputs, plan_text
from provisioner.selection import Rest
from provisioner.teardown import stop


def run_action(process: Process) -> None:
    inputs = _inputs(process.environ)
    modes = {"start": _start, "stop": _stop, "reap": _reap, "doctor": _doctor}
    mode = inputs.text("mode", Form("(?ai)" + "|".join(modes), f"one of {', '.join(modes)}"))
    modes[(mode or "start").lower()](inputs, process)


def _start(inputs: Fields, process: Process) -> None:
    dry_run = is_dry_run(inputs)
    context, requests = prepare_start(inputs, process)
    if not requests:
        say = process.log.info if "runs-on-list" in inputs else process.log.warn
        say("'runs-on-list' names no machine, so none is started.")
    if dry_run:
        # No label goes out: a job that was sent to it would queue for a day.
        process.log.info(plan_text(plan(context, requests)))
        _write_outputs(process, machine_outputs([]))
        return
    # The label goes out first, so that it can reach stop even if this step does not finish.
    _write_outputs(process, {"label": requests[0].label if requests else ""})
    _write_outputs(process, machine_outputs(start(context, requests)))


def _reap(inputs: Fields, process: Process) -> None:
    reaped = reap(
        *prepare_survey(inputs, process),
        all_repositories=spans_repositories(inputs),
        dry_run=is_dry_run(inputs),
    )
    fail_on(reaped.problems)


def _doctor(inputs: Fields, process: Process) -> None:
    checks = examine(*prepare_doctor(inputs, process))
    process.log.info(checks_text(checks))
    fail_on(failed_checks(checks))


def _stop(inputs: Fields, process: Process) -> None:
    dry_run = is_dry_run(inputs)
    try:
        prepared = prepare_stop(inputs, process)
    except InputError as error:
        # If the list is what is wrong, that must not save the machines that are named outright.
        others = {key: value for key, value in inputs.values.items() if key != "runs-on-list"}
        context, selection = prepare_stop(Fields(inputs.where, others), process)
        if selection.rest is Rest.LEAVE:
            stop(context, selection, dry_run=dry_run)
        command = stop_command(context.settings, ["all"])
        raise InputError(f"{error}\nTo end every machine of this run, run: {command}") from None
    stop(*prepared, dry_run=dry_run)


def _inputs(environ: Mapping[str, str]) -> Fields:
    try:
        given = json.loads(environ.get("PROVISIONER_INPUTS", ""))
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise InputError(
            "PROVISIONER_INPUTS is not a JSON object. action.yml sets it to the step's inputs; "
            "in a terminal, use 'provisioner start' or 'provisioner stop'."
        )
    return Fields(
        "Input",
        {
            name: value if isinstance(value, str | None) else json.dumps(value)
            for name, value in given.items()
        },
    )


def _write_outputs(process: Process, outputs: Mapping[str, str]) -> None:
    path = process.environ.get("GITHUB_OUTPUT")
    if not path:
        for name, value in outputs.items():
            process.log.info(f"Output {name}: {value}")
        return
    try:
        with Path(path).open("a", encoding="utf-8") as file:
            for name, value in outputs.items():
                delimiter = f"end-{secrets.token_hex(16)}"
                file.write(f"{name}<<{delimiter}\n{value}\n{delimiter}\n")
    except OSError as error:
        raise ProvisionerError(
            f"GITHUB_OUTPUT ({path}) cannot be written: {error.strerror}. "
            "Point it at a file that can be."
        ) from None
