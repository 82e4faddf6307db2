"""Reads the ids that stop is given, and where those machines are."""

from functools import partial

from provisioner.backends import KINDS
from provisioner.backends.gce.declaration import GCE
from provisioner.backends.remote.declaration import HOST, SLURM
from provisioner.inputs import runs_on_list
from provisioner.inputs.bad_settings import BadSettings
from provisioner.model import DefaultPlaces, Place
from provisioner.runtime.text.fields import Fields, Form

_KEY = "ec2-instance-id"
_MACHINE_ID = Form(
    r"(?a)i-[0-9a-z]{1,32}|provisioner-[0-9a-z-]{1,51}|[\w.@:-]{1,300}:[\w-]{1,64}",
    "an instance id such as i-0123456789abcdef0, or another id that 'provisioner list' shows",
)


def read_ids(inputs: Fields, bad: BadSettings) -> list[str]:
    if started := bad.read_list(lambda: _started_as_ids(inputs)):
        inputs = Fields(inputs.where, {_KEY: [item.values.get("id") for item in started]})
    return bad.read_each(inputs, _KEY, _MACHINE_ID)


def places_of(
    inputs: Fields, listed: list[Place], home: DefaultPlaces, bad: BadSettings
) -> list[Place]:
    """Returns the places that the ids and the output 'runners' name, beyond the listed ones."""
    started = bad.read_list(lambda: _started_as_ids(inputs))
    started += bad.read_list(lambda: runs_on_list.entries(inputs))
    named = [
        (str(item.values["backend"]), str(item.values["region"]))
        for item in started
        if {"id", "backend", "region"} <= item.values.keys()
    ]
    known = [*((place.backend, place.name) for place in listed), *named]
    for machine_id in read_ids(inputs, bad):
        # The id of a lent machine is its host, and then its Slurm job or its lease's name.
        host, _, job = machine_id.rpartition(":")
        if host and host not in (name for _, name in known):
            named.append((SLURM if job.isdecimal() else HOST, host))
        elif not host and not is_on_ec2(machine_id) and GCE not in dict(known):
            if home.project and "runs-on-list" not in inputs:
                named.append((GCE, home.project))
                continue
            bad.add(
                inputs.error(
                    _KEY,
                    f"is {machine_id!r}, a Compute Engine VM, and nothing names its project",
                    "Give stop the list that start was given, or the list {gcp-project: PROJECT}",
                )
            )
    places = []
    for backend, name in named:
        if kind := KINDS.get(backend):
            fields = Fields(inputs.where, {kind.place_key: name})
            places += bad.read_list(partial(kind.read_places, fields, home))
    return places


def is_on_ec2(machine_id: str) -> bool:
    return machine_id.startswith("i-") and ":" not in machine_id


def _started_as_ids(inputs: Fields) -> list[Fields]:
    """Returns the objects of start's output 'runners', if that was given in place of ids."""
    if "{" not in inputs.verbatim(_KEY):
        return []
    items = inputs.mappings(_KEY, f"{_KEY} item", '{"id": "i-0123456789abcdef0"}')
    for item in items:
        if "id" not in item:
            raise item.error("id", "is missing", f"Give {_MACHINE_ID.described}")
    return items
