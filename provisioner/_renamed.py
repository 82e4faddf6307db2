"""Keeps every released name working, although it was renamed or left its module."""

import functools
import importlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

# For each module under its current path, each old name and what it now is. A value is a name in
# the same module, or "module:name", or a function that works the value out.
NAMES: dict[str, dict[str, str | Callable[[], object]]] = {
    "app.report": {"spell_usd": "format_usd"},
    "backends": {"configured_region": "backends.ec2.api:region_of_profile"},
    "backends.ec2.backend": {"T": "backends.ec2.termination:T"},
    "backends.ec2.lookups": {"kind_of": "read_machine_type"},
    "backends.ec2.offers": {"Menu": "OffersAndImages", "Offering": "OfferBuilder"},
    "backends.gce.api": {"PROMPT": "CALL_OPTIONS"},
    "backends.gce.machine_types": {"catalogue": "all_gpu_types", "kind_of": "describe_type"},
    "backends.remote.ssh": {"by_hand": "ssh_command", "last_words": "last_error_line"},
    "bootstrap": {
        "GCP_LOCK": lambda: Path(__file__).resolve().parent / "requirements" / "gcp.txt",
        "needs_google": lambda: _inputs_mention_google,
    },
    "lifecycle.start.registrar": {"validate": "lifecycle.start.user_data:validate"},
    "boot.render": {"static": "script_text"},
    "github.transport": {
        "BRIEF": "FEW_TRIES",
        "GLANCE": "QUICK_READ",
        "ONCE": "ONE_TRY",
        "PAGE": "PAGE_SIZE",
        "PATIENT": "MANY_TRIES",
        "Patience": "RetryPolicy",
        "REFUSED": "DENIAL_STATUSES",
    },
    "inputs.account": {
        "Home": "model:DefaultPlaces",
        "UNSET_SECRET_HINT": "inputs.credentials:UNSET_SECRET_HINT",
    },
    "inputs.keys": {
        "DEVICE": "backends.ec2.declaration:DEVICE",
        "EC2_KEYS": lambda: tuple(_kinds()["ec2"].keys),
        "GCE_KEYS": lambda: tuple(_kinds()["gce"].keys),
        "GROUP": "backends.ec2.declaration:GROUP",
        "IDLE_INPUTS": "IGNORED_INPUTS",
        "IMAGE": "backends.ec2.declaration:IMAGE",
        "PROFILE": "backends.ec2.declaration:PROFILE",
        "REGION": "backends.ec2.declaration:REGION",
        "REMOTE_KEYS": lambda: (*_kinds()["slurm"].keys, *_kinds()["host"].keys),
        "RESERVATION": "backends.ec2.declaration:RESERVATION",
        "SIZE": "backends.common_keys:SIZE",
        "SUBNET": "backends.ec2.declaration:SUBNET",
        "TYPE": "backends.ec2.declaration:TYPE",
    },
    "inputs.machulav": {"is_spoken": "uses_flat_inputs"},
    "lifecycle.doctor": {"examine": "run_checks"},
    "lifecycle.fleet.results": {"bring_back": "fetch_results"},
    "lifecycle.fleet.sparing": {"Sparing": "SparingJudge", "T": "runtime.threads:T"},
    "lifecycle.journal": {"Account": "MachineHistory"},
    "lifecycle.reap": {"Queued": "StrandedJob", "Reaped": "ReapResult"},
    "lifecycle.reap.facts": {"Facts": "GitHubFacts"},
    "lifecycle.reap.queue": {"Queued": "StrandedJob"},
    "lifecycle.reap.reaper": {"Reaped": "ReapResult"},
    "lifecycle.reap.stranded": {"Stranded": "StrandedRun", "Supply": "RunnerSupply"},
    "lifecycle.run.remote_log": {"Stream": "RemoteLog"},
    "lifecycle.start": {"Started": "StartedRunner"},
    "lifecycle.start.catalogue": {"Catalogue": "OfferCatalogue"},
    "lifecycle.start.cloud_launch": {
        "CalledOff": "OfferRuledOut",
        "Launch": "CloudLaunch",
        "Silence": "BackendSilent",
    },
    "lifecycle.start.ledger": {"Closed": "RollbackBegun"},
    "lifecycle.start.messages": {
        "may_pass": "may_succeed_later",
        "nothing_left": "no_machine_message",
        "too_many_bad": "bad_machines_message",
    },
    "lifecycle.start.refusals": {"Refusals": "KnownRefusals"},
    "lifecycle.start.remote_launch": {"Allocate": "RemoteLaunch"},
    "lifecycle.start.rounds": {"Started": "StartedRunner"},
    "lifecycle.stop": {"Stopped": "StopResult"},
    "lifecycle.stop.report": {
        "Outcome": "StopReport",
        "Stopped": "StopResult",
        "listed": "join_places",
    },
    "model": {
        "Disk": "backends.ec2.declaration:Disk",
        "EC2": "backends.ec2.declaration:EC2",
        "Ec2Source": "backends.ec2.declaration:Ec2Source",
        "Ending": "EndingReason",
        "Failure": "TerminationFailure",
        "GCE": "backends.gce.declaration:GCE",
        "GceSource": "backends.gce.declaration:GceSource",
        "HOST": "backends.remote.declaration:HOST",
        "NO_PROJECT": "backends.gce.declaration:NO_PROJECT",
        "Order": "StartRequests",
        "PLACE_KEYS": lambda: {name: kind.place_key for name, kind in _kinds().items()},
        "RemoteSource": "backends.remote.declaration:RemoteSource",
        "SLURM": "backends.remote.declaration:SLURM",
        "Setup": "RunnerSetup",
        "SlurmSource": "backends.remote.declaration:SlurmSource",
        "Status": "CheckStatus",
        "listed_despite": "machines_found_before",
    },
    "model.gpu": {
        "Kind": "MachineType",
        "check_fit": "model.choosing:check_fit",
        "smallest_fitting": "model.choosing:smallest_fitting",
    },
    "model.remote": {"Progress": "CommandProgress", "Work": "RemoteCommand"},
    "model.selection": {"Reaping": "ReapOptions", "Rest": "UnnamedMachines"},
    "runtime.clock": {"seconds_of": "parse_timestamp", "spell_duration": "format_duration"},
    "runtime.tables": {"aligned": "format_table"},
    "runtime.text.fields": {"listed": "as_list", "shown": "quote_value"},
    "runtime.text.tree": {"Bare": "UnquotedText"},
    "runtime.threads": {"WIDTH": "MAX_THREADS"},
    "sandbox.account": {"Account": "AwsAccount"},
    "sandbox.market": {"Market": "ReservationsAndPrices"},
}
# For each module and class, each old method or property and its current name.
MEMBERS: dict[str, dict[str, dict[str, str]]] = {
    "backends.interface": {"Backend": {"fate_of": "ending_reason"}},
    "lifecycle.journal": {"Journal": {"accounts": "histories"}},
    "lifecycle.start.catalogue": {
        "OfferCatalogue": {"forget_passing": "forget_temporary", "too_dear": "over_price_cap"}
    },
    "lifecycle.start.refusals": {
        "KnownRefusals": {
            "forget_passing": "forget_temporary",
            "scouting": "first_runner_tries_alone",
        }
    },
    "backends.gce.backend": {"GceBackend": {"fate_of": "ending_reason"}},
}


