"""Repeats serve's rounds until nothing needs it, and leaves nothing behind that is not working."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import TypeVar

from provisioner.errors import ProvisionerError, Transient, explain
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.leftovers import may_still_be_running
from provisioner.lifecycle.serve.coordinator import Coordinator
from provisioner.lifecycle.serve.leaving import tidy
from provisioner.lifecycle.serve.rounds import Rounds
from provisioner.lifecycle.spend import settle_what_was_seen
from provisioner.lifecycle.supply.caches import refuse_without_the_means
from provisioner.lifecycle.supply.user_data import validate
from provisioner.model import Request, ServeOptions
from provisioner.runtime.signals import GRACE_S
from provisioner.runtime.threads import spawn

_COMPANION_ROUND_S, _DISPATCHER_ROUND_S = 2, 4
_LEAVE_AFTER_S = 20
_ENTRIES_EVERY_S, _SETTLE_EVERY_S, _EVIDENCE_EVERY_S = 30, 60, 900
_LONGEST_PAUSE_S = 30
# A hosted job lasts six hours at most, and its set-up has used some of that.
_HAND_OVER_AFTER_S = 5 * 3600 + 40 * 60
# A standing serve starts afresh when it is idle, and so forgets the images and prices that it knew.
_REFRESH_AFTER_S = 3600
# This is real time. It lets background work keep up with a clock that skips its waits.
_BACKGROUND_WITHIN_S = 1


T = TypeVar("T")
NewEntries = Callable[[], Sequence[Request] | None]


def serve(context: Context, options: ServeOptions, new_entries: NewEntries) -> None:
    """Serves the queued jobs until nothing needs it, or until it is time to hand over.

    New_entries returns the entries if they have changed since it was last called.
    """
    validate(context, options.entries)
    refuse_without_the_means(context, options.entries)
    coordinator = outlasting_outages(context, lambda: Coordinator(context, options))
    loop = _Loop(context, options, coordinator, new_entries)
    failure: Exception | None = None
    try:
        context.interrupt.run("Serve", loop.run)
    except Exception as error:
        failure = error
    left = loop.leave()
    settle_what_was_seen(context)
    problems = [*coordinator.problems, *left]
    if not options.workflows:
        [rounds] = coordinator.all_rounds
        problems = [*rounds.canceller.reasons, *problems]
        problems += [] if failure or problems or not options.mirror_result else _mirrored(rounds)
    if failure and not problems:
        raise failure
    if problems and options.forever and not failure:  # It is about to start afresh, and try again.
        context.log.warn("\n".join(problems))
    elif problems:
        raise ProvisionerError("\n".join([explain(failure), *problems] if failure else problems))


def outlasting_outages(context: Context, begin: Callable[[], T]) -> T:
    """Repeats a step of serve's start until it works, since nothing may start serve again."""

    def keep_trying() -> T:
        pause_s = 1
        while True:
            try:
                return begin()
            except Transient as error:
                context.log.warn(f"Serve cannot begin yet, and keeps trying. {error.cause}")
                context.clock.sleep(pause_s := min(_LONGEST_PAUSE_S, 2 * pause_s))

    return context.interrupt.run("Serve", keep_trying)


def _mirrored(rounds: Rounds) -> list[str]:
    jobs = [job for run in rounds.queue.runs.values() for job in run.jobs]
    names = [repr(job.name) for job in jobs if job.has_failed or job.conclusion == "cancelled"]
    if not names:
        return []
    return [
        f"Serve fails on purpose, because {', '.join(names)} did not succeed. That makes "
        "\"Re-run failed jobs\" run it again too. 'mirror-result: false' turns this off."
    ]


