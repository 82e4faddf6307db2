"""The command that a person runs when a machine may have been left."""

import json
import shlex
from collections.abc import Iterable

from provisioner.model import EC2, PLACE_KEYS, Place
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
    regions, others = [], []
    for place in places:
        if isinstance(place, str) or place.backend == EC2:
            regions.append(str(place))
        else:
            others.append({PLACE_KEYS[place.backend]: place.name})
    if regions:
        words += ["--region", ",".join(regions)]
    if others:
        words += ["--runs-on-list", json.dumps(others)]
    if settings.organization:
        words += ["--organization", settings.organization]
    if selection is not None and selection.rest is Rest.LEAVE:
        words += [f"--label={label}" for label in sorted(selection.labels)] + sorted(selection.ids)
    return shlex.join(words)
