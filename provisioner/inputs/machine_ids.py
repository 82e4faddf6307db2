"""Reads the ids that stop is given, and where those machines are."""

import re
from functools import partial

from provisioner.backends import KINDS
from provisioner.backends.kind import BackendKind
from provisioner.errors import InputError
from provisioner.inputs import runs_on_list
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.sources import DEFAULT_BACKEND
from provisioner.model import DefaultPlaces, Place
from provisioner.runtime.text.fields import Fields, Form

_KEY = "ec2-instance-id"
_MACHINE_ID = Form(
    "(?a)" + "|".join(kind.id_pattern for kind in KINDS.values()),
    "an instance id such as i-0123456789abcdef0, or another id that 'provisioner list' shows",
)


def read_ids(inputs: Fields, bad: BadSettings) -> list[str]:
    if started := bad.read_list(lambda: _started_as_ids(inputs)):
        inputs = Fields(inputs.where, {_KEY: [item.values.get("id") for item in started]})
    return bad.read_each(inputs, _KEY, _MACHINE_ID)


def places_of(
    inputs: Fields, listed: list[Place], default_places: DefaultPlaces, bad: BadSettings
) -> list[Place]:
    """Returns the places that the ids and the output 'runners' name, beyond the listed ones."""
    started = bad.read_list(lambda: _started_as_ids(inputs))
    started += bad.read_list(lambda: runs_on_list.entries(inputs))
    named = [
        (str(item.values["backend"]), str(item.values["region"]))
        for item in started
        if {"id", "backend", "region"} <= item.values.keys()
    ]
    known = {*(place.backend for place in listed), *dict(named), DEFAULT_BACKEND}
    for machine_id in read_ids(inputs, bad):
        kind, place = owner_of(machine_id)
        if not place and kind.name in known:
            continue
        if not place and "runs-on-list" not in inputs:
            place = default_places.get(kind.name)
        if place:
            named.append((kind.name, place))
        else:
            bad.add(_lacks_a_place(inputs, machine_id, kind))
    places = []
    for backend, name in named:
        if owner := KINDS.get(backend):
            fields = Fields(inputs.where, {owner.place_key.name: name})
            places += bad.read_list(partial(owner.read_places, fields, default_places))
    return places


def owner_of(machine_id: str) -> tuple[BackendKind, str | None]:
    """Returns the back end of an id that has been read, and its place if the id holds that."""
    matches = ((kind, re.fullmatch(kind.id_pattern, machine_id)) for kind in KINDS.values())
    return next((kind, next(iter(match.groups()), None)) for kind, match in matches if match)


def _lacks_a_place(inputs: Fields, machine_id: str, kind: BackendKind) -> InputError:
    key = kind.place_key
    return inputs.error(
        _KEY,
        f"is {machine_id!r}, a machine of {kind.title}, and nothing gives its '{key.name}'",
        f"Give stop the list that start was given, or a list such as {{{key.name}: {key.example}}}",
    )


def _started_as_ids(inputs: Fields) -> list[Fields]:
    """Returns the objects of start's output 'runners', if that was given in place of ids."""
    if "{" not in inputs.verbatim(_KEY):
        return []
    items = inputs.mappings(_KEY, f"{_KEY} item", '{"id": "i-0123456789abcdef0"}')
    for item in items:
        if "id" not in item:
            raise item.error("id", "is missing", f"Give {_MACHINE_ID.described}")
    return items
