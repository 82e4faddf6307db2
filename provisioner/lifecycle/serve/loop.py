"""Repeats serve's rounds until nothing needs it, and leaves nothing behind that is not working."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TypeVar

from provisioner.errors import ProvisionerError, Transient, explain
from provisioner.github.transport import FEW_TRIES, QUICK_READ
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.leftovers import may_still_be_running
from provisioner.lifecycle.ending.retire import drain
from provisioner.lifecycle.serve.rounds import Rounds
from provisioner.lifecycle.spend import settle_what_was_seen
from provisioner.lifecycle.supply.caches import refuse_without_the_means
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.lifecycle.supply.rollback import Rollback
from provisioner.lifecycle.supply.user_data import validate
from provisioner.model import Request, ServeOptions
from provisioner.runtime.signals import GRACE_S
from provisioner.runtime.threads import spawn, spawn_each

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
    rounds = outlasting_outages(context, lambda: Rounds(context, options))
    loop = _Loop(context, options, rounds, new_entries)
    failure: Exception | None = None
    try:
        context.interrupt.run("Serve", loop.run)
    except Exception as error:
        failure = error
    left = loop.leave()
    settle_what_was_seen(context)
    problems = [*rounds.problems, *left]
    if rounds.queue.is_companion:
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
        self, context: Context, options: ServeOptions, rounds: Rounds, new_entries: NewEntries
    ) -> None:
        self._context = context
        self._options = options
        self._rounds = rounds
        self._new_entries = new_entries
        self._has_a_successor = False
        self._settling: Future[None] | None = None

    def run(self) -> None:
        rounds, clock = self._rounds, self._context.clock
        round_s = _COMPANION_ROUND_S if rounds.queue.is_companion else _DISPATCHER_ROUND_S
        began_at = needed_at = entries_at = evidence_at = settled_at = clock.now()
        while True:
            due_at = clock.now() + round_s
            background = rounds.run_one()
            now = clock.now()
            # It may be needed until just before the next round shows that it is not.
            is_needed = rounds.is_needed()
            needed_at = max(now, due_at) if is_needed else needed_at
            if self._is_done(now - began_at, idle_s=now - needed_at):
                return
            if now >= entries_at + _ENTRIES_EVERY_S and not rounds.queue.is_companion:
                entries_at = now
                if entries := self._new_entries():
                    rounds.take_up(entries)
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
            rounds.ledger.check_open()

    def leave(self) -> list[str]:
        """Ends what is not in use. Returns a line for each machine that may be left by mistake."""
        context, rounds = self._context, self._rounds
        rounds.ledger.close()
        with suppress(Exception):  # Whatever was not removed is still in the ledger.
            context.interrupt.run("Leaving", self._tidy, grace_s=GRACE_S)
        return [
            may_still_be_running(context, record.machine, "serve could not end it as it left")
            for record in rounds.ledger.live()
        ]

    def _is_done(self, age_s: float, *, idle_s: float) -> bool:
        is_idle, rounds = idle_s >= _LEAVE_AFTER_S, self._rounds
        if is_idle and not self._options.forever:
            if not rounds.wakeups.may_leave():
                return False
            why = "Nothing is queued or running"
            if rounds.wakeups.is_on:
                why = "Nothing is queued, and the webhook tells of what comes"
            self._context.log.info(f"{why}, so serve is done.")
            return True
        if rounds.queue.is_companion:
            return False
        if age_s >= _HAND_OVER_AFTER_S or (is_idle and age_s >= _REFRESH_AFTER_S):
            self._has_a_successor = self._options.forever or self._dispatch_itself()
        return self._has_a_successor

    def _dispatch_itself(self) -> bool:
        context, own = self._context, self._rounds.queue.own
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

    def _tidy(self) -> None:
        rounds = self._rounds
        # There is no time to wait for a late job, so a machine that may have one is only drained.
        kept = [r for r in rounds.machines.all if r.is_live and self._is_left_running(r)]
        for record in kept:
            record.spared_for = "it may be working"
        idle = [
            r
            for r in kept
            if r.phase in (Phase.BOOTING, Phase.IDLE) and not (r.has_seats or self._has_a_successor)
        ]
        tasks = [*spawn_each(self._drain, idle), spawn(rounds.companions.unmark)]
        if not self._has_a_successor:
            tasks.append(spawn(rounds.wakeups.release))
        if rounds.queue.is_companion and self._context.interrupt.name:
            tasks.append(spawn(rounds.canceller.force_survivors))
        Rollback(rounds.launching_as, rounds.ledger).run()
        wait(tasks)
        if kept and not self._has_a_successor:
            names = ", ".join(record.machine.id for record in kept if not record.seat_of)
            self._context.log.info(f"Left to power off by themselves, after any job: {names}.")

    def _is_left_running(self, record: MachineRecord) -> bool:
        whole = record.whole
        if whole.has_seats and self._has_a_successor:
            return True
        return any(
            (self._has_a_successor or each.may_have_been_online) and not each.has_done_its_job
            for each in (whole.seats if whole.has_seats else [whole])
        )

    def _drain(self, record: MachineRecord) -> None:
        with suppress(ProvisionerError):
            drain(self._context, record, QUICK_READ)
