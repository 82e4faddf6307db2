"""The stop command. It can reach any run of the repository, so it shows the machines and asks."""

import os
import sys
from dataclasses import replace

import click

from provisioner.app.cli.invocation import Invocation
from provisioner.app.prepare import connect_and_read, is_dry_run
from provisioner.app.report import describe_machine
from provisioner.errors import InputError, ProvisionerError
from provisioner.inputs.account import read_default_places
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.selectors import read_selection
from provisioner.lifecycle.stop import StopResult, stop
from provisioner.model.lease import MANUAL
from provisioner.model.selection import Selection, UnnamedMachines


def stop_by_hand(invocation: Invocation) -> None:
    inputs = invocation.inputs
    context, inputs = connect_and_read(inputs, invocation.process)
    # A mistake in what was typed fails at once, since a person is there to correct it.
    default_places = read_default_places(
        invocation.process.environ, invocation.process.bad_settings
    )
    selection = read_selection(inputs, default_places, BadSettings())
    selection = _widen(invocation, selection, in_workflow=context.settings.run.id != MANUAL)
    # The flag --run sets this variable for the rest of the command, so the real one is read.
    selection = replace(selection, ends_holds=not os.environ.get("GITHUB_RUN_ID"))
    dry_run = is_dry_run(inputs)
    if not dry_run and "yes" not in inputs:
        if not sys.stdin.isatty():
            raise InputError(
                "Stop asks before it ends anything, and has no terminal.", "Add --yes."
            )
        with invocation.working():
            shown = stop(context, selection, dry_run=True)
        if shown.ended or shown.registrations:
            click.confirm("Go ahead?", abort=True, err=True)
        elif not shown.in_doubt:
            return _finish(invocation, shown)
        selection = _only(selection, shown)
    with invocation.working():
        stopped = stop(context, selection, dry_run=dry_run)
    return _finish(invocation, stopped)


def _widen(invocation: Invocation, selection: Selection, *, in_workflow: bool) -> Selection:
    inputs = invocation.inputs
    named = [key for key in ("ec2-instance-id", "label", "runs-on-list") if key in inputs]
    selection = replace(selection, force="force" in inputs)
    if selection.ids:  # Beside an id, a list's entries that have no label only say where to look.
        selection = replace(selection, rest=UnnamedMachines.LEAVE)
    if "all" in inputs:
        if "run" in inputs or "ec2-instance-id" in named or "label" in named:
            raise InputError(
                "--all selects every machine.", "Drop it, or the ids, --label and --run."
            )
        return replace(selection, labels=frozenset(), rest=UnnamedMachines.END, any_run=True)
    if "run" in inputs:
        unnamed = not named or selection.rest is UnnamedMachines.END_UNLESS_NEEDED
        return replace(selection, rest=UnnamedMachines.END) if unnamed else selection
    if not named:
        raise InputError(
            "Nothing is selected.", "Give an instance id, --label, --file, --run or --all."
        )
    # An id selects its machine in any run. So does a label, unless a workflow is asking.
    by_id = bool(selection.ids) and not selection.labels
    any_run = by_id or not (in_workflow or "runs-on-list" in named)
    return replace(selection, any_run=any_run, ids_of_any_run=True)


def _only(selection: Selection, shown: StopResult) -> Selection:
    """Narrows the selection to what was shown, since a machine launched later was not agreed to."""
    places = dict.fromkeys([*selection.area.places, *(machine.place for machine in shown.ended)])
    return replace(
        selection,
        area=replace(selection.area, places=tuple(places)),
        approved=frozenset(machine.id for machine in shown.ended),
    )


def _finish(invocation: Invocation, stopped: StopResult) -> None:
    machines = {"ended": stopped.ended, "spared": stopped.spared, "refused": stopped.refused}
    described = {name: list(map(describe_machine, found)) for name, found in machines.items()}
    invocation.show({**described, "registrations": stopped.registrations})
    if stopped.refused:
        raise ProvisionerError(
            f"Stop refused {', '.join(machine.id for machine in stopped.refused)}: it ends only "
            "machines with a lease of the repository and run that were given."
        )
