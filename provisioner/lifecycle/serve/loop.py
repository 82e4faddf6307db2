"""Repeats serve's rounds until nothing needs it, and leaves nothing behind that is not working."""

from concurrent.futures import wait
from contextlib import suppress

from provisioner.errors import ProvisionerError, Transient, explain
from provisioner.github.transport import FEW_TRIES, QUICK_READ
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.leftovers import may_still_be_running
from provisioner.lifecycle.ending.retire import drain
from provisioner.lifecycle.serve.rounds import Rounds
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.lifecycle.supply.rollback import Rollback
from provisioner.lifecycle.supply.user_data import validate
from provisioner.model import ServeOptions
from provisioner.runtime.clock import format_duration
from provisioner.runtime.signals import GRACE_S
from provisioner.runtime.threads import spawn, spawn_each

_COMPANION_ROUND_S, _DISPATCHER_ROUND_S = 2, 4
_LEAVE_AFTER_S = 20
_LONGEST_BLINDNESS_S = 1800
# A hosted job lasts six hours at most, and its set-up has used some of that.
_HAND_OVER_AFTER_S = 5 * 3600 + 40 * 60
# A standing serve starts afresh when it is idle, to read its list again and to free its memory.
_REFRESH_AFTER_S = 3600
# This is real time. It lets background work keep up with a clock that skips its waits.
_BACKGROUND_WITHIN_S = 1


def serve(context: Context, options: ServeOptions) -> None:
    """Serves the queued jobs until nothing needs it, or until it is time to hand over."""
    validate(context, options.entries)
    rounds = context.interrupt.run("Serve", lambda: _begin(context, options))
    loop = _Loop(context, options, rounds)
    failure: Exception | None = None
    try:
        context.interrupt.run("Serve", loop.run)
    except Exception as error:
        failure = error
    left = loop.leave()
    problems = [*rounds.tender.problems, *rounds.canceller.problems, *left]
    if rounds.queue.is_companion:
        problems = [*rounds.canceller.reasons, *problems]
        problems += [] if failure or problems or not options.mirror_result else _mirrored(rounds)
    if failure and not problems:
        raise failure
    if problems and options.forever and not failure:  # It is about to start afresh, and try again.
        context.log.warn("\n".join(problems))
    elif problems:
        raise ProvisionerError("\n".join([explain(failure), *problems] if failure else problems))


def _begin(context: Context, options: ServeOptions) -> Rounds:
    """Nothing would start a standing serve again, so it waits for a service that is down."""
    while True:
        try:
            return Rounds(context, options)
        except Transient as error:
            if not options.forever:
                raise
            context.log.warn(f"Serve cannot begin yet, and tries again in a minute. {error.cause}")
            context.clock.sleep(60)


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
    def __init__(self, context: Context, options: ServeOptions, rounds: Rounds) -> None:
        self._context = context
        self._options = options
        self._rounds = rounds
        self._has_a_successor = False

    def run(self) -> None:
        rounds, clock = self._rounds, self._context.clock
        round_s = _COMPANION_ROUND_S if rounds.queue.is_companion else _DISPATCHER_ROUND_S
        began_at = needed_at = seeing_at = clock.now()
        while True:
            due_at = clock.now() + round_s
            background = rounds.run_one()
            now = clock.now()
            # It may be needed until just before the next round shows that it is not.
            is_needed = rounds.is_needed()
            needed_at = max(now, due_at) if is_needed else needed_at
            seeing_at = seeing_at if rounds.is_blind() else now
            if self._is_done(now - began_at, idle_s=now - needed_at):
                return
            if now - seeing_at > _LONGEST_BLINDNESS_S and not self._options.forever:
                waited = format_duration(_LONGEST_BLINDNESS_S)
                raise ProvisionerError(
                    f"For {waited}, GitHub or a place could not be read.",
                    "The log above says which. Run again when it answers.",
                )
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
            self._context.log.info("Nothing is queued or running, so serve is done.")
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
            r for r in kept if r.phase in (Phase.BOOTING, Phase.IDLE) and not self._has_a_successor
        ]
        tasks = [*spawn_each(self._drain, idle), spawn(rounds.companions.unmark)]
        if rounds.queue.is_companion and self._context.interrupt.name:
            tasks.append(spawn(rounds.canceller.force_survivors))
        Rollback(rounds.launching_as, rounds.ledger).run()
        wait(tasks)
        if kept and not self._has_a_successor:
            names = ", ".join(record.machine.id for record in kept)
            self._context.log.info(f"Left to power off by themselves, after any job: {names}.")

    def _is_left_running(self, record: MachineRecord) -> bool:
        return (
            self._has_a_successor or record.may_have_been_online
        ) and not record.has_done_its_job

    def _drain(self, record: MachineRecord) -> None:
        with suppress(ProvisionerError):
            drain(self._context, record, QUICK_READ)
