"""The dispatcher's side of the webhook: its notes, and the marker that says that one is awake.

A note only says where to look. Whatever it says is read from GitHub before anything is done.
"""

import re
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from provisioner.errors import ProvisionerError
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.hook_state import HookState
from provisioner.lifecycle.labels import telling
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.wants import Wants
from provisioner.model.store import DISPATCHER, NOTES_FOLDER
from provisioner.runtime.threads import call_within, gather, spawn

_NOTE = re.compile(r".*/([0-9]{1,20})/([0-9]{1,20})-(queued|completed)")
_MARK_EVERY_S, _MARKER_LASTS_S = 30, 90
# This process's own job was a delivery, so a webhook that works has heard one about now.
_HEARD_WITHIN_S = 600
_NOTE_LASTS_S = 45  # GitHub's lists show a job well within this time of its delivery.
# These are real time. A store that is slow holds up no round.
_ROUND_WAITS_S, _LEAVING_WAITS_S = 1, 10


class Wakeups:
    def __init__(self, context: Context, queue: QueueSnapshot, wants: Wants) -> None:
        self._context = context
        self._queue = queue
        self._wants = wants
        settings, own = context.settings, queue.own
        self._folder = f"{NOTES_FOLDER}/{settings.repository.lower()}"
        is_a_dispatcher = own and settings.store and not queue.is_companion
        self._name = (
            f"{settings.repository.lower()}/{own.workflow_file}" if own and is_a_dispatcher else ""
        )
        self._began_at = context.clock.now()
        self._marked_at = 0.0
        self._is_hooked = False  # The store's webhook is for this dispatcher.
        self._exchange: Future[list[str]] | None = None
        self._open: dict[str, float] = {}  # Each note that is still to be followed was found then.
        self._done: set[str] = set()  # These notes are to be removed.
        self.is_on = False  # A job that needs a dispatcher is sure to start one.
        self.has_had_a_note = False

    @property
    def has_open_notes(self) -> bool:
        return bool(self._open)

    def noted_runs(self) -> set[str]:
        """Reads the notes, and returns the runs that they say to look at."""
        if not self._name:
            return set()
        self._close_what_is_known()
        self._exchange = self._exchange or spawn(partial(self._trade, set(self._done)))
        if wait([self._exchange], timeout=_ROUND_WAITS_S).done:
            exchange, self._exchange = self._exchange, None
            try:
                self._take(exchange.result())
            except ProvisionerError as error:
                if self.is_on:
                    self._context.log.info(f"The webhook's notes cannot be read just now. {error}")
                self.is_on = False
        return {note[1] for note in map(_NOTE.fullmatch, self._open) if note}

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
            self.is_on = state.heard_at > self._began_at - _HEARD_WITHIN_S and not state.error
            return state.with_the_marker(until, self._labels())

        self._context.store().change(DISPATCHER, marked)

    def _labels(self) -> list[str]:
        """A label that ends in * stands for all that begin so, as one with a run's id does."""
        own = {label for entry in self._wants.chooser.entries for label in telling(entry.labels)}
        return sorted(own | {f"{label}-*" for label in own})

    def _take(self, keys: list[str]) -> None:
        for key in set(keys) - self._done:
            self._open.setdefault(key, self._context.clock.now())
            self.has_had_a_note = True

    def _close_what_is_known(self) -> None:
        now = self._context.clock.now()
        for key, found_at in list(self._open.items()):
            if now >= found_at + _NOTE_LASTS_S or self._is_known(key, found_at):
                del self._open[key]
                self._done.add(key)

    def _is_known(self, key: str, since: float) -> bool:
        if (note := _NOTE.fullmatch(key)) is None:
            return True
        run, is_an_end = self._queue.runs.get(note[1]), note[3] == "completed"
        if run is None:  # A run that has just been started again can still read as over.
            return is_an_end
        job = next((job for job in run.jobs if job.id == int(note[2])), None)
        if job is None or run.read_at < since:
            return False
        return job.finished if is_an_end else job.status != "waiting"
