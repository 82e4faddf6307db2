"""Reads runs-on-list from a file, where the input is a path in place of the list itself."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from provisioner.errors import Denied, InputError, ProvisionerError
from provisioner.inputs.event import is_caused_by_a_fork
from provisioner.model.lease import REPOSITORY
from provisioner.model.settings import Settings
from provisioner.runtime.text.fields import Fields
from provisioner.runtime.text.parse import decode

# Given a repository, a path and a ref, this returns the file, or None for anything else.
ReadRemote = Callable[[str, str, str], bytes | None]

DEFAULT_LIST = ".github/runners.yml"

_KEY = "runs-on-list"
# A list's own text always has a bracket, or a colon and a space.
_PATH = r"(?i:[^\x00-\x1f{\[]+\.(?:ya?ml|json))"
_SHARED = re.compile(rf"({REPOSITORY})/({_PATH})@([\w./+-]+)")


class FileText(str):
    """This is a list that was read from a file, and so holds no matrix's rows."""


def is_from_a_file(inputs: Fields) -> bool:
    return isinstance(inputs.values.get(_KEY), FileText)


def path_in(inputs: Fields) -> str | None:
    given = inputs.values.get(_KEY)
    text = given.strip().strip("\"'") if isinstance(given, str) else ""
    is_path = ": " not in text and (re.fullmatch(_PATH, text) or _SHARED.fullmatch(text))
    return text if is_path else None


def with_the_list_read(
    inputs: Fields, environ: Mapping[str, str], settings: Settings, read_remote: ReadRemote
) -> Fields:
    path = path_in(inputs)
    if path is None:
        return inputs
    text = decode(
        f"{settings.front_end.name_of(_KEY)} {path}", _read(path, environ, settings, read_remote)
    )
    if not text.strip():
        raise inputs.error(_KEY, f"names {path}, which is empty", "Write the entries in it")
    return with_list(inputs, FileText(text))


def with_list(inputs: Fields, text: str) -> Fields:
    return Fields(inputs.where, inputs.values | {_KEY: text})


def _read(
    path: str, environ: Mapping[str, str], settings: Settings, read_remote: ReadRemote
) -> bytes:
    named = f"{settings.front_end.name_of(_KEY)} names {path}, which"
    if shared := _SHARED.fullmatch(path):
        repository, inside, ref = shared.groups()
        trouble = f"{named} cannot be read."
    else:
        workspace = Path(environ.get("GITHUB_WORKSPACE") or ".").absolute()
        try:
            local = workspace / Path(path).expanduser()
            # An earlier step may have checked out a fork's commit, whose file must not be used.
            if not (local.is_relative_to(workspace) and is_caused_by_a_fork(environ)):
                return local.read_bytes()
            path = str(local.relative_to(workspace))
            trouble = f"{named} must come from the repository in a fork's run, and cannot."
        except FileNotFoundError:
            trouble = f"{named} is not in {workspace}, and cannot be read from the repository."
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"{named} cannot be read: {cause}.", "Give a file's path.") from None
        repository, inside, ref = settings.repository, path.removeprefix("./"), settings.commit
    if inside.startswith(("/", "~")) or ".." in inside.split("/"):
        raise InputError(trouble, "Give a path inside the repository.")
    try:
        data = read_remote(repository, inside, ref)
    except ProvisionerError as error:
        kind = InputError if isinstance(error, Denied) else ProvisionerError
        raise kind(f"{trouble} {error.cause}", error.remedy) from None
    if data is None:
        raise InputError(trouble, "Give the path of a file that holds the entries.")
    return data
