"""The command that a person runs when a machine may have been left."""

import json
import shlex
from collections.abc import Iterable

from provisioner.backends import kind_of
from provisioner.lifecycle.context import Context
from provisioner.model import Machine, Place
from provisioner.model.selection import Selection, UnnamedMachines
from provisioner.model.settings import Settings


def may_still_be_running(
    context: Context, machine: Machine, reason: str, *, stop_follows: bool = False
) -> str:
    """Tells the user that a machine may be left, and how to end it.

    After a start or a run, the workflow's stop step is still to come and will try again.
    """
    command = context.backend(machine.place).removal_command(machine)
    if stop_follows:
        lead = context.settings.front_end.choose(
            action="The stop step ends it, or run", command="To end it, run"
        )
        return f"{machine} may still be running ({reason}). {lead}: {command}"
    return f"{machine} may still be running: {reason}\nTo end it, run: {command}"


def stop_command(
    settings: Settings, places: Iterable[Place], selection: Selection | None = None
) -> str:
    """Returns the command that ends the selection, or every machine of the run if there is none."""
    words = ["provisioner", "stop", "--repository", settings.repository]
    if selection is None or not selection.any_run:
        words += ["--run", settings.run.id]
    elif selection.rest is not UnnamedMachines.LEAVE:
        words.append("--all")
    words += flags_for(places)
    if settings.organization:
        words += ["--organization", settings.organization]
    if selection is not None and selection.rest is UnnamedMachines.LEAVE:
        words += [f"--label={label}" for label in sorted(selection.all_labels)] + sorted(
            selection.ids
        )
    return shlex.join(words)


def flags_for(places: Iterable[Place]) -> list[str]:
    words = []
    by_flag: dict[str, list[str]] = {}
    entries = []
    for place in places:
        kind = kind_of(place)
        if kind.place_flag:
            by_flag.setdefault(kind.place_flag, []).append(str(place))
        else:
            entries.append({kind.place_key.name: str(place)})
    for flag, names in by_flag.items():
        words += [flag, ",".join(names)]
    if entries:
        words += ["--runs-on-list", json.dumps(entries)]
    return words
