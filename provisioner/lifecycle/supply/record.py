"""The one record of a machine: its runners, its phase, and what has been seen of them.

GitHub's view of a runner is only a hint. It sometimes lists a working runner as offline or idle, so
one read never condemns a machine.

A shared machine also has a seat for each of its runners. A seat is a record with one runner, so it
is watched and retired as a machine of one runner is. Ending it only frees its place on the machine.
"""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from provisioner.boot.console import Console
from provisioner.github.records import Job, Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.supply.claim import Claim
from provisioner.model import Machine, Offer, Request, State
from provisioner.model.lease import Lease, in_lower_case, lease_name
from provisioner.runtime.clock import format_duration

# A new registration, or the job that took it, can be missing from one read.
_CONFIRMED_AFTER_S = 3
# A runner that has been online is given this long to be listed as online again.
_LONGEST_LAPSE_S = 60
# A job can be on its runner for a moment before the run's list of jobs says so.
JOB_LISTED_WITHIN_S = 10
# A machine that has booted is given this long to take a new runner up.
TAKEN_UP_WITHIN_S = 30


class Phase(Enum):
    BOOTING = "booting"  # None of its runners has been seen online.
    IDLE = "idle"
    BUSY = "busy"
    DRAINING = "draining"  # It can get no new job, and is ended unless one turns up on it.
    HELD = "held"  # Its job has failed, and it is kept for a person to look at.
    ENDED = "ended"


MAY_BECOME: dict[Phase, set[Phase]] = {
    Phase.BOOTING: {Phase.IDLE, Phase.BUSY, Phase.DRAINING, Phase.HELD, Phase.ENDED},
    Phase.IDLE: {Phase.BUSY, Phase.DRAINING, Phase.HELD, Phase.ENDED},
    Phase.BUSY: {Phase.IDLE, Phase.DRAINING, Phase.HELD, Phase.ENDED},
    Phase.DRAINING: {Phase.BUSY, Phase.HELD, Phase.ENDED},
    Phase.HELD: {Phase.ENDED},
    Phase.ENDED: set(),
}


@dataclass(eq=False)
class RunnerRecord:
    claim: Claim
    labels: frozenset[str] | None = None  # These are in lower case, and None until they are known.
    listed: Runner | None = None  # This is how GitHub last showed it, if it did.
    read_at: float = 0
    job: Job | None = None  # This job names it.
    was_online: bool = False
    taken_at: float | None = None  # It was first seen busy at this time.
    missing_since: float | None = None
    offline_since: float | None = None
    is_removed: bool = False  # This process has asked GitHub to remove it.

    @property
    def name(self) -> str:
        return self.claim.name

    @property
    def is_up(self) -> bool:
        return self.listed is not None and (self.listed.online or self.listed.busy)

    @property
    def is_busy(self) -> bool:
        if self.job is not None:
            return not self.job.finished
        return self.listed is not None and self.listed.busy

    def see(self, listed: Runner | None, at: float) -> None:
        self.listed, self.read_at = listed, at
        self.was_online |= self.is_up
        self.offline_since = None if self.is_up else self.offline_since or at
        if listed is not None:
            self.claim.learn_runner_id(listed.id)
            self.labels, self.missing_since = in_lower_case(listed.labels), None
        elif self.claim.runner_id is not None:
            self.missing_since = self.missing_since or at


