"""Reads runs-on-list from a file, where the input is a path in place of the list itself."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from provisioner.errors import Denied, InputError, ProvisionerError
from provisioner.inputs.event import is_caused_by_a_fork
from provisioner.model.lease import REPOSITORY
from provisioner.model.settings import Settings
from provisioner.runtime.text.fields import Fields
from provisioner.runtime.text.parse import decode, read_start

# Given a repository, a path and a ref, this returns the file, or None for anything else.
ReadRemote = Callable[[str, str, str], bytes | None]

DEFAULT_LIST = ".github/runners.yml"

_KEY = "runs-on-list"
# A list's own text always has a bracket, or a colon and a space.
_PATH = r"(?i:[^\x00-\x1f{\[]+\.(?:ya?ml|json))"
_SHARED = re.compile(rf"({REPOSITORY})/({_PATH})@([\w./+-]+)")


class FileText(str):
    """This is a list that was read from a file, and so holds no matrix's rows."""

    path = ""  # If it can be read again, this says from where.
    # Once it is known, this says whether it is the repository's own file, unchanged by any step.
    follows_the_branch: bool | None = None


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
    return with_list(inputs, _text_of(path, _read(path, environ, settings, read_remote), settings))


def read_again(
    text: FileText, environ: Mapping[str, str], settings: Settings, read_remote: ReadRemote
) -> FileText:
    """Returns the file as it is now. A workflow's own commit never changes, but its branch does."""
    path, inside = text.path, text.path.removeprefix("./")
    is_of_a_branch = settings.ref.startswith("refs/heads/") and not _SHARED.fullmatch(path)
    if is_of_a_branch and text.follows_the_branch is None:
        try:
            committed = read_remote(settings.repository, inside, settings.commit)
        except Denied:
            committed = None
        # An earlier step may have written the file, and the branch's must not replace that.
        text.follows_the_branch = decode(path, committed or b"") == text
    if is_of_a_branch and text.follows_the_branch:
        data = read_remote(settings.repository, inside, settings.ref) or b""
    else:
        data = _read(path, environ, settings, read_remote)
    newer = _text_of(path, data, settings)
    newer.follows_the_branch = text.follows_the_branch
    return newer


def _text_of(path: str, data: bytes, settings: Settings) -> FileText:
    name = settings.front_end.name_of(_KEY)
    text = FileText(decode(f"{name} {path}", data))
    if not text.strip():
        raise InputError(f"{name} names {path}, which is empty.", "Write the entries in it.")
    text.path = path
    return text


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
                return read_start(local)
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
        kind = InputError if isinstance(error, Denied) else type(error)
        raise kind(f"{trouble} {error.cause}", error.remedy) from None
    if data is None:
        raise InputError(trouble, "Give the path of a file that holds the entries.")
    return data
