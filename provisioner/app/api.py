"""The functions that a Python program calls. The package's root exports them."""

import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TextIO

from provisioner.app import prepare
from provisioner.inputs.account import for_repository
from provisioner.lifecycle.reap import ReapResult
from provisioner.lifecycle.reap import reap as reap_area
from provisioner.lifecycle.search import live_machines, survey
from provisioner.lifecycle.start import StartedRunner
from provisioner.lifecycle.start import start as start_requests
from provisioner.lifecycle.stop import StopResult
from provisioner.lifecycle.stop import stop as stop_selection
from provisioner.model import Area, Machine
from provisioner.model.selection import Selection
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields

__all__ = [
    "Entries",
    "Machine",
    "Options",
    "ReapResult",
    "StartedRunner",
    "StopResult",
    "list_machines",
    "reap",
    "start",
    "stop",
]

# These are the entries of runs-on-list: one, several, or their JSON or YAML.
Entries = Mapping[str, object] | Sequence[Mapping[str, object]] | str


@dataclass(frozen=True, kw_only=True)
class Options:
    """These say whom a call acts for. What is left out comes from the environment."""

    repository: str | None = None  # This is owner/name, and defaults to GITHUB_REPOSITORY.
    github_token: str | None = field(default=None, repr=False)  # This defaults to GH_TOKEN.
    organization: str | None = None  # Runners are registered with this, if it is set.
    region: str | None = None  # Except for start, this can be a comma-separated list, or "all".
    profile: str | None = None  # This names an AWS profile.
    log: TextIO | None = None  # The log goes here, and by default to standard error.
    store: str | None = None  # This is s3://BUCKET.
    monthly_budget: float | str | None = None  # This is in US dollars, or is "none".


def start(entries: Entries, options: Options | None = None) -> list[StartedRunner]:
    """Launches the entries' machines, and returns once all their runners are online.

    If it raises, it has removed what it made, or its error says what may be left.
    """
    with _call(options, entries) as (inputs, process):
        context, asked = prepare.prepare_start(inputs, process)
        return start_requests(context, asked.requests)


def stop(
    machines: Iterable[StartedRunner | Machine],
    options: Options | None = None,
    *,
    force: bool = False,
) -> StopResult:
    """Ends the machines that start or list_machines returned, and removes their runners.

    A runner that is busy with another run's job is spared, unless force is given. It raises if
    a machine may still be running, and after cleaning up if a setting is bad.
    """
    chosen = [item.machine if isinstance(item, StartedRunner) else item for item in machines]
    selection = Selection(
        area=Area(tuple(dict.fromkeys(machine.place for machine in chosen))),
        ids=frozenset(machine.id for machine in chosen),
        any_run=True,
        force=force,
        ends_holds=not os.environ.get("GITHUB_RUN_ID"),
    )
    with _call(options) as (inputs, process), prepare.cleaning_despite_bad_settings(process):
        return stop_selection(prepare.connect(inputs, process), selection)


def list_machines(entries: Entries = (), options: Options | None = None) -> list[Machine]:
    """Returns the repository's machines, oldest first, in the region and the entries' places."""
    with _call(options, entries, handles_signals=False) as (inputs, process):
        context, area = prepare.prepare_survey(inputs, process)
        found = survey(context, area)
        prepare.fail_on(found.problems)
        return live_machines(found, context.settings.repository)


def reap(
    entries: Entries = (), options: Options | None = None, *, dry_run: bool = False
) -> ReapResult:
    """Ends the machines that have expired, are stopped, or whose run is over.

    Whatever it could not search or end is in the result's problems.
    """
    with (
        _call(options, entries) as (inputs, process),
        prepare.cleaning_despite_bad_settings(process),
    ):
        context, asked = prepare.prepare_reap(inputs, process)
        return reap_area(context, replace(asked, dry_run=dry_run))


@contextmanager
def _call(
    options: Options | None, entries: Entries = (), *, handles_signals: bool = True
) -> Iterator[tuple[Fields, prepare.Process]]:
    options = options or Options()
    environ = dict(os.environ)
    if options.repository:
        environ = for_repository(environ, options.repository)
    token = options.github_token or environ.get("GH_TOKEN") or environ.get("GITHUB_TOKEN")
    listed = entries if isinstance(entries, str) else json.dumps(entries, default=str)
    inputs = {
        "runs-on-list": listed if entries else None,
        "github-token": token,
        "organization": options.organization,
        "aws-region": options.region,
        "profile": options.profile,
        "store": options.store,
        "monthly-budget": None if options.monthly_budget is None else str(options.monthly_budget),
    }
    process = prepare.Process(environ=environ, log=Log(options.log or sys.stderr))
    # Ctrl-C must roll a start back, but Python lets only the main thread handle signals.
    can_listen = handles_signals and threading.current_thread() is threading.main_thread()
    with process.cleanup, process.interrupt.listening() if can_listen else nullcontext():
        yield Fields("Input", inputs), process