@dataclass(eq=False, kw_only=True)
class MachineRecord:
    machine: Machine  # This is how its back end last showed it.
    runners: list[RunnerRecord]  # There is one, unless it is shared or runs a command.
    phase: Phase = Phase.BOOTING
    since: float = 0  # The phase began at this time.
    online_at: float | None = None  # It was first seen online at this time.
    is_found: bool = False  # Another process launched it, so its past is not known.
    launched_at: float = 0  # Its boot is timed from here, whatever a later listing says.
    known_at: float = 0  # A listing from before this time says nothing of it.
    # These three say where it came from, if this process looks after it.
    request: Request | None = None
    offer: Offer | None = None
    node: str = ""  # A cluster has put it on this node.
    architecture: str = ""  # A lent machine tells this only once it is ours.
    console: Console | None = None
    fault: str = ""  # This says why it is a bad machine.
    quiet_at: float = 0  # While it drains, any job that it has got is listed by this time.
    spared_for: str = ""  # For this reason, this process will not end it.
    failure: str = ""  # This says why it could not be ended.
    why_not_held: str = ""  # Its lease allows a hold, and for this reason it gets none, or no more.
    seat_of: "MachineRecord | None" = field(default=None, repr=False)
    # These three are for a shared machine.
    seats: "list[MachineRecord]" = field(default_factory=list, repr=False)
    vacant_since: float = 0  # A seat was last freed at this time.
    is_closed: bool = False  # This process gives it no more runners.
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    @classmethod
    def of(cls, machine: Machine, claim: Claim) -> "MachineRecord":
        runners = [] if machine.holds_results else [RunnerRecord(claim)]
        return cls(machine=machine, runners=runners, launched_at=machine.launched_at)

    @classmethod
    def found(cls, machine: Machine) -> "MachineRecord":
        """Returns the record of a leased machine that a listing has shown."""
        assert machine.lease is not None
        record = replace(cls.of(machine, Claim(machine.lease.runner)), is_found=True)
        if machine.lease.held_since:
            record.become(Phase.HELD, machine.lease.held_since.timestamp())
        # Only GitHub can say which runners a shared machine has.
        return replace(record, runners=[]) if record.has_seats else record

    @property
    def lease(self) -> Lease:
        assert self.machine.lease is not None
        return self.machine.lease

    @property
    def runner_names(self) -> list[str]:
        """Returns the names by which it is looked up. A shared machine's own stands for all."""
        return [*(runner.name for runner in self.runners), *[self.lease.runner] * self.has_seats]

    @property
    def has_seats(self) -> bool:
        return self.seat_of is None and self.machine.lease is not None and bool(self.lease.share)

    @property
    def whole(self) -> "MachineRecord":
        return self.seat_of or self

    @property
    def is_live(self) -> bool:
        is_running = self.machine.state in (State.PENDING, State.RUNNING)
        return is_running and self.phase is not Phase.ENDED

    @property
    def is_up(self) -> bool:
        return any(runner.is_up for runner in self.runners)

    @property
    def was_online(self) -> bool:
        is_warm = self.has_seats and self.online_at is not None
        return is_warm or any(runner.was_online for runner in self.runners)

    @property
    def may_have_been_online(self) -> bool:
        return self.was_online or (self.is_found and not self.machine.holds_results)

    @property
    def was_taken(self) -> bool:
        return any(runner.taken_at for runner in self.runners)

    @property
    def jobs(self) -> list[Job]:
        return [runner.job for runner in self.runners if runner.job]

    @property
    def has_done_its_job(self) -> bool:
        """Returns whether each of its runners has finished the one job that it may take."""
        is_done = all(runner.job and runner.job.finished for runner in self.runners)
        may_have_more = self.has_seats or self.lease.one_job is False
        return is_done and bool(self.runners) and not may_have_more

    @property
    def may_be_held(self) -> bool:
        """Returns whether it must still be found out if its job has failed."""
        is_open = self.lease.hold_s and self.phase is not Phase.HELD and not self.why_not_held
        is_over_otherwise = self.has_done_its_job and not any(job.has_failed for job in self.jobs)
        return bool(
            is_open and self.is_live and self.may_have_been_online and not is_over_otherwise
        )

    @property
    def held_until(self) -> float | None:
        if self.phase is not Phase.HELD or self.why_not_held or not self.is_live:
            return None
        return min(self.since + self.lease.hold_s, self.lease.expires.timestamp())

    @property
    def has_surely_failed(self) -> bool:
        """Returns whether the machine itself shows that it is not working, whatever GitHub says."""
        has_failed_to_boot = self.console and self.console.failure and not self.whole.was_online
        return bool(has_failed_to_boot) or not self.is_live

    @property
    def was_not_taken_up(self) -> bool:
        """Returns whether this is a seat whose runner never began, on a machine that did boot."""
        return bool(self.seat_of and self.seat_of.may_have_been_online and not self.was_online)

    def add_seat(self, request: Request | None, offer: Offer | None, at: float) -> "MachineRecord":
        seat = MachineRecord(
            machine=self.machine,
            runners=[],
            since=at,
            launched_at=self.launched_at,
            known_at=at,
            request=request,
            offer=offer,
            seat_of=self,
        )
        with self._lock:
            self.seats = [*self.seats, seat]
        return seat

    def add_runner(self, runner: RunnerRecord) -> None:
        """Gives the record its one runner. That of a seat is one of its machine's too."""
        whole, self.runners = self.whole, [runner]
        with whole._lock:
            whole.runners = [*(r for r in whole.runners if r.name != runner.name), runner]

    def free_seat(self, at: float) -> None:
        """A runner stays one of its machine's until its job is known to be over."""
        whole, done = self.whole, [r for r in self.runners if r.job and r.job.finished]
        self.become(Phase.ENDED, at)
        with whole._lock:
            whole.seats = [seat for seat in whole.seats if seat is not self]
            whole.runners = [runner for runner in whole.runners if runner not in done]
            whole.vacant_since = at

    def others_among(self, names: Iterable[str | None]) -> list[RunnerRecord]:
        """Returns a record for each of a shared machine's runners that this one lacks."""
        if not self.has_seats:
            return []
        known, own = self.runner_names, self.lease.runner
        new = (name for name in names if name and name.startswith(own) and name not in known)
        return [RunnerRecord(Claim(name)) for name in new if lease_name(name) == own]

    def see_machine(self, machine: Machine) -> None:
        for record in (self, *self.seats):
            record.machine = machine

    def see_all_runners(self, listed: Mapping[str, Runner], at: float) -> None:
        """Takes in a whole list, which may show more runners of a shared machine."""
        with self._lock:
            self.runners = [*self.runners, *self.others_among(listed)]
        self.see_runners(listed, at)

    def become(self, phase: Phase, at: float) -> None:
        """Changes the phase if the table allows. An answer that comes late then changes nothing."""
        with self._lock:
            if phase in MAY_BECOME[self.phase]:
                self.phase, self.since = phase, at

    def see_runners(self, listed: Mapping[str, Runner], at: float) -> None:
        for runner in self.runners:
            if at >= runner.read_at:
                runner.see(listed.get(runner.name), at)
        self._follow_its_runners(at)

    def see_jobs(self, by_runner: Mapping[str, Job], at: float) -> None:
        for runner in self.runners:
            # Of a job whose run is no longer read, only its end is still known to be true.
            over = runner.job if runner.job and runner.job.finished else None
            runner.job = by_runner.get(runner.name) or over
            runner.was_online |= runner.job is not None
        self._follow_its_runners(at)

    def _follow_its_runners(self, at: float) -> None:
        for runner in self.runners:
            if runner.is_busy or runner.job:
                runner.taken_at = runner.taken_at or at
        if self.was_online:
            self.online_at = self.online_at or at
            self.whole.online_at = self.whole.online_at or at
        if any(runner.is_busy for runner in self.runners):
            self.become(Phase.BUSY, at)
        elif self.was_online:
            self.become(Phase.IDLE, at)

    def why_not_coming(self) -> str | None:
        """Returns why the machine will not become a runner, or None if it still may."""
        if self.machine.state in (State.STOPPED, State.ENDED):
            return f"died ({self.machine.state_reason or 'no reason given'})"
        return next(filter(None, map(self._why_absent, self.runners)), None)

    def _why_absent(self, runner: RunnerRecord) -> str | None:
        if runner.offline_since is None or self.offer is None:
            return None
        if runner.missing_since is not None:
            is_gone = runner.read_at - runner.missing_since >= _CONFIRMED_AFTER_S
            return "lost its registration, which GitHub dropped" if is_gone else None
        if self.console and self.console.failure:
            return "did not come online"
        lapse_s = _LONGEST_LAPSE_S if runner.was_online else _CONFIRMED_AFTER_S
        booted_at = self.launched_at + self.offer.boot_s
        if self.was_not_taken_up:
            due_at = max(self.known_at, self.whole.online_at or booted_at) + TAKEN_UP_WITHIN_S
            return "did not take its next runner up" if runner.read_at > due_at else None
        is_late = runner.read_at > booted_at
        if is_late and runner.read_at - runner.offline_since >= lapse_s:
            key = self.offer.source.name_of("boot-timeout")
            return f"was not online within '{key}' ({format_duration(self.offer.boot_s)})"
        return None


def note_online(context: Context, record: MachineRecord, at: float) -> str:
    """Notes in the journal that the machine has come online, and returns a line that says so."""
    history = context.journal.note(record.machine, "came online")
    history.online_at = history.online_at or at
    took = format_duration(at - record.launched_at)
    return f"{', '.join(record.runner_names)} is online, {took} after launch."


def by_repository(records: Iterable[MachineRecord]) -> dict[str, list[MachineRecord]]:
    grouped: dict[str, list[MachineRecord]] = {}
    for record in records:
        grouped.setdefault(record.lease.repository.lower(), []).append(record)
    return grouped
