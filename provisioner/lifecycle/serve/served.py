"""The served machines that this process looks after, kept in step with the listings and GitHub."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from provisioner.github.records import Job, Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.costs import ask_prices
from provisioner.lifecycle.serve.board import Board
from provisioner.lifecycle.serve.companions import Companions
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.wants import Want
from provisioner.lifecycle.start import sightings
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.slot import Attempt
from provisioner.model import Machine, Offer, Request, State
from provisioner.runtime.clock import format_duration

# A machine that a listing lacks for this long is gone, and not merely late.
_UNLISTED_FOR_S = 120


@dataclass(eq=False, kw_only=True)
class Served:
    attempt: Attempt
    entry: Request
    run_id: str  # It was launched for this run, though any run's job may take it.
    known_at: float
    listed_at: float
    is_adopted: bool = False  # An earlier process launched it, so it may have been online.
    labels: frozenset[str] | None = None  # These are in lower case, and None until they are known.
    want: Want | None = None  # It is counted for this job.
    runner: Runner | None = None
    job: Job | None = None  # This job names its runner.
    read_at: float = 0  # This is the time of the last list of runners that it was compared with.
    taken_at: float | None = None  # Its runner was first seen busy at this time.
    idle_since: float | None = None
    unwanted_since: float | None = None
    console_at: float = 0
    why_ending: str = ""
    is_faulty: bool = False
    is_removed: bool = False  # This process asked for its runner to be removed.
    quiet_from: float | None = None  # Any job that its runner got is listed by this time.
    task: Future[None] | None = None
    is_done: bool = False
    is_stuck: bool = False  # It could not be ended, and is left to a person or to reap.

    @property
    def machine(self) -> Machine:
        return self.attempt.machine

    @property
    def name(self) -> str:
        return self.attempt.claim.name

    @property
    def is_live(self) -> bool:
        return self.machine.state in (State.PENDING, State.RUNNING) and not self.is_done

    @property
    def is_busy(self) -> bool:
        """GitHub can list a working runner as idle, so a job that names it counts too."""
        if self.job is not None:
            return not self.job.finished
        return self.runner is not None and self.runner.busy

    @property
    def may_have_been_online(self) -> bool:
        return self.attempt.was_online or self.is_adopted


class ServedMachines:
    def __init__(
        self,
        context: Context,
        entries: Sequence[Request],
        board: Board,
        companions: Companions,
        inventory: Inventory,
        ledger: Ledger,
    ) -> None:
        self._context = context
        self._entries = entries
        self._board = board
        self._companions = companions
        self._inventory = inventory
        self._ledger = ledger
        self._by_id: dict[str, Served] = {}
        self._noticed_at: dict[str, float] = {}
        self._finished: set[str] = set()  # A listing can show these as live for a while yet.
        self.others: list[Machine] = []  # These are served, and not ours to end.

    @property
    def all(self) -> list[Served]:
        return list(self._by_id.values())

    def count_by_entry(self) -> Counter[str]:
        """Counts each entry's live served machines in the whole repository."""
        machines = [*(served.machine for served in self.all if served.is_live), *self.others]
        live = (m for m in machines if m.state in (State.PENDING, State.RUNNING))
        return Counter(machine.lease.label.lower() for machine in live if machine.lease)

    def is_ours(self, run_id: str, noticed_at: float) -> bool:
        """Returns whether this serve may end a thing of the run that it noticed at that time."""
        board = self._board
        if board.runners_read_at < noticed_at:
            return False
        if run := board.runs.get(run_id):
            return run.read_at > 0 and not self._companions.serve_it_instead(run)
        is_over = board.runs_read_at >= noticed_at and run_id not in board.unfinished
        return not board.is_companion and is_over

    def add(self, attempt: Attempt, want: Want) -> None:
        now = self._context.clock.now()
        self._by_id[attempt.machine.id] = Served(
            attempt=attempt,
            entry=want.entry,
            run_id=want.run.id,
            known_at=now,
            listed_at=now,
            labels=want.labels,
            want=want,
        )

    def update(self, launching_for: set[str]) -> None:
        """Takes in the latest listings. Launches are under way for the given runs."""
        for served in self.all:
            run = self._board.runs.get(served.run_id)
            if served.is_done:
                self._finished.add(self._by_id.pop(served.machine.id).machine.id)
            elif run and self._companions.serve_it_instead(run) and served.task is None:
                self._ledger.spare(self._by_id.pop(served.machine.id).machine, "a companion has it")
        listed = {m.id: m for m in self._inventory.machines() if m.id not in self._finished}
        self.others = []
        for machine in listed.values():
            if machine.id not in self._by_id:
                self._consider(machine, launching_for)
        jobs = self._board.jobs_by_runner()
        for served in self.all:
            self._see_machine(served, listed.get(served.machine.id))
            served.job = jobs.get(served.name) or _unless_unfinished(served.job)
            self._see_runner(served)

    def _consider(self, machine: Machine, launching_for: set[str]) -> None:
        lease = machine.lease
        run = lease and lease.served_run
        is_here = lease is not None and lease.belongs_to(self._context.settings.repository)
        if not (lease and run and is_here) or machine.state is State.ENDED:
            return
        if run.id in launching_for and self._ledger.has_claimed(lease.runner):
            return  # Its launch will report it.
        now = self._context.clock.now()
        entries = [e for e in self._entries if e.label.lower() == lease.label.lower()]
        offers = [(entry, _offer_of(machine, entry)) for entry in entries]
        found = next(((entry, offer) for entry, offer in offers if offer), None)
        if found is None or not self.is_ours(run.id, self._noticed_at.setdefault(machine.id, now)):
            self.others.append(machine)
            return
        claim = self._ledger.claim(lease.runner)
        self._ledger.add(machine)
        attempt = Attempt(
            claim=claim, offer=found[1], machine=machine, launched_at=machine.launched_at
        )
        self._by_id[machine.id] = Served(
            attempt=attempt,
            entry=found[0],
            run_id=run.id,
            known_at=now,
            listed_at=now,
            is_adopted=True,
        )
        self._context.log.info(f"{lease.label}: took over {machine}.")
        ask_prices(self._context, [machine])

    def _see_machine(self, served: Served, listed: Machine | None) -> None:
        read_at = self._inventory.read_at(served.machine.place)
        if listed is not None and read_at >= served.known_at:
            served.attempt.machine, served.listed_at = listed, read_at
        elif read_at - served.listed_at > _UNLISTED_FOR_S and not served.is_busy:
            # Calling it stopped has it terminated all the same, in case the listings are wrong.
            gone = replace(served.machine, state=State.STOPPED, state_reason="no longer listed")
            served.attempt.machine = gone

    def _see_runner(self, served: Served) -> None:
        read_at, attempt = self._board.runners_read_at, served.attempt
        is_news = read_at > served.read_at and (served.is_adopted or read_at >= served.known_at)
        if is_news:
            served.read_at, was_online = read_at, attempt.was_online
            served.runner = runner = self._board.runners.get(served.name)
            sightings.observe(attempt, runner, read_at, needs_its_job=False)
            if runner:
                served.labels = frozenset(map(str.lower, runner.labels))
                self._ledger.last_seen[served.name] = runner
            if attempt.was_online and not was_online and not served.is_adopted:
                self._context.journal.note(served.machine, "came online").online_at = read_at
                took = format_duration(read_at - attempt.launched_at)
                self._context.log.info(f"{served.name} is online, {took} after launch.")
        if served.is_busy or served.job:
            served.taken_at = served.taken_at or self._context.clock.now()
            attempt.was_online = True
        is_idle = served.runner is not None and served.runner.online and not served.is_busy
        served.idle_since = served.idle_since or read_at if is_idle else None


def _unless_unfinished(job: Job | None) -> Job | None:
    """Returns what to remember of a job whose run is no longer watched."""
    return job if job and job.finished else None


def _offer_of(machine: Machine, entry: Request) -> Offer | None:
    """Returns the offer that an earlier process must have launched the machine from."""
    source = next((source for source in entry.sources if source.place == machine.place), None)
    if source is None:
        return None
    return Offer(
        source=source, machine_type=machine.machine_type, market=machine.market, architecture="x64"
    )
