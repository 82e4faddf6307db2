"""One run of a command: its flags as inputs, its defaults, its output and its exit."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from provisioner.app.git import repository_of_clone
from provisioner.app.prepare import Process
from provisioner.backends.ec2.source import EC2
from provisioner.errors import InputError, ProvisionerError, exit_status, explain
from provisioner.github.gh import Gh
from provisioner.inputs.account import for_repository, server_of
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.list_file import FileText
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import COMMAND_LINE, Fields
from provisioner.runtime.text.parse import LONGEST_FILE, decode, read_start

_FILES = {"ssh_config": "--ssh-config", "env": "--env-file", "github_app_key": "--github-app-key"}
_BY_LINES = ("sync", "collect")


@dataclass(frozen=True)
class Invocation:
    inputs: Fields
    process: Process
    as_json: bool

    @contextmanager
    def working(self) -> Iterator[None]:
        """Handles signals and shows progress. Nothing inside it may ask the user a question."""
        with self.process.interrupt.listening(), self.process.log.showing_progress():
            yield

    def show(self, data: object, text: str = "") -> None:
        """Prints the command's result. Unlike a line of the log, it must not be lost silently."""
        text = json.dumps(data, indent=2) if self.as_json else self.process.log.clean(text)
        if not text:
            return
        try:
            Log(sys.stdout).write_or_raise(text)
        except OSError as error:
            raise ProvisionerError(
                f"The result cannot be written to standard output: {error.strerror}.",
                "Send it somewhere that can take it.",
            ) from None


@contextmanager
def reporting(log: Log) -> Iterator[None]:
    try:
        yield
    except click.Abort:
        raise
    except Exception as error:
        log.error(explain(error))
        sys.exit(exit_status(error))


@contextmanager
def invoked(options: Mapping[str, Any], *, needs_a_login: bool = False) -> Iterator[Invocation]:
    """A command that needs a person's login to GitHub gets it even beside an app."""
    log = _log()
    with reporting(log):
        bad = BadSettings()
        environ = _environ(options, bad)
        process = Process(environ=environ, log=log, bad_settings=bad)
        with process.cleanup:
            yield Invocation(
                _inputs(options, environ, needs_a_login), process, options.get("json", False)
            )


def _log() -> Log:
    if not sys.stderr.isatty():
        return Log(sys.stderr)
    from provisioner.app.cli.terminal import TerminalLog

    return TerminalLog(sys.stderr)


def _environ(options: Mapping[str, Any], bad: BadSettings) -> dict[str, str]:
    # boto3 is slow to load, and --help does not need it.
    from provisioner.backends.ec2.api import region_of_profile

    try:
        region = region_of_profile(options["profile"]) or ""
    except InputError as error:
        if options["profile"]:
            raise
        # A stale AWS_PROFILE matters only if EC2 turns out to be used.
        bad.close(EC2, error)
        region = ""
    repository = options["repository"] or os.environ.get("GITHUB_REPOSITORY")
    return {
        **for_repository(os.environ, repository or repository_of_clone() or ""),
        "GITHUB_RUN_ID": options.get("run") or os.environ.get("GITHUB_RUN_ID", ""),
        "AWS_DEFAULT_REGION": region,
    }


def _inputs(options: Mapping[str, Any], environ: Mapping[str, str], needs_a_login: bool) -> Fields:
    values = {
        name: ("\n" if name in _BY_LINES else ",").join(value)
        if isinstance(value, tuple)
        else value and (value if isinstance(value, str) else str(value))
        for name, value in options.items()
    }
    # The token is never a flag, because other users can read a command line.
    values["github-token"] = environ.get("GH_TOKEN") or environ.get("GITHUB_TOKEN")
    if not values["github-token"] and (needs_a_login or not values.get("github_app_id")):
        values["github-token"] = Gh(server_of(environ)).token()
    if path := values.pop("file", None):
        if values["runs_on_list"]:
            raise InputError("Both --file and --runs-on-list were given.", "Give one.")
        # What comes through a pipe may be the rows of a matrix.
        values["runs_on_list"] = text = (str if path == "-" else FileText)(_read("--file", path))
        if isinstance(text, FileText) and Path(path).is_file():
            text.path = str(Path(path).absolute())
        if not text.strip():
            raise InputError(f"--file {path!r} is empty.", "Write the entries in it.")
    if "PRIVATE KEY" in (values.get("github_app_key") or ""):
        raise InputError(
            "--github-app-key is a key, which others could read here.", "Give its file."
        )
    for name, flag in _FILES.items():
        if path := values.get(name):
            values[name] = _read(flag, path)
    return Fields(COMMAND_LINE, values)


def _read(flag: str, path: str) -> str:
    try:
        data = sys.stdin.buffer.read(LONGEST_FILE + 1) if path == "-" else read_start(Path(path))
    except OSError as error:
        raise InputError(f"{flag} {path!r} cannot be read: {error.strerror}.") from None
    return decode(f"{flag} {path!r}", data)
