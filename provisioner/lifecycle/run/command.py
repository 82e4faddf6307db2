"""Leases a machine, sends the work and follows it. The results always come back before clean-up."""

import re
import threading
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime, timezone

from provisioner.boot.console import Console
from provisioner.boot.render import command_handover
from provisioner.errors import CommandFailed, Interrupted, ProvisionerError, Transient, explain
from provisioner.github.downloads import Archives
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.held import TOO_MANY, Holds
from provisioner.lifecycle.ending.hold_notice import tell_of_the_hold
from provisioner.lifecycle.ending.leftovers import may_still_be_running
from provisioner.lifecycle.ending.termination import pull_results, terminate
from provisioner.lifecycle.run.remote_log import RemoteLog
from provisioner.lifecycle.supply.caches import Caches
from provisioner.lifecycle.supply.filling import SlotFiller
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.record import MachineRecord
from provisioner.lifecycle.supply.rollback import all_or_nothing
from provisioner.lifecycle.supply.slot import MOST_BAD_MACHINES, Slot
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import EndingReason, Machine, Offer, Place, Request
from provisioner.model.remote import CommandProgress, RemoteCommand
from provisioner.runtime.clock import format_duration
from provisioner.runtime.signals import GRACE_S

_POLL_S = 0.5
_QUIET_POLL_S = 3
# A network file system can show the exit status this long after the job has gone.
_SETTLING_S = 60
_TIMED_OUT = 124
_SLURMS_REASON = re.compile(r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+ DUE TO ([A-Z ]+?) ?\*\*\*")


class _BadMachine(ProvisionerError):
    """The machine failed before the command began, so another may do."""

    def __init__(self, machine: Machine, console: Console) -> None:
        super().__init__(f"The command was not run on {machine}: {console.failure}.")
        self.failed_the_gate = console.failed_the_gate


def run(context: Context, request: Request, work: RemoteCommand) -> None:
    """Runs the command, and raises unless it succeeded."""
    tried: list[Offer] = []
    failures: list[str] = []
    bad_nodes: list[tuple[Place, str]] = []
    while len(failures) < MOST_BAD_MACHINES:
        try:
            record = _acquire(context, Slot(request, excluded=tuple(tried), bad_nodes=bad_nodes))
        except ProvisionerError as error:
            if not failures:
                raise
            raise ProvisionerError("\n".join([*failures, error.cause]), error.remedy) from None
        if record is None or record.offer is None:
            break
        if failures:
            context.log.warn(f"{failures[-1]} It is run on {record.machine} instead.")
        try:
            offer = context.remote(record.machine.place).as_sent(record.offer)
            offer = replace(offer, architecture=record.architecture)
            return _run_on(context, _Task(context, request, record.machine, offer, work))
        except _BadMachine as failure:
            failures.append(str(failure))
            if record.node and failure.failed_the_gate:
                bad_nodes.append((record.machine.place, record.node))
            else:
                tried.append(record.offer)
    raise ProvisionerError("\n".join(failures))


def _acquire(context: Context, slot: Slot) -> MachineRecord | None:
    """Gets a lent machine with no runner on it, or returns None if every offer has been tried."""
    ledger = Ledger()
    walk = OfferWalk(context, ledger, None)
    filler = SlotFiller(context, walk, [slot])

    def rounds() -> MachineRecord | None:
        if slot.excluded and not any(walk.answers(slot)):
            return None
        for source in slot.request.sources:
            context.backend(source.place).validate(source, "")
            if source.is_checked_first:
                walk.catalogue.offers(source)
        while True:
            filler.fill()
            if slot.record:
                filler.end_strays(ledger)  # A job that could not be cancelled may be left there.
                return slot.record
            context.clock.sleep(max(0, (filler.next_round_at or 0) - context.clock.now()))

    return all_or_nothing(context, ledger, rounds)


def _run_on(context: Context, task: "_Task") -> None:
    machine = task.machine
    failure: Exception | None = None
    try:
        context.interrupt.run("The command", task.carry_out)
    except Interrupted:
        failure = Interrupted(f"The command was cancelled by {context.interrupt.name}.")
    except Exception as error:
        failure = error
    task.called_off.set()
    try:
        why_left = context.interrupt.run("The clean-up", task.end, grace_s=GRACE_S)
    except Exception as error:
        why_left = "time ran out" if isinstance(error, Interrupted) else explain(error)
    task.stream.close()
    if why_left:
        message = may_still_be_running(context, machine, why_left, stop_follows=True)
        if failure is None:
            raise ProvisionerError(f"The command succeeded, but {message}")
        context.log.warn(message)
    if failure:
        raise failure


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


class _Task:
    def __init__(
        self,
        context: Context,
        request: Request,
        machine: Machine,
        offer: Offer,
        work: RemoteCommand,
    ) -> None:
        self._context = context
        self.machine = machine
        self._request = request
        self._offer = offer
        self._source = offer.source
        self._work = work
        self._backend = context.remote(machine.place)
        self.stream = RemoteLog(context, machine)
        self.called_off = threading.Event()
        self._over = False
        self._failed_at: float | None = None  # The machine is holding itself since then.

    def carry_out(self) -> None:
        context, machine, lease = self._context, self.machine, self.machine.lease
        assert lease is not None
        deadline = context.clock.now() + self._source.limits.lifetime_s
        context.log.waiting("Sending files")
        self._backend.push(machine, self._work.root, self._work.sync)
        if self.called_off.is_set():
            return
        lease = replace(lease, expires=_moment(deadline), hold_s=self._source.limits.hold_s)
        with closing(Archives(context.github)) as archives:
            cache, restic = Caches(context).grant_with_program(self._request, self._offer, archives)
            handover = command_handover(self._source, lease, self._work, cache)
            self._backend.hand_over(machine, replace(handover, programs=restic))
        self.machine = replace(machine, lease=lease)
        context.log.waiting("Running")
        last = self._follow(deadline)
        self._over = not last.gone
        self.stream.flush()
        context.journal.note(
            machine, "was killed" if last.gone else f"ended with status {last.status}"
        )
        if last.status != 0:
            failure = self._failure(last)
            if isinstance(failure, _BadMachine):
                self.machine = replace(machine, holds_results=False)
            self._failed_at = context.clock.now() if last.is_holding else None
            raise failure

    def end(self) -> str:
        """Ends the work. If it may still be running, this returns why."""
        if not self._over:
            for failure in self._backend.halt([self.machine]):
                return failure.reason
            with suppress(ProvisionerError):
                self.stream.read_the_end()
        self.stream.flush()
        if self._failed_at and not self._context.interrupt.name and self._hold(self._failed_at):
            return ""
        return "".join(f.reason for f in terminate(self._context, [self.machine]).values())

    def _hold(self, since: float) -> bool:
        """Returns whether the machine is left held. Its results are fetched either way."""
        context, lease = self._context, self.machine.lease
        assert lease is not None
        expires = min(lease.expires, _moment(since + lease.hold_s))
        lease = replace(lease, held_since=_moment(int(since)), expires=expires)
        record = MachineRecord.found(replace(self.machine, lease=lease))
        if (folder := context.journal.folder) and not pull_results(context, record.machine, folder):
            return False
        self.machine = replace(self.machine, holds_results=False)
        try:
            # Others count it from now on, so that commands which fail together agree who is first.
            self._backend.hold(record.machine)
        except ProvisionerError as error:
            context.log.warn(f"{self.machine} cannot be held. {error}")
            return False
        places = {source.place for source in self._request.sources}
        if Holds(context).surplus({record: record.since}, places):
            context.log.info(f"{self.machine} is not held: {TOO_MANY}.")
            return False
        tell_of_the_hold(context, record)
        return True

    def _follow(self, deadline: float) -> CommandProgress:
        clock, log = self._context.clock, self._context.log
        pause_s, lost, gone_at = _POLL_S, False, None
        while not self.called_off.is_set():
            try:
                progress = self.stream.read()
            except Transient as error:
                if not lost:
                    log.info(f"{error} The work goes on; trying again.")
                lost, pause_s = True, _QUIET_POLL_S
                if clock.now() > deadline + _SETTLING_S:
                    raise
            else:
                if progress.status is not None or (progress.gone and progress.ending):
                    return progress
                lost, gone_at = False, (gone_at or clock.now()) if progress.gone else None
                if gone_at and clock.now() - gone_at > _SETTLING_S:
                    return progress
                if self.stream.is_behind:
                    continue
                pause_s = _POLL_S if progress.output else min(_QUIET_POLL_S, pause_s * 1.2)
            clock.sleep(pause_s)
        raise ProvisionerError("The command was cancelled.")

    def _failure(self, progress: CommandProgress) -> ProvisionerError:
        """A command can print anything, so the log is believed only if the work was cut short."""
        text, status = self.stream.text, progress.status
        was_cut_short = progress.gone or progress.ending is not None
        reasons = _SLURMS_REASON.findall(text[-4000:]) if was_cut_short else []
        if progress.ending is EndingReason.DEADLINE or "TIME LIMIT" in reasons:
            limit = format_duration(self._source.limits.lifetime_s)
            return CommandFailed(f"The command outran 'max-lifetime' ({limit}).", _TIMED_OUT)
        if progress.ending is EndingReason.OUT_OF_MEMORY:
            return ProvisionerError(
                f"The command ran out of memory on {self.machine} ({progress.detail}).",
                "Raise 'min-memory'.",
            )
        if progress.ending is EndingReason.PREEMPTED:
            return ProvisionerError(
                f"The cluster took {self.machine} back ({progress.detail}).", "Run it again."
            )
        if "PREEMPTION" in reasons or "JOB REQUEUE" in reasons:
            return ProvisionerError(
                f"Slurm preempted {self.machine} for another job.",
                "Run it again, or use a partition whose jobs are not preempted.",
            )
        if status is None:
            return ProvisionerError(
                f"The work on {self.machine} was killed, as by a reboot or the scheduler.",
                "Run it again.",
            )
        if was_cut_short:
            return CommandFailed(f"The work on {self.machine} was cancelled there.", status)
        if not self.stream.has_command_begun and Console(text).failure:
            return _BadMachine(self.machine, Console(text))
        return CommandFailed(f"The command exited with status {status}.", status)
