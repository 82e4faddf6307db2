"""The form in which each back end declares itself."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from provisioner.backends.interface import Backend
from provisioner.backends.key import Key, Texts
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
    """This is all that the other layers know about one back end. Reading it loads no SDK.

    The defaults are those of a cloud.
    """

    name: str
    title: str  # Messages call it this.
    open: Callable[[Wiring], Backend]

    # These say what it can do.
    has_queue: bool = False  # It is a Remote, whose machines are reserved and waited for.
    runs_commands: bool = False  # Run can use it, with no runner.
    listing_lags: bool = True  # A new machine can be missing from its listing.
    needs_pacing: bool = True  # Many launches at once would only be throttled.
    lease_is_public: bool = False  # People outside the project can read its leases.
    is_billed: bool = True
    has_own_mailbox: bool = False  # Otherwise a shared machine gets its runners through the store.
    runs_as_login: bool = False  # A job runs as the user who logs in, on a machine that stays.
    user_setting: str = ""  # Where the boot cannot choose a job's user, this setting does.
    # Where forks are refused, this says what one's job would do. It is formatted with the place.
    fork_risk: str = ""
    has_regions: bool = False  # Its places can be listed, so a search can cover them all.

    # These say how it logs in. Whatever read_login returns is in Settings.logins when it is opened.
    read_login: Callable[[Fields, Mapping[str, str]], object] = lambda inputs, environ: None
    inputs: tuple[str, ...] = ()  # These are the action's inputs that the login reads.
    secret_inputs: tuple[str, ...] = ()
    secret_variables: tuple[str, ...] = ()
    # An earlier step often logs in, so a reaper that has none of the inputs still tries its places.
    may_be_logged_in: bool = False

    # These say how an entry is read.
    keys: Sequence[Key]
    launch_keys: Sequence[Key]  # Any one of these is enough to say what to launch.
    gpu_keys: Sequence[Key] = ()  # A fallback item with another GPU does not inherit these.
    read_sources: Callable[[Fields, DefaultPlaces], list[Source]]
    # Given a fallback item and its entry, this returns more keys that the item does not inherit.
    not_inherited: Callable[[Fields, Fields, DefaultPlaces], set[str]] = lambda *_: set()

    # These say where its machines are.
    place_key: Texts
    zone_key: Key | None = None  # This key narrows a place, and does not say what to launch.
    place_flag: str | None = None  # The command has this flag for its places.
    read_places: Callable[[Fields, DefaultPlaces], list[Place]]
    # Given the environment, this returns the place for an entry that names none.
    read_default_place: Callable[[Mapping[str, str]], str | None] = lambda environ: None
    # Its machines' ids, and no other back end's, match this. A group in it is the machine's place.
    id_pattern: str

    @property
    def needs_its_place(self) -> bool:
        """Returns whether an entry must name the place."""
        return self.place_key in self.launch_keys

    @cached_property
    def key_names(self) -> frozenset[str]:
        return frozenset(key.name for key in self.keys)
