"""Which back end an entry or a fallback item is for, and what an item inherits."""

from collections.abc import Callable
from dataclasses import dataclass

from provisioner.inputs import ec2_keys, gce_keys, remote_keys
from provisioner.inputs.account import Home
from provisioner.inputs.common_keys import LIFETIME_KEYS
from provisioner.inputs.fields import Fields
from provisioner.inputs.keys import ALL_KEYS, nearest_key
from provisioner.model import EC2, GCE, HOST, PLACE_KEYS, SLURM, Place, Source


@dataclass(frozen=True)
class _Reader:
    prefixes: tuple[str, ...]
    deciding: tuple[str, ...]  # the keys that say what to launch
    places: Callable[[Fields, Home], list[Place]]
    sources: Callable[[Fields, Home], list[Source]]
    not_inherited: Callable[[Fields, Fields, Home], set[str]] = lambda *_: set()

    def keys_in(self, fields: Fields) -> list[str]:
        """A matrix row's own keys, such as awscli, do not count, however they begin.

        A misspelled key that says what to launch does. Its entry is then an error, where skipping
        it would leave the job queued for a day.
        """
        return [
            key
            for key in fields.values
            if key.startswith(self.prefixes)
            and key not in LIFETIME_KEYS
            and (key in ALL_KEYS or nearest_key(key) in self.deciding)
        ]


_READERS = {
    EC2: _Reader(
        ("aws",),
        ("aws-type", "aws-capacity-reservation"),
        ec2_keys.places,
        ec2_keys.sources,
        ec2_keys.not_inherited,
    ),
    GCE: _Reader(
        ("gcp-",),
        ("gcp-type", "gcp-accelerator"),
        gce_keys.places,
        gce_keys.sources,
        gce_keys.not_inherited,
    ),
    SLURM: _Reader(
        ("slurm-",), ("slurm-host",), remote_keys.slurm_places, remote_keys.slurm_sources
    ),
    HOST: _Reader(
        ("ssh-host", "ssh-dir"), ("ssh-host",), remote_keys.host_places, remote_keys.host_sources
    ),
}
# With another GPU, these no longer hold.
_CHOSEN_FOR_A_GPU = (*_READERS[EC2].deciding, *_READERS[GCE].deciding, "slurm-gres")


def backends_named(fields: Fields) -> list[str]:
    return [name for name, reader in _READERS.items() if reader.keys_in(fields)]


def names_only_places(fields: Fields) -> bool:
    rest = fields.without(*PLACE_KEYS.values(), "gcp-zone")
    return "gpu" not in rest and not backends_named(rest)


def read_sources(entry: Fields, items: list[Fields], home: Home) -> list[Source]:
    own = _backend_of(entry) or EC2
    sources = _READERS[own].sources(entry, home)
    for item in items:
        reader = _READERS[_backend_of(item) or own]
        dropped = item.cleared.difference(PLACE_KEYS.values()) | reader.not_inherited(
            item, entry, home
        )
        if "gpu" in item:
            dropped.update(_CHOSEN_FOR_A_GPU)
        sources += reader.sources(inherit(item, entry.without(*dropped)), home)
    return sources


def read_places(entry: Fields, items: list[Fields], home: Home) -> list[Place]:
    """Of every back end that is named, whether or not a start could use the entry."""
    places = []
    own = backends_named(entry) or ([EC2] if "gpu" in entry else [])
    for fields, backends in [
        (entry, own),
        *((inherit(i, entry), backends_named(i)) for i in items),
    ]:
        for backend in backends:
            places += _READERS[backend].places(fields, home)
    return places


def inherit(child: Fields, parent: Fields) -> Fields:
    """The child's keys, over those of the parent that it does not set."""
    if any(key in child for key in LIFETIME_KEYS):
        parent = parent.without(*LIFETIME_KEYS)
    return Fields(child.where, parent.values | child.values)


def _backend_of(fields: Fields) -> str | None:
    """An entry can also hold another back end's keys, for its fallback items to inherit."""
    named = backends_named(fields)
    deciding = [name for name in named if any(key in fields for key in _READERS[name].deciding)]
    if len(named) > 1 and (len(deciding) != 1 or "fallback" not in fields):
        first, second = (
            _READERS[name].keys_in(fields)[0]
            for name in (deciding if len(deciding) > 1 else named)[:2]
        )
        raise fields.error(
            first, f"and {second!r} are for different back ends. Move one to a 'fallback' item"
        )
    return next(iter(deciding or named), None)
