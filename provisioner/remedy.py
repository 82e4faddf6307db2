"""The command that a person runs when a machine may have been left."""

import shlex
from collections.abc import Iterable

from provisioner.model import Place
from provisioner.settings import Settings


def stop_command(
    settings: Settings,
    places: Iterable[Place | str],
    *,
    labels: Iterable[str] = (),
    ids: Iterable[str] = (),
) -> str:
    words = ["provisioner", "stop", "--repository", settings.repository, "--run", settings.run.id]
    words += ["--region", ",".join(map(str, places))]
    words += [f"--label={label}" for label in sorted(labels)]
    if settings.organization:
        words += ["--organization", settings.organization]
    return shlex.join([*words, *sorted(ids)])
