"""Decides which back end an entry or a fallback item is for, and what an item inherits."""

from functools import partial

from provisioner.backends import KINDS
from provisioner.backends.common_keys import LIFETIME_KEYS
from provisioner.backends.ec2.declaration import EC2
from provisioner.backends.kind import BackendKind
from provisioner.backends.need_keys import GPU_KEYS, read_gpu
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.keys import ALL_KEYS, nearest_key
from provisioner.model import DefaultPlaces, Place, Source
from provisioner.runtime.text.fields import Fields

# An entry that has only a gpu is for this back end.
_DEFAULT_BACKEND = EC2


def backends_named(fields: Fields) -> list[str]:
    return [name for name, kind in KINDS.items() if _keys_of(kind, fields)]


def names_only_places(fields: Fields) -> bool:
    where = (key for kind in KINDS.values() for key in (kind.place_key, kind.zone_key) if key)
    rest = fields.without(*where)
    return not _wants_a_gpu(rest) and not backends_named(rest)


def read_sources(entry: Fields, items: list[Fields], home: DefaultPlaces) -> list[Source]:
    own = _backend_of(entry) or _DEFAULT_BACKEND
    sources = KINDS[own].read_sources(entry, home)
    for item in items:
        kind = KINDS[_backend_of(item) or own]
        # An empty value drops an inherited key, except for the key that names the place.
        dropped = item.cleared.difference(other.place_key for other in KINDS.values())
        dropped |= kind.not_inherited(item, entry, home)
        if _wants_a_gpu(item):
            dropped.update(GPU_KEYS, *(other.gpu_keys for other in KINDS.values()))
        inherited = entry.without(*dropped)
        if "min-gpu-memory" in item and (gpu := read_gpu(entry)):
            # The item takes any model, but the job still needs as many.
            inherited.values["gpu"] = f"any:{gpu.count}"
        sources += kind.read_sources(inherit(item, inherited), home)
    return sources


def read_places(
    entry: Fields, items: list[Fields], home: DefaultPlaces, bad: BadSettings | None = None
) -> list[Place]:
    """Returns the places of every back end that is named, even if start would refuse the entry."""
    own = backends_named(entry) or ([_DEFAULT_BACKEND] if _wants_a_gpu(entry) else [])
    named = [(name, entry) for name in own]
    named += [(name, inherit(item, entry)) for item in items for name in backends_named(item)]
    bad, places = bad or BadSettings(), []
    for name, fields in named:
        places += bad.read_list(partial(KINDS[name].read_places, fields, home))
    return places


def inherit(child: Fields, parent: Fields) -> Fields:
    """Returns the child's keys, together with those of the parent that it does not set."""
    if any(key in child for key in LIFETIME_KEYS):
        parent = parent.without(*LIFETIME_KEYS)
    return Fields(child.where, parent.values | child.values)


def _wants_a_gpu(fields: Fields) -> bool:
    return any(key in fields for key in GPU_KEYS)


def _keys_of(kind: BackendKind, fields: Fields) -> list[str]:
    """Returns the keys that name this back end. A matrix row's own, such as awscli, do not.

    A misspelled key that says what to launch does count. Its entry is then an error, whereas
    skipping it would leave the job queued for a day.
    """

    def is_misspelled(key: str) -> bool:
        begins_alike = any(key[:3] == own[:3] for own in kind.launch_keys)
        return begins_alike and key not in ALL_KEYS and nearest_key(key) in kind.launch_keys

    return [key for key in fields.values if key in kind.keys or is_misspelled(key)]


def _backend_of(fields: Fields) -> str | None:
    """An entry can also hold another back end's keys, for its fallback items to inherit."""
    named = backends_named(fields)
    launching = [name for name in named if any(key in fields for key in KINDS[name].launch_keys)]
    if len(named) > 1 and (len(launching) != 1 or "fallback" not in fields):
        clashing = (launching if len(launching) > 1 else named)[:2]
        first, second = (_keys_of(KINDS[name], fields)[0] for name in clashing)
        raise fields.error(
            first, f"and {second!r} are for different back ends", "Move one to a 'fallback' item"
        )
    return next(iter(launching or named), None)
