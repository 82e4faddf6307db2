"""Ends the served machines that have nothing more to do, and never one that may be working."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from provisioner.boot.console import Console
from provisioner.errors import Denied, ProvisionerError
from provisioner.github.client import RunnerBusy
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.leftovers import may_still_be_running
from provisioner.lifecycle.fleet.termination import ASSIGNMENT_LAG_S, terminate, why_ended
from provisioner.lifecycle.serve.board import Board
from provisioner.lifecycle.serve.served import Served
from provisioner.lifecycle.serve.wants import Wants
from provisioner.lifecycle.start import sightings
from provisioner.lifecycle.start.bad_machines import CONSOLES_EVERY_S, BadMachines
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.slot import Slot
from provisioner.model import EndingReason, Market, State
from provisioner.runtime.threads import spawn

# A job that has just been released, as by 'needs', can still use a machine that lost its own.
_UNWANTED_FOR_S = 10
# A runner that idles this long beside a queued job shows that the job is held, or that it is bad.
_HELD_AFTER_S, _BAD_AFTER_S = 300, 600
_MOST_FAILURES = 3
# Once so many runners for one job have vanished, other jobs no longer explain it.
_MOST_LOST_RUNNERS = 6


class Ender:
    def __init__(
        self, context: Context, board: Board, wants: Wants, ledger: Ledger, bad: BadMachines
    ) -> None:
        self._context = context
        self._board = board
        self._wants = wants
        self._ledger = ledger
        self._bad = bad
        self._failures: dict[Served, int] = {}
        self.lost_to_spot: set[str] = set()  # These are the names of runners.
        self.problems: list[str] = []  # Each names a machine that could not be ended.

    def tend(self, machines: list[Served]) -> list[Future[None]]:
        """Begins whatever is due for each machine, in the background. Returns those tasks."""
        for served in machines:
            if served.task and served.task.done():
                task, served.task = served.task, None
                task.result()
            is_open = served.task is None and not served.is_done and not served.is_stuck
            if is_open and (step := self._next_step(served, len(machines))):
                served.task = spawn(partial(self._attempt, step, served))
        return [served.task for served in machines if served.task]

    def _next_step(self, served: Served, machines: int) -> Callable[[Served], None] | None:
        now, lease = self._context.clock.now(), served.machine.lease
        if served.job and served.job.finished:
            served.why_ending, served.is_faulty = "its job is over", False
            return self._end
        if lease and now > lease.expires.timestamp():
            served.why_ending = "its lease has expired"
            return self._end
        if not served.is_live:
            return self._after_death(served)
        if served.is_busy:
            return None
        if not served.why_ending:
            self._judge(served, now)
        if not served.why_ending:
            is_due = now >= served.console_at + max(CONSOLES_EVERY_S, machines / 5)
            served.console_at = now if is_due else served.console_at
            return self._read_console if is_due and not served.attempt.ready else None
        if served.quiet_from is None:
            return self._remove_runner
        return self._end_unless_named if self._board.all_read_since(served.quiet_from) else None

    def _after_death(self, served: Served) -> Callable[[Served], None] | None:
        is_explained = served.taken_at or served.is_adopted
        if not served.why_ending:
            # It may have done a short job, which only newer lists of jobs would show.
            served.why_ending = sightings.fault_of(served.attempt, 0) or ""
            served.is_faulty, served.quiet_from = not is_explained, self._context.clock.now()
        served.is_faulty &= not served.taken_at
        is_judged = not served.is_faulty or self._board.all_read_since(served.quiet_from or 0)
        return self._end if is_judged else None

    def _judge(self, served: Served, now: float) -> None:
        """Decides whether a machine that has no job is to be ended."""
        idle_s = now - served.idle_since if served.idle_since else 0
        is_unregistered = served.read_at > 0 and served.runner is None
        served.unwanted_since = None if served.want else served.unwanted_since or now
        if is_unregistered and (served.taken_at or served.is_adopted):
            served.why_ending = "its runner has gone"
        elif fault := sightings.fault_of(served.attempt, served.read_at):
            served.why_ending, served.is_faulty = fault, True
        elif served.want and idle_s >= _HELD_AFTER_S and self._wants.note_held(served.want):
            served.why_ending = "its job is held back"
        elif served.want and idle_s >= _BAD_AFTER_S:
            served.why_ending, served.is_faulty = "was online, but GitHub gave it no job", True
        elif served.unwanted_since and self._board.trouble is None:
            is_known = self._board.all_read_since(served.known_at)
            if is_known and now >= served.unwanted_since + _UNWANTED_FOR_S:
                served.why_ending = "nothing is queued for it"

    def _attempt(self, step: Callable[[Served], None], served: Served) -> None:
        try:
            step(served)
        except Denied:
            raise
        except ProvisionerError as error:  # The next round takes the same step again.
            self._context.log.warn(f"{served.machine} is kept until GitHub answers. {error}")

    def _read_console(self, served: Served) -> None:
        self._bad.read_console(served.attempt)

    def _remove_runner(self, served: Served) -> None:
        """Removes the registration first, so that no job can arrive while the machine is ended."""
        github, attempt = self._context.github, served.attempt
        runner = github.runner(served.name, attempt.claim.runner_id, FEW_TRIES)
        has_come_up = (
            runner is not None and runner.online and not attempt.ready and served.is_faulty
        )
        try:
            if runner and (runner.busy or has_come_up):
                raise RunnerBusy
            if runner:
                served.is_removed = True
                github.remove(runner.id, FEW_TRIES)
        except RunnerBusy:
            served.why_ending, served.is_faulty = "", False
            served.idle_since = served.unwanted_since = attempt.offline_since = None
            attempt.was_online = True
            return
        attempt.claim.mark_unregistered()
        may_have_a_job = served.may_have_been_online or (runner is not None and runner.online)
        served.quiet_from = self._context.clock.now() + (ASSIGNMENT_LAG_S if may_have_a_job else 0)
        if runner:
            self._context.log.info(f"Removed the registration {served.name}: {_why(served)}.")

    def _end_unless_named(self, served: Served) -> None:
        if served.name in self._board.in_use_elsewhere():
            served.quiet_from, served.is_faulty = (
                self._context.clock.now() + ASSIGNMENT_LAG_S,
                False,
            )
        else:
            self._end(served)

    def _end(self, served: Served) -> None:
        context, machine = self._context, served.machine
        if served.is_faulty and self._may_have_worked(served):
            context.log.info(f"{served.name} has gone, probably after another run's short job.")
            served.is_faulty = False
        elif served.is_faulty:
            self._blame(served)
        elif served.taken_at and machine.market is Market.SPOT:
            self._check_for_a_spot_loss(served)
        if machine.state is State.ENDED:
            history = context.journal.note(machine, f"had ended ({machine.state_reason})")
            history.ended_at = machine.ended_at or context.clock.now()
            context.log.info(f"{machine} has ended.")
        elif failure := terminate(context, [machine]).get(machine.id):
            self._failures[served] = self._failures.get(served, 0) + 1
            if self._failures[served] >= _MOST_FAILURES:
                self.problems.append(may_still_be_running(context, machine, failure.reason))
                self._ledger.spare(machine, failure.reason)
                served.is_stuck = True
            return
        self._ledger.ended([machine])
        if served.runner is None:
            served.attempt.claim.mark_unregistered()
        served.is_done = True

    def _may_have_worked(self, served: Served) -> bool:
        """A job of a run that is not watched can come and go between two lists of runners."""
        if served.is_removed or served.attempt.missing_since is None:
            return False
        self._bad.read_console(served.attempt)
        if served.attempt.console and served.attempt.console.failure:
            return False
        if served.want:
            served.want.runners_lost += 1
        return served.want is None or served.want.runners_lost <= _MOST_LOST_RUNNERS

    def _blame(self, served: Served) -> None:
        want, now = served.want, self._context.clock.now()
        try:
            self._bad.discard(
                want.slot if want else Slot(served.entry), served.attempt, served.why_ending
            )
        except ProvisionerError as error:
            if want:
                want.give_up(str(error), now, final=True)
        served.is_faulty = False

    def _check_for_a_spot_loss(self, served: Served) -> None:
        context, machine = self._context, served.machine
        if served.job and served.job.conclusion == "success":
            return
        is_lost = not served.is_live and why_ended(context, machine) is EndingReason.PREEMPTED
        if not is_lost:  # A machine that has had its notice fails its job before it is taken.
            self._bad.read_console(served.attempt)
            is_lost = (served.attempt.console or Console("")).had_spot_notice
        if is_lost:
            self.lost_to_spot.add(served.name)
            context.journal.note(machine, "was lost to a spot interruption or preemption")
            context.log.warn(f"{machine} was lost to a spot interruption during its job.")


def _why(served: Served) -> str:
    return f"its machine {served.why_ending}" if served.is_faulty else served.why_ending
