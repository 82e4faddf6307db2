"""Decides which back end an entry or a fallback item is for, and what an item inherits."""

from functools import partial

from provisioner.backends import KINDS
from provisioner.backends.common_keys import CACHE, GPU, GPU_KEYS, LIFETIME_KEYS
from provisioner.backends.ec2.source import EC2
from provisioner.backends.kind import BackendKind
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.foreign_keys import check_row, nearest_key
from provisioner.inputs.keys import DECLARED
from provisioner.model import DefaultPlaces, Place, Source
from provisioner.runtime.text.fields import Fields

# An entry that has only a gpu is for this back end.
DEFAULT_BACKEND = EC2
PLACE_KEYS = [key.name for kind in KINDS.values() for key in (kind.place_key, kind.zone_key) if key]


def backends_named(fields: Fields) -> list[str]:
    return [name for name, kind in KINDS.items() if _keys_of(kind, fields)]


def first_backend(fields: Fields) -> str:
    return next(iter(backends_named(fields)), DEFAULT_BACKEND)


def names_only_places(fields: Fields) -> bool:
    rest = fields.without(*PLACE_KEYS)
    return not _wants_a_gpu(rest) and not backends_named(rest)


def read_sources(entry: Fields, items: list[Fields], default_places: DefaultPlaces) -> list[Source]:
    own = _backend_of(entry) or DEFAULT_BACKEND
    check_row(entry, own, _keys_given(entry))
    sources = KINDS[own].read_sources(entry, default_places)
    for item in items:
        kind = KINDS[_backend_of(item) or own]
        check_row(item, kind.name, _keys_given(item))
        check_row(entry, kind.name, _keys_given(entry) | _keys_given(item))
        # Traffic out of the bucket's region is billed, so an item must ask for the cache itself.
        dropped = item.empty | {CACHE.name} | kind.not_inherited(item, entry, default_places)
        if _wants_a_gpu(item):
            dropped.update(GPU_KEYS, (key.name for each in KINDS.values() for key in each.gpu_keys))
        inherited = entry.without(*dropped)
        if "min-gpu-memory" in item and (gpu := GPU.read(entry)):
            # The item takes any model, but the job still needs as many.
            inherited.values["gpu"] = f"any:{gpu.count}"
        sources += kind.read_sources(inherit(item, inherited), default_places)
    return sources


def read_places(
    entry: Fields, items: list[Fields], default_places: DefaultPlaces, bad: BadSettings
) -> list[Place]:
    """Returns the places of every back end that is named, even if start would refuse the entry."""
    own = backends_named(entry) or (
        (_clouds_cleared(entry) or [DEFAULT_BACKEND]) if _wants_a_gpu(entry) else []
    )
    named = [(name, entry) for name in own]
    for item in items:
        theirs = backends_named(item) or _clouds_cleared(item)
        named += [(name, inherit(item, entry)) for name in theirs]
    places = []
    for name, fields in named:
        kind = KINDS[name]
        # Start refuses an empty host, so nothing can have been started on one.
        is_blank = any(kind.place_key.name in each.empty for each in (entry, *items))
        if kind.place_key.name in fields or not (is_blank and kind.needs_its_place):
            places += bad.read_list(partial(kind.read_places, fields, default_places))
    return places


def inherit(child: Fields, parent: Fields) -> Fields:
    """Returns the child's keys, together with those of the parent that it leaves alone."""
    own = _keys_given(child)
    if own.intersection(LIFETIME_KEYS):
        own.update(LIFETIME_KEYS)
    whole = Fields(child.where, parent.without(*own).values | child.values)
    whole.empty, whole.none = child.empty, child.none
    return whole


def _keys_given(fields: Fields) -> set[str]:
    return {*fields.values, *fields.none}


def _wants_a_gpu(fields: Fields) -> bool:
    return any(key in fields for key in GPU_KEYS)


def _keys_of(kind: BackendKind, fields: Fields) -> list[str]:
    """Returns the keys that name this back end. A matrix row's own, such as awscli, do not.

    A misspelled key that says what to launch does count. Its entry is then an error, whereas
    skipping it would leave the job queued for a day.
    """

    launching = [key.name for key in kind.launch_keys]

    def is_misspelled(key: str) -> bool:
        begins_alike = any(key[:3] == own[:3] for own in launching)
        return begins_alike and key not in DECLARED and nearest_key(key) in launching

    return [key for key in fields.values if key in kind.key_names or is_misspelled(key)]


def _clouds_cleared(fields: Fields) -> list[str]:
    """Whoever writes 'gcp-project: none' asks for Google's default project, and not for EC2."""
    clouds = (kind for kind in KINDS.values() if not kind.needs_its_place)
    return [kind.name for kind in clouds if fields.none & kind.key_names][:1]


def _backend_of(fields: Fields) -> str | None:
    """An entry can also hold another back end's keys, for its fallback items to inherit."""
    named = backends_named(fields)
    launching = [
        name for name in named if any(key.name in fields for key in KINDS[name].launch_keys)
    ]
    if len(named) > 1 and (len(launching) != 1 or "fallback" not in fields):
        clashing = (launching if len(launching) > 1 else named)[:2]
        first, second = (_keys_of(KINDS[name], fields)[0] for name in clashing)
        raise fields.error(
            first, f"and {second!r} are for different back ends", "Move one to a 'fallback' item"
        )
    return next(iter(launching or named or _clouds_cleared(fields)), None)