def look_up(module: ModuleType, name: str) -> object:
    now = NAMES.get(_short_name(module), {}).get(name)
    if now is None:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    if not isinstance(now, str):
        return now()
    path, _, current = now.rpartition(":")
    return getattr(importlib.import_module(f"provisioner.{path}") if path else module, current)


def add_released_members(module: ModuleType) -> None:
    for class_name, members in MEMBERS.get(_short_name(module), {}).items():
        owner = getattr(module, class_name)
        for old, current in members.items():
            setattr(owner, old, vars(owner)[current])
    if _short_name(module) == "runtime.log":
        module.Log.rename = _rename_in_log
    if _short_name(module) == "lifecycle.context":
        _accept_released_backends(module.Context)


class _ReleasedBackend:
    """This wraps a program's own back end that still calls ending_reason by its released name."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self.ending_reason = backend.fate_of

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def _accept_released_backends(context_class: Any) -> None:
    initialize = context_class.__init__

    @functools.wraps(initialize)
    def wrap_old_backends(self: Any, *, backend: Callable[[Any], Any], **rest: Any) -> None:
        def current(place: Any) -> Any:
            found = backend(place)
            # Our own classes have the old name too, but as an alias of the new method.
            own_name = getattr(getattr(found, "fate_of", None), "__name__", "ending_reason")
            return found if own_name == "ending_reason" else _ReleasedBackend(found)

        initialize(self, backend=current, **rest)

    context_class.__init__ = wrap_old_backends


def _rename_in_log(self: Any, names: Mapping[str, str]) -> None:
    """This is the released Log.rename, which replaced quoted keys in all later text."""

    def redact(text: str) -> str:
        text = type(self).redact(self, text)
        for key, name in names.items():
            text = text.replace(f"'{key}'", f"'{name}'")
        return str(text)

    self.redact = redact


def _inputs_mention_google() -> bool:
    """This is the released needs_google, which guessed from the inputs' text."""
    key = r"(?i)gcp[-_][a-z_-]+(\W|\\t|\\u\w{4}){0,8}:"
    return bool(re.search(key, os.environ.get("PROVISIONER_INPUTS", "")))


def _short_name(module: ModuleType) -> str:
    return module.__name__.removeprefix("provisioner.")


def _kinds() -> Any:
    return importlib.import_module("provisioner.backends").KINDS
