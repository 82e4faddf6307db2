"""Finds the served machines that are of no more use, and takes each through its retirement."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from provisioner.boot.console import Console
from provisioner.errors import Denied, ProvisionerError, Transient
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.leftovers import may_still_be_running
from provisioner.lifecycle.ending.retire import ASSIGNMENT_LAG_S, drain
from provisioner.lifecycle.ending.rule import Basis, Facts, Purpose, verdict
from provisioner.lifecycle.ending.snapshot import runners_of
from provisioner.lifecycle.ending.termination import end, why_ended
from provisioner.lifecycle.search import search_ids
from provisioner.lifecycle.serve.held import HeldMachines
from provisioner.lifecycle.serve.holds import MaxParallel
from provisioner.lifecycle.serve.machines import ServedMachines, launched_for
from provisioner.lifecycle.serve.matching import Matcher
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.warm_machines import WarmMachines
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.lifecycle.supply.bad_machines import CONSOLES_EVERY_S, BadMachines
from provisioner.lifecycle.supply.record import JOB_LISTED_WITHIN_S, MachineRecord, Phase
from provisioner.lifecycle.supply.slot import Slot
from provisioner.model import EndingReason, Market, State
from provisioner.runtime.threads import spawn

# A job that has just been released, as by 'needs', can still use a machine that lost its own.
_UNWANTED_FOR_S = 10
# A runner that idles this long beside a queued job shows that the job is held, or that it is bad.
_HELD_AFTER_S, _BAD_AFTER_S = 300, 600
# A machine that ends itself after idling this long may have been waiting for a held job too.
_MAY_BE_HELD_AFTER_S = 60
_MOST_FAILURES = 3
_CAN_BE_LOST = (Market.SPOT, Market.OWN)


Step = Callable[[MachineRecord], object]


class Tender:
    def __init__(
        self,
        context: Context,
        queue: QueueSnapshot,
        holds: MaxParallel,
        machines: ServedMachines,
        matcher: Matcher,
        bad: BadMachines,
        warm: WarmMachines,
        held: HeldMachines,
    ) -> None:
        self._context = context
        self._queue = queue
        self._holds = holds
        self._matcher = matcher
        self._machines = machines
        self._bad = bad
        self._warm = warm
        self._held = held
        self._tasks: dict[MachineRecord, Future[None]] = {}
        # Each of these forgets a machine when the rest of serve does.
        self._wanted_at: WeakKeyDictionary[MachineRecord, float] = WeakKeyDictionary()
        self._console_at: WeakKeyDictionary[MachineRecord, float] = WeakKeyDictionary()
        self._asked_for_job_at: WeakKeyDictionary[MachineRecord, float] = WeakKeyDictionary()
        self._failures: WeakKeyDictionary[MachineRecord, int] = WeakKeyDictionary()
        self._with_other_jobs: list[MachineRecord] = []
        self.lost_to_spot: set[str] = set()  # These are the names of runners.
        self.problems: list[str] = []  # Each names a machine that could not be ended.

    def tend(self) -> list[Future[None]]:
        """Begins whatever is due for each machine, in the background. Returns those tasks."""
        for record in [record for record, task in self._tasks.items() if task.done()]:
            self._tasks.pop(record).result()
        while self._with_other_jobs:
            self._machines.note_a_job_on(self._with_other_jobs.pop())
        records = self._machines.all
        self._held.review(records)
        for record in records:
            is_open = not (
                record in self._tasks or record.spared_for or record.phase is Phase.ENDED
            )
            if is_open and (step := self._next_step(record, len(records))):
                self._tasks[record] = spawn(partial(self._attempt, step, record))
        return list(self._tasks.values())

    def _next_step(self, record: MachineRecord, machines: int) -> Step | None:
        now = self._context.clock.now()
        if record.has_seats:
            return None if record.seats else self._next_step_when_vacant(record, now)
        if record.held_until and now < record.held_until:
            return self._held.tell if self._held.is_untold(record) else None
        if record.may_be_held and record.has_done_its_job:
            return self._held.look
        if record.was_taken:
            record.fault = ""
        is_explained = record.was_taken or record.is_found or record.has_done_its_job
        if not (record.is_live or is_explained or record.phase is Phase.DRAINING):
            # It may have done a short job, which only newer lists of jobs would show.
            record.fault, record.quiet_at = record.fault or record.why_not_coming() or "", now
            record.become(Phase.DRAINING, now)
        if record.phase is Phase.DRAINING and record.fault and not record.is_live:
            return (
                self._finish if self._queue.all_read_since(record.since, lambda _: False) else None
            )
        if verdict(record, Facts(now=now), Purpose.UNWANTED).basis is Basis.MACHINE:
            if record.has_surely_failed and not is_explained:
                record.fault = record.fault or record.why_not_coming() or ""
            elif not is_explained and record in self._machines.counted_for:
                record.fault = record.fault or "reached its deadline before it had a job"
            return self._finish
        if record.phase is Phase.DRAINING:
            return self._finish if self._is_quiet(record) else None
        if record.phase is Phase.BUSY:
            self._wanted_at[record] = now
            return self._look_for_its_job if self._is_time_to_look(record, now) else None
        if record.may_be_held and all(r.read_at and not r.listed for r in record.runners):
            return self._held.look
        if reason := self._why_unwanted(record, now):
            return partial(self._drain, reason)
        due_at = self._console_at.get(record.whole, 0) + max(CONSOLES_EVERY_S, machines / 5)
        if record.is_up or record.whole.was_online != record.was_online or now < due_at:
            return None
        self._console_at[record.whole] = now
        return self._bad.read_console

    def _next_step_when_vacant(self, record: MachineRecord, now: float) -> Step | None:
        if verdict(record, Facts(now=now), Purpose.UNWANTED).basis is Basis.MACHINE:
            return self._finish
        if record.phase is Phase.DRAINING:
            return self._look_again_and_finish if self._is_quiet(record) else None
        reason = self._warm.give_up(record)
        return partial(self._drain, reason) if reason else None

    def _is_quiet(self, record: MachineRecord) -> bool:
        return self._queue.all_read_since(record.quiet_at, partial(_may_use, record))

    def _look_again_and_finish(self, record: MachineRecord) -> None:
        """Another serve may have just sent the machine a runner."""
        listed = runners_of(self._context.github, [record], FEW_TRIES)
        record.see_all_runners(listed, self._context.clock.now())
        self._finish(record)

    def _is_time_to_look(self, record: MachineRecord, now: float) -> bool:
        """Each look reads the runs that are not watched, so the time between them doubles."""
        asked_after_s = self._asked_for_job_at.get(record, record.since) - record.since
        due_s = max(JOB_LISTED_WITHIN_S, 2 * asked_after_s)
        return record in self._machines.charged_to and now >= record.since + due_s

    def _look_for_its_job(self, record: MachineRecord) -> None:
        """A machine that runs another run's job was not wasted, though its own job still waits."""
        self._asked_for_job_at[record] = self._context.clock.now()
        with suppress(ProvisionerError):
            if self._queue.facts(record.since).by_runner.keys() & record.runner_names:
                self._with_other_jobs.append(record)

    def _why_unwanted(self, record: MachineRecord, now: float) -> str | None:
        """Returns why a machine that has no job is of no use, and notes if it is a bad one."""
        want = self._machines.counted_for.get(record)
        idle_s = now - record.since if record.is_up else 0
        is_surplus = record in self._matcher.surplus and idle_s < _HELD_AFTER_S
        if want or is_surplus or record not in self._wanted_at:
            self._wanted_at[record] = now
        is_unregistered = all(runner.read_at and not runner.listed for runner in record.runners)
        is_removed = any(runner.is_removed for runner in record.runners)
        if is_unregistered and (record.was_taken or record.is_found or is_removed):
            return "its runner has gone"
        record.fault = record.why_not_coming() or ""
        if want and not record.fault and idle_s >= _HELD_AFTER_S:
            if self._holds.explains(want):
                return "its job is held back"
            if idle_s >= _BAD_AFTER_S:
                record.fault = "was online, but GitHub gave it no job"
                self._holds.forget(want.run)
        if record.fault:
            return f"it {record.fault}"
        if now < self._wanted_at[record] + _UNWANTED_FOR_S or self._queue.is_blind:
            return None
        is_known = self._queue.all_read_since(
            record.known_at, lambda run: run.id == launched_for(record)
        )
        return "nothing is queued for it" if is_known else None

    def _attempt(self, step: Step, record: MachineRecord) -> None:
        try:
            step(record)
        except Denied:
            raise
        except ProvisionerError as error:  # The next round takes the same step again.
            self._context.log.warn(f"{record.machine} is kept until GitHub answers. {error}")

    def _drain(self, reason: str, record: MachineRecord) -> None:
        context, was_up = self._context, record.is_up
        wanted = {runner.name: runner.claim.runner_id for runner in record.runners}
        record.see_runners(context.github.look_up(wanted, FEW_TRIES), context.clock.now())
        has_come_up = record.fault and record.is_up and not was_up
        if record.phase is not Phase.BUSY and not has_come_up and not record.spared_for:
            context.log.info(f"Draining {record.machine}: {reason}.")
            drain(context, record, FEW_TRIES)
        if record.phase is not Phase.DRAINING:
            record.fault = ""

    def _finish(self, record: MachineRecord) -> None:
        self._held.look(record)
        now = self._context.clock.now()
        if not (
            verdict(record, Facts(now=now), Purpose.UNWANTED).end
            or verdict(record, self._facts_for(record), Purpose.UNWANTED).end
        ):
            record.quiet_at, record.fault = now + ASSIGNMENT_LAG_S, ""
            return
        self._account_for(record)
        end(self._context, [record])
        if record.phase is Phase.ENDED:
            self._release_runners(record)
            return
        self._failures[record] = self._failures.get(record, 0) + 1
        if self._failures[record] >= _MOST_FAILURES:
            record.spared_for = record.failure
            self.problems.append(
                may_still_be_running(self._context, record.machine, record.failure)
            )

    def _facts_for(self, record: MachineRecord) -> Facts:
        try:
            return self._queue.facts(record.quiet_at)
        except Transient:
            if record.may_have_been_online:
                raise
            # No run that cannot be read may keep a machine which has never been a runner.
            return Facts(now=self._context.clock.now(), unfinished=())

    def _release_runners(self, record: MachineRecord) -> None:
        if record.machine.state is State.ENDED and not record.seat_of:
            self._context.log.info(f"{record.machine} has ended.")
        for runner in record.runners:
            # GitHub removes a runner after its one job, and each removal would cost a request.
            if runner.listed and not (runner.job and runner.job.finished):
                runner.claim.give_up()
            else:
                runner.claim.mark_unregistered()

    def _account_for(self, record: MachineRecord) -> None:
        """Learns what the machine's end means for its job, while its console can still be read."""
        record.whole.is_closed |= bool(record.fault)
        if record.fault and self._may_have_worked(record):
            names = ", ".join(record.runner_names)
            self._context.journal.note(record.machine, "lost its runner to an unknown job or tool")
            self._context.log.info(f"{names} has gone, probably after another run's short job.")
        elif record.fault and self._may_have_been_held(record):
            self._context.journal.note(record.machine, "waited for a job that was held back")
        elif record.fault:
            self._blame(record)
        elif record.phase is Phase.HELD:
            pass  # Its job was over before anything became of it.
        elif record.was_taken and not record.has_seats and record.machine.market in _CAN_BE_LOST:
            self._check_for_a_loss(record)
        record.fault = ""

    def _may_have_worked(self, record: MachineRecord) -> bool:
        """A job of a run that is not watched can come and go between two lists of runners."""
        if not any(runner.missing_since and not runner.is_removed for runner in record.runners):
            return False
        self._bad.read_console(record)
        return not (record.console and record.console.failure)

    def _may_have_been_held(self, record: MachineRecord) -> bool:
        """Its deadline or its idle timeout can come before serve would have judged it."""
        now, want = self._context.clock.now(), self._machines.counted_for.get(record)
        has_idled = now - (record.online_at or now) >= _MAY_BE_HELD_AFTER_S
        ended_itself = record.machine.ending in (
            None,
            EndingReason.POWERED_OFF,
            EndingReason.DEADLINE,
        )
        return bool(want and has_idled and ended_itself and self._holds.explains(want))

    def _blame(self, record: MachineRecord) -> None:
        assert record.request is not None
        want = self._machines.counted_for.get(record)
        try:
            self._bad.discard(want.slot if want else Slot(record.request), record)
        except ProvisionerError as error:
            if want:
                want.give_up(str(error), self._context.clock.now(), final=True)

    def _check_for_a_loss(self, record: MachineRecord) -> None:
        """Says why a job lost its machine, which GitHub cannot know."""
        context, machine = self._context, record.machine
        if record.jobs and all(job.conclusion == "success" for job in record.jobs):
            return
        is_lent = machine.market is Market.OWN
        if is_lent and record.is_live:  # A cluster may have ended it since the last listing.
            machine = next(iter(search_ids(context, machine.place, [machine.id]).machines), machine)
        has_ended = machine.state in (State.STOPPED, State.ENDED)
        ending = why_ended(context, machine) if has_ended else None
        if ending is not EndingReason.PREEMPTED and not is_lent:
            # A machine that has had its notice fails its job before it is taken.
            self._bad.read_console(record)
            ending = (
                EndingReason.PREEMPTED if (record.console or Console("")).had_spot_notice else None
            )
        detail = f" ({machine.state_reason})" if is_lent else ""
        if ending is EndingReason.PREEMPTED:
            record.whole.is_closed = True
            self.lost_to_spot.update(record.runner_names)
            context.journal.note(machine, "was lost to a spot interruption or preemption")
            cause = "a preemption" if is_lent else "a spot interruption"
            context.log.warn(f"{machine} was lost to {cause} during its job{detail}.")
        elif ending is EndingReason.OUT_OF_MEMORY:
            context.journal.note(machine, "ran out of memory")
            jobs = ", ".join(f"{job.name!r} of run {job.run_id}" for job in record.jobs)
            remark = f"The job {jobs or 'there'} ran out of memory on {machine}{detail}."
            context.remark(remark)
            context.log.warn(f"{remark} Raise 'min-memory'.")


def _may_use(record: MachineRecord, run: WatchedRun) -> bool:
    """Returns whether a job of the run could be on the machine. A label may name another run."""
    own = launched_for(record)
    labels = [label for runner in record.runners for label in runner.labels or ()]
    return record.may_have_been_online and (
        run.id == own or not any(f"-{own}" in label for label in labels)
    )
