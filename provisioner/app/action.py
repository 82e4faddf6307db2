"""Runs a step of GitHub Actions, with inputs from the environment and outputs to GitHub's file.

Each mode imports its own code, so that a step loads no more than it runs.
"""

import json
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from provisioner.app.evidence import keeping_evidence, summarizing
from provisioner.app.prepare import (
    Process,
    cleaning_despite_bad_settings,
    connect,
    fail_on,
    is_dry_run,
    prepare_reap,
    prepare_run,
    prepare_start,
    prepare_stop,
)
from provisioner.app.report import machine_outputs
from provisioner.backends.ec2.source import EC2
from provisioner.errors import InputError, ProvisionerError, exit_status, explain
from provisioner.inputs import keys, machulav
from provisioner.inputs.status import read_status
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.leftovers import stop_command
from provisioner.model import Place, Request
from provisioner.runtime.log import Log
from provisioner.runtime.signals import GRACE_S
from provisioner.runtime.text.fields import Fields, Form


def run_step() -> int:
    """Runs the step, and returns its exit status."""
    process = Process(environ=os.environ, log=Log(sys.stdout, annotate=True))
    with process.interrupt.listening():
        try:
            run_action(process)
        except Exception as error:
            process.log.error(explain(error))
            return exit_status(error)
    return 0


def run_action(process: Process) -> None:
    inputs = _inputs(process.environ)
    modes = {
        "start": _start,
        "stop": _stop,
        "serve": _serve,
        "run": _run,
        "reap": _reap,
        "doctor": _doctor,
        "status": _status,
    }
    given = inputs.text("mode", Form("(?ai)" + "|".join(modes), f"one of {', '.join(modes)}"))
    mode = (given or "start").lower()
    kept = mode in ("start", "stop", "serve", "run")
    with process.cleanup, keeping_evidence(mode, inputs, process) if kept else nullcontext():
        modes[mode](inputs, process)


def _start(inputs: Fields, process: Process) -> None:
    from provisioner.lifecycle.start import start

    dry_run = is_dry_run(inputs)
    context, order = prepare_start(inputs, process)
    requests = machulav.with_input_names(inputs, order.requests)
    if not requests:
        say = process.log.info if "runs-on-list" in inputs else process.log.warn
        say("The inputs name no machine, so none is started.")
    if dry_run:
        # A dry run outputs no label, because a job that was sent to it would queue for a day.
        _show_plan(context, "start", requests)
        _write_outputs(process, machine_outputs([]))
        return
    # The label goes out first, so that it can reach stop even if this step does not finish.
    _write_outputs(process, {"label": requests[0].label if requests else ""})
    matrix = {"matrix": order.matrix} if order.matrix else {}
    start(context, requests, lambda up: _write_outputs(process, machine_outputs(up) | matrix))


def _serve(inputs: Fields, process: Process) -> None:
    from provisioner.app.serving import Serving

    serving = Serving(inputs, process)
    if serving.is_dry_run:
        _show_plan(serving.context, "serve", serving.options.entries)
    else:
        serving.run()


def _run(inputs: Fields, process: Process) -> None:
    from provisioner.lifecycle.run import run

    context, request, work = prepare_run(inputs, process)
    if is_dry_run(inputs):
        _show_plan(context, "run", [request])
        return
    _write_outputs(process, {"label": request.label})
    run(context, request, work)


def _show_plan(context: Context, mode: str, requests: Sequence[Request]) -> None:
    from provisioner.app.offer_tables import DryRun

    context.log.info(DryRun.of(context, mode, requests).text)


def _reap(inputs: Fields, process: Process) -> None:
    from provisioner.lifecycle.reap import reap

    with summarizing("reap", process) as findings, cleaning_despite_bad_settings(process):
        context, asked = prepare_reap(inputs, process)
        reaped = reap(context, asked)
        findings.add_reaped(reaped, dry_run=asked.dry_run)
        findings.add_spending(context)
        fail_on(reaped.problems)


def _status(inputs: Fields, process: Process) -> None:
    # This mode calls no cloud, so an AWS key without its secret is no error here.
    context = connect(inputs.without(*keys.LOGIN_INPUTS), process)
    status = read_status(inputs, process.environ)
    message = f"{status.context!r} of {status.sha} to {status.state}. {status.description}"
    if is_dry_run(inputs):
        process.log.info(f"Would set {message}")
        return
    process.interrupt.run(
        "Status", lambda: context.github.runs.post_status(status), grace_s=GRACE_S
    )
    process.log.info(f"Set {message}")


def _doctor(inputs: Fields, process: Process) -> None:
    from provisioner.app.doctor import Doctor

    Doctor(inputs, process).run()


def _stop(inputs: Fields, process: Process) -> None:
    from provisioner.lifecycle.stop import stop

    dry_run = is_dry_run(inputs)
    context = None
    try:
        with cleaning_despite_bad_settings(process):
            context, selection = prepare_stop(inputs, process)
            if not (selection.is_empty and process.bad_settings.errors):
                stop(context, selection, dry_run=dry_run)
    except InputError as error:
        if context is None:
            raise
        command = stop_command(context.settings, [Place(EC2, "all")])
        raise InputError(f"{error}\nTo end every machine of this run, run: {command}") from None
    finally:
        try:
            _write_outputs(process, {"interrupted": json.dumps(process.journal.was_preempted)})
        except ProvisionerError as error:  # The machines matter, and they have been dealt with.
            process.log.warn(str(error))


def _inputs(environ: Mapping[str, str]) -> Fields:
    try:
        given = json.loads(environ.get("PROVISIONER_INPUTS", ""))
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise InputError(
            "PROVISIONER_INPUTS is not a JSON object.",
            "action.yml sets it to the step's inputs; in a terminal, use 'provisioner start' or "
            "'provisioner stop'.",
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
            f"GITHUB_OUTPUT ({path}) cannot be written: {error.strerror}.",
            "Point it at a file that can be.",
        ) from None
