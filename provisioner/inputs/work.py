"""The inputs of mode: run."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from provisioner.backends import kind_of
from provisioner.backends.remote.source import RemoteSource
from provisioner.errors import InputError
from provisioner.front_end import FrontEnd
from provisioner.inputs import globs
from provisioner.model import Request, StartRequests
from provisioner.model.remote import RemoteCommand, left_outside
from provisioner.runtime.text.fields import Fields, Warn, trim

# GITHUB_ACTIONS is left out, since a tool that sees it may expect the runner's files as well.
_HARMLESS = (
    "CI",
    *(f"GITHUB_{name}" for name in ("SHA", "REF", "REF_NAME", "REF_TYPE", "HEAD_REF", "BASE_REF")),
    *(f"GITHUB_{name}" for name in ("REPOSITORY", "REPOSITORY_OWNER", "SERVER_URL", "ACTOR")),
    *(f"GITHUB_{name}" for name in ("RUN_ID", "RUN_NUMBER", "RUN_ATTEMPT")),
    *(f"GITHUB_{name}" for name in ("WORKFLOW", "JOB", "EVENT_NAME")),
)
# bash lets nobody set the first six, and the last marks the processes that a teardown ends.
_RESERVED = ("UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO", "PROVISIONER_LEASE")


def only_request(order: StartRequests, front_end: FrontEnd) -> Request:
    the_list = front_end.name_of("runs-on-list")
    if [request.count for request in order.requests] != [1]:
        raise InputError(
            f"Run takes one entry in {the_list}, for one machine, such as {{ssh-host: gpu-1}}.",
            "Give alternatives as 'fallback' items.",
        )
    [request] = order.requests
    if clouds := [source for source in request.sources if not kind_of(source.place).runs_commands]:
        raise InputError(
            f"{the_list} has a cloud source ({clouds[0].place}), and run works only with "
            "'k8s-namespace', 'slurm-host' and 'ssh-host'.",
            "Remove it, or use start and stop.",
        )
    return request


def without_kept_workspaces(request: Request, say: Callable[[str], None]) -> Request:
    """A fork's build would leave its files there for the runs that you trust."""
    sources = [
        replace(source, kept_workspace="") if isinstance(source, RemoteSource) else source
        for source in request.sources
    ]
    if tuple(sources) != request.sources:
        say("A fork caused this run, so it gets a fresh folder in place of 'keep-workspace'.")
    return replace(request, sources=tuple(sources))


def read_work(inputs: Fields, environ: Mapping[str, str], warn: Warn) -> RemoteCommand:
    name_of = inputs.front_end.name_of
    if "command" not in inputs:
        raise inputs.error("command", "is empty", "Give the bash to run")
    collect = _patterns(inputs, "collect")
    if collect and "evidence-dir" not in inputs:
        raise inputs.error("collect", "has nowhere to go", f"Set {name_of('evidence-dir')}")
    root = Path(environ.get("GITHUB_WORKSPACE") or ".").absolute()
    sync: list[str] = []
    for pattern in _patterns(inputs, "sync") or ["."]:
        matched = globs.matches(root, pattern)
        found = [name for name in matched if globs.is_reached_inside(root, name)]
        if outside := sorted(set(matched).difference(found)):
            warn(left_outside("sync", outside))
        if not found:
            raise inputs.wrong("sync", pattern, f"paths or globs that match something in {root}")
        sync += found
    variables = _variables(inputs)
    if not {"/bin", "/usr/bin"} & set(variables.get("PATH", "/bin").split(":")):
        warn(
            f"{name_of('env')} replaces the whole PATH, and nothing in it is expanded. To add a "
            f"folder, put export PATH=FOLDER:$PATH in {name_of('command')}."
        )
    return RemoteCommand(
        command=inputs.verbatim("command").replace("\r\n", "\n"),
        env=tuple(variables.items()),
        about_the_run=tuple((name, environ[name]) for name in _HARMLESS if environ.get(name)),
        root=root,
        sync=tuple(dict.fromkeys(sync)),
        collect=tuple(collect),
    )


def _patterns(inputs: Fields, key: str) -> list[str]:
    patterns = list(filter(None, map(trim, inputs.verbatim(key).splitlines())))
    for pattern in patterns:
        if pattern.startswith(("/", "~")) or ".." in PurePosixPath(pattern).parts:
            raise inputs.wrong(key, pattern, "paths or globs inside the workspace, one a line")
    return [str(PurePosixPath(pattern)) for pattern in patterns]


def _variables(inputs: Fields) -> dict[str, str]:
    variables = {}
    for number, line in enumerate(re.split(r"\r?\n", inputs.verbatim("env")), 1):
        if not trim(line) or trim(line).startswith("#"):
            continue
        name, equals, value = line.partition("=")
        if not equals or not re.fullmatch(r"(?a)[A-Za-z_]\w*", trim(name)):
            # The line itself may be part of a secret.
            raise inputs.error("env", f"has no KEY=value on line {number}", "Give one a line")
        if trim(name) in _RESERVED:
            raise inputs.error("env", f"sets {trim(name)}, which is reserved", "Rename it")
        variables[trim(name)] = value
    return variables
