"""The command that a person runs when a machine may have been left."""

import shlex
from collections.abc import Iterable

from provisioner.model import Place
from provisioner.selection import Rest, Selection
from provisioner.settings import Settings


def stop_command(
    settings: Settings, places: Iterable[Place | str], selection: Selection | None = None
) -> str:
    """With no selection, for every machine of the run."""
    words = ["provisioner", "stop", "--repository", settings.repository]
    if selection is None or not selection.any_run:
        words += ["--run", settings.run.id]
    elif selection.rest is not Rest.LEAVE:
        words.append("--all")
    words += ["--region", ",".join(map(str, places))]
    if settings.organization:
        words += ["--organization", settings.organization]
    if selection is not None and selection.rest is Rest.LEAVE:
        words += [f"--label={label}" for label in sorted(selection.labels)] + sorted(selection.ids)
    return shlex.join(words)
