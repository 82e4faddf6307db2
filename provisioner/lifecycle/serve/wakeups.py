"""The dispatcher's side of the webhook: its notes, and the marker that says that one is awake.

A note only says where to look. Whatever it says is read from GitHub before anything is done.
"""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from provisioner.errors import ProvisionerError
from provisioner.github.records import RunState
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.hook_state import HookState
from provisioner.lifecycle.labels import telling
from provisioner.model import Request, ServeOptions
from provisioner.model.store import DISPATCHER, NOTES_FOLDER
from provisioner.runtime.threads import call_within, gather, spawn

_NOTE = re.compile(r".*/([^/]+/[^/]+)/([0-9]{1,20})/([0-9]{1,20})-(queued|completed)")
_MARK_EVERY_S, _MARKER_LASTS_S = 30, 90
# This process's own job was a delivery, so a webhook that works has heard one about now.
_HEARD_WITHIN_S = 600
# Deliveries get lost, and where notes keep coming, no dispatcher may ever be the schedule's.
_SEARCH_EVERY_S = 3600
# These are real time. A store that is slow holds up no round.
_ROUND_WAITS_S, _LEAVING_WAITS_S = 1, 10


@dataclass(frozen=True)
class Note:
    repository: str  # This is in lower case.
    run_id: str
    job_id: int
    is_an_end: bool
    found_at: float


class Wakeups:
    def __init__(self, context: Context, options: ServeOptions, own: RunState | None) -> None:
        self._context = context
        self.entries: Sequence[Request] = options.entries
        settings = context.settings
        whose = settings.repositories.owner if settings.repositories else settings.repository
        self._folder = f"{NOTES_FOLDER}/{whose.lower()}"
        is_a_dispatcher = settings.store and options.workflows
        self._name = (
            f"{settings.repository.lower()}/{own.workflow_file}" if own and is_a_dispatcher else ""
        )
        self._began_at = context.clock.now()
        self._marked_at = 0.0
        self._is_hooked = False  # The store's webhook is for this dispatcher.
        self._exchange: Future[list[str]] | None = None
        self._open: dict[str, Note] = {}  # These are still to be followed.
        self._done: set[str] = set()  # These notes are to be removed.
        self.is_on = False  # A job that needs a dispatcher is sure to start one.
        self._has_had_a_note = False
        self._searched_at = 0.0
        self.follows_a_kill = False

    @property
    def is_search_due(self) -> bool:
        """Returns whether every run must be read, since the notes may not tell of every job."""
        is_overdue = self._began_at > self._searched_at + _SEARCH_EVERY_S
        return not (self.is_on and self._has_had_a_note) or is_overdue

    def note_a_search(self) -> None:
        self._searched_at = max(self._searched_at, self._began_at)

    @property
    def has_open_notes(self) -> bool:
        return bool(self._open)

    def notes(self, is_followed: Callable[[Note], bool]) -> list[Note]:
        """Closes the notes that have been followed up, reads any new ones, and returns the open."""
        if not self._name:
            return []
        for key in [key for key, note in self._open.items() if is_followed(note)]:
            del self._open[key]
            self._done.add(key)
        self._exchange = self._exchange or spawn(partial(self._trade, set(self._done)))
        if wait([self._exchange], timeout=_ROUND_WAITS_S).done:
            exchange, self._exchange = self._exchange, None
            try:
                self._take(exchange.result())
            except ProvisionerError as error:
                if self.is_on:
                    self._context.log.info(f"The webhook's notes cannot be read just now. {error}")
                self.is_on = False
        return list(self._open.values())

    def may_leave(self) -> bool:
        """Gives up the marker and then looks once more, so that every note is seen by someone."""
        if not self._is_hooked:
            return True
        with suppress(ProvisionerError):
            self._take(call_within(_LEAVING_WAITS_S, "The store", self._last_look))
        return not self._open

    def release(self) -> None:
        """Lets the next delivery start a dispatcher, however this one is ending."""
        if self._is_hooked and self._marked_at:
            self._mark(0)

    def _last_look(self) -> list[str]:
        # A renewal that is under way must not come after the release.
        wait(filter(None, [self._exchange]))
        self._exchange = None
        self._mark(0)
        gather(self._context.store().remove, self._done)
        return self._context.store().keys_in(self._folder)

    def _trade(self, done: set[str]) -> list[str]:
        now = self._context.clock.now()
        if now >= self._marked_at + _MARK_EVERY_S:
            self._mark(now + _MARKER_LASTS_S)
        if not self._is_hooked:
            return []
        gather(self._context.store().remove, done)
        self._done -= done
        return self._context.store().keys_in(self._folder)

    def _mark(self, until: float) -> None:
        self._marked_at = self._context.clock.now() if until else 0

        def marked(text: str) -> str:
            state = HookState.read(text)
            self._is_hooked = state is not None and state.workflow == self._name
            if not (state and self._is_hooked):
                self.is_on = False
                return text
            self.follows_a_kill |= state.is_serving and not self._searched_at
            hears_all = bool(state.organization) or not self._context.settings.repositories
            is_heard = state.heard_at > self._began_at - _HEARD_WITHIN_S
            self.is_on = hears_all and is_heard and not state.error
            self._searched_at = max(self._searched_at, state.searched_at or self._began_at)
            return state.with_the_marker(until, self._labels(), self._searched_at)

        self._context.store().change(DISPATCHER, marked)

    def _labels(self) -> list[str]:
        """A label that ends in * stands for all that begin so, as one with a run's id does."""
        own = {label for entry in self.entries for label in telling(entry.labels)}
        return sorted(own | {f"{label}-*" for label in own})

    def _take(self, keys: list[str]) -> None:
        for key in set(keys) - self._done - self._open.keys():
            if parts := _NOTE.fullmatch(key):
                is_an_end, now = parts[4] == "completed", self._context.clock.now()
                self._open[key] = Note(parts[1], parts[2], int(parts[3]), is_an_end, now)
                self._has_had_a_note = True
            else:
                self._done.add(key)
