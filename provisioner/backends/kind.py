"""The form in which each back end declares itself."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from provisioner.backends.interface import Backend
from provisioner.backends.key import Key
from provisioner.model import DefaultPlaces, Place, Source
from provisioner.model.settings import Settings
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields


@dataclass(frozen=True)
class Wiring:
    """A back end is opened with these."""

    settings: Settings
    clock: Clock
    log: Log
    cleanup: ExitStack = field(default_factory=ExitStack)  # This is closed when the step ends.
    shared: dict[str, Any] = field(default_factory=dict)  # Back ends keep common connections here.


@dataclass(frozen=True, kw_only=True)
class BackendKind:
    """This is all that the other layers know about one back end. Reading it loads no SDK."""

    name: str
    open: Callable[[Wiring], Backend]
    lends_machines: bool = False  # It is a Remote, which has machines already, and not a Cloud.

    keys: Mapping[str, Key]  # These are the keys of an entry that belong to it.
    launch_keys: tuple[str, ...]  # Any one of these is enough to say what to launch.
    gpu_keys: tuple[str, ...] = ()  # A fallback item with another GPU does not inherit these.
    read_sources: Callable[[Fields, DefaultPlaces], list[Source]]
    # Given a fallback item and its entry, this returns more keys that the item does not inherit.
    not_inherited: Callable[[Fields, Fields, DefaultPlaces], set[str]] = lambda *_: set()

    place_key: str  # An entry names a place with this key.
    zone_key: str | None = None  # This key narrows a place, and does not say what to launch.
    place_flag: str | None = None  # The command has this flag for its places.
    read_places: Callable[[Fields, DefaultPlaces], list[Place]]
    can_list_places: bool = False  # If so, "all" can stand for its places.