class _Loop:
    def __init__(
        self,
        context: Context,
        options: ServeOptions,
        coordinator: Coordinator,
        new_entries: NewEntries,
    ) -> None:
        self._context = context
        self._options = options
        self._coordinator = coordinator
        self._is_companion = not options.workflows
        self._is_leaving = False
        self._new_entries = new_entries
        self._has_a_successor = False
        self._settling: Future[None] | None = None

    def run(self) -> None:
        coordinator, clock = self._coordinator, self._context.clock
        round_s = _COMPANION_ROUND_S if self._is_companion else _DISPATCHER_ROUND_S
        began_at = needed_at = entries_at = evidence_at = settled_at = clock.now()
        while not self._is_leaving:
            due_at = clock.now() + round_s
            background = coordinator.run_one()
            now = clock.now()
            # It may be needed until just before the next round shows that it is not.
            is_needed = coordinator.is_needed()
            needed_at = max(now, due_at) if is_needed else needed_at
            if self._is_done(now - began_at, idle_s=now - needed_at):
                return
            if now >= entries_at + _ENTRIES_EVERY_S and not self._is_companion:
                entries_at = now
                if entries := self._new_entries():
                    coordinator.take_up(entries)
            if now >= evidence_at + _EVIDENCE_EVERY_S and self._options.forever:
                evidence_at = now
                self._context.journal.set_aside_what_is_over()
            if now >= settled_at + _SETTLE_EVERY_S and (
                not self._settling or self._settling.done()
            ):
                settled_at = now
                self._settling = spawn(lambda: settle_what_was_seen(self._context))
            self._context.log.waiting("Serving" if is_needed else "Waiting for jobs")
            wait(background, timeout=_BACKGROUND_WITHIN_S)
            clock.sleep(max(0, due_at - clock.now()))

    def leave(self) -> list[str]:
        """Ends what is not in use. Returns a line for each machine that may be left by mistake."""
        self._is_leaving, all_rounds = True, self._coordinator.all_rounds
        for rounds in all_rounds:
            rounds.ledger.close()
        with suppress(Exception):  # Whatever was not removed is still in a ledger.
            self._context.interrupt.run("Leaving", lambda: self._tidy(all_rounds), grace_s=GRACE_S)
        return [
            may_still_be_running(r.context, record.machine, "serve could not end it as it left")
            for r in all_rounds
            for record in r.ledger.live()
        ]

    def _is_done(self, age_s: float, *, idle_s: float) -> bool:
        is_idle, wakeups = idle_s >= _LEAVE_AFTER_S, self._coordinator.wakeups
        if is_idle and not self._options.forever:
            if not wakeups.may_leave():
                return False
            why = "Nothing is queued or running"
            if wakeups.is_on:
                why = "Nothing is queued, and the webhook tells of what comes"
            self._context.log.info(f"{why}, so serve is done.")
            return True
        if self._is_companion:
            return False
        if age_s >= _HAND_OVER_AFTER_S or (is_idle and age_s >= _REFRESH_AFTER_S):
            self._has_a_successor = self._options.forever or self._dispatch_itself()
        return self._has_a_successor

    def _dispatch_itself(self) -> bool:
        context, own = self._context, self._coordinator.own
        if own is None:  # Outside a workflow, nothing limits its time.
            return False
        try:
            context.github.workflows.dispatch(own.workflow_id, context.settings.ref, FEW_TRIES)
        except ProvisionerError as error:
            context.log.warn(
                "Serve cannot hand over to a new run of itself, which needs the trigger "
                f"workflow_dispatch. {error}"
            )
            return False
        context.log.info("A hosted job's time is nearly up, so a new run of serve takes over.")
        return True

    def _tidy(self, all_rounds: Sequence[Rounds]) -> None:
        """Each has a thread of its own, since a cancelled step has only seconds."""
        used = (rounds for rounds in all_rounds if self._is_companion or rounds.ledger.claims())
        tasks = [spawn(partial(tidy, r, has_a_successor=self._has_a_successor)) for r in used]
        if not self._has_a_successor:
            tasks.append(spawn(self._coordinator.wakeups.release))
        wait(tasks)
