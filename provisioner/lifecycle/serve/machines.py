"""The served machines that this process looks after, kept in step with the listings and GitHub."""

from collections.abc import Mapping
from dataclasses import replace

from provisioner.github.records import Job
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.prices import ask_prices
from provisioner.lifecycle.serve.companions import Companions
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.wants import Want, Wants
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.record import MachineRecord, Phase, RunnerRecord, note_online
from provisioner.lifecycle.supply.slot import Slot
from provisioner.lifecycle.supply.streaks import Streaks
from provisioner.model import Machine, Offer, Request, State

# A machine that a listing lacks for this long is gone, and not merely late.
_UNLISTED_FOR_S = 120


class ServedMachines:
    def __init__(
        self,
        context: Context,
        wants: Wants,
        queue: QueueSnapshot,
        companions: Companions,
        inventory: Inventory,
        ledger: Ledger,
        streaks: Streaks,
    ) -> None:
        self._context = context
        self._wants = wants
        self._queue = queue
        self._companions = companions
        self._inventory = inventory
        self._ledger = ledger
        self._streaks = streaks
        self._by_id: dict[str, MachineRecord] = {}
        self._seats: dict[MachineRecord, None] = {}
        self._listed_at: dict[MachineRecord, float] = {}
        # Each of these machines stands for that job, though any job may take it.
        self.counted_for: dict[MachineRecord, Want] = {}
        # Each of these counts against that job's limit, until it is known to have had a job.
        self.charged_to: dict[MachineRecord, Slot] = {}
        self._noticed_at: dict[str, float] = {}
        self.undecided_runs: set[str] = set()  # These have a machine that may be taken over next.
        self.came_online: set[str] = set()  # A runner of these entries did so in this round.
        self._finished: dict[str, float] = {}  # A listing can show these as live for a while yet.
        self.others: list[Machine] = []  # These are served, and not ours to end.

    @property
    def all(self) -> list[MachineRecord]:
        """Returns the seats on the shared machines, and then the machines."""
        return [*self._seats, *self._by_id.values()]

    def ids_by_entry(self) -> dict[str, set[str]]:
        """Returns each entry's live served machines in the whole repository.

        A faulty one keeps its place until it has been judged, since that decides what follows it.
        """
        own = {r.whole: r.machine for r in self.all if r.is_live or r.fault}.values()
        others = (m for m in self.others if m.state in (State.PENDING, State.RUNNING))
        ids: dict[str, set[str]] = {}
        for machine in (*own, *others):
            if machine.lease:
                ids.setdefault(machine.lease.label.lower(), set()).add(machine.id)
        return ids

    def working_entries(self) -> set[str]:
        """Returns the entries that have a machine which is more than an accepted launch."""
        machines = [*(r.machine for r in self.all if r.is_live and r.was_online), *self.others]
        return {machine.lease.label.lower() for machine in machines if machine.lease}

    def note_a_job_on(self, record: MachineRecord) -> None:
        if slot := self.charged_to.pop(record, None):
            slot.machines.pop(record.machine.id, None)
            self._streaks.of(slot.request).note_good(record)

    def is_served_here(self, run_id: str) -> bool:
        run = self._queue.runs.get(run_id)
        return run is not None and not self._companions.serve_it_instead(run)

    def is_ours(self, run_id: str, noticed_at: float) -> bool:
        """Returns whether this serve may end a thing of the run that it noticed at that time."""
        queue = self._queue
        if queue.runners_read_at < noticed_at:
            return False
        if run := queue.runs.get(run_id):
            return run.read_at > 0 and not self._companions.serve_it_instead(run)
        is_over = queue.runs_read_at >= noticed_at and run_id not in queue.unfinished
        return not queue.is_companion and is_over

    def add(self, record: MachineRecord, want: Want) -> None:
        self._by_id[record.machine.id], self.counted_for[record] = record.whole, want
        if record.seat_of:
            self._seats[record] = None
        self.charged_to[record] = want.slot

    def update(self, launching_for: set[str]) -> None:
        """Takes in the latest listings. Launches are under way for the given runs."""
        for record in self.all:
            run = self._queue.runs.get(launched_for(record))
            if record.phase is Phase.ENDED:
                if not record.seat_of:
                    self._finished[record.machine.id] = record.since
                self._forget(record)
            elif (
                run
                and self._companions.serve_it_instead(run)
                and record.whole.phase is not Phase.DRAINING
            ):
                record.spared_for = "a companion has it"
                self._forget(record)
        every = {machine.id: machine for machine in self._inventory.machines()}
        listed = {key: machine for key, machine in every.items() if key not in self._finished}
        now = self._context.clock.now()
        self._finished = {
            key: at
            for key, at in self._finished.items()
            if key in every or now < at + _UNLISTED_FOR_S
        }
        self._noticed_at = {key: at for key, at in self._noticed_at.items() if key in listed}
        self.others, self.undecided_runs, self.came_online = [], set(), set()
        for machine in listed.values():
            if machine.id not in self._by_id:
                self._consider(machine, launching_for)
        jobs = self._queue.jobs_by_runner()
        for record in (record for record in self._by_id.values() if record.has_seats):
            self._take_over_seats(record, jobs)
        for record in self.all:
            self._see_machine(record, listed.get(record.machine.id))
            self._see_runners(record)
            record.see_jobs(jobs, now)
            if record.jobs:
                self.note_a_job_on(record)

    def _forget(self, record: MachineRecord) -> None:
        if record.seat_of:
            del self._seats[record]
        else:
            del self._by_id[record.machine.id]
        self._listed_at.pop(record, None)
        self.counted_for.pop(record, None)
        self.charged_to.pop(record, None)

    def _consider(self, machine: Machine, launching_for: set[str]) -> None:
        lease = machine.lease
        run = lease and lease.served_run
        is_here = lease is not None and lease.belongs_to(self._context.settings.repository)
        if not (lease and run and is_here) or machine.state is State.ENDED:
            return
        if run.id in launching_for and self._ledger.has_claimed(lease.first_runner):
            return  # Its launch will report it.
        now = self._context.clock.now()
        entries = [e for e in self._wants.chooser.entries if e.label.lower() == lease.label.lower()]
        offers = [(entry, _offer_of(machine, entry)) for entry in entries]
        found = next(((entry, offer) for entry, offer in offers if offer), None)
        if found is None or not self.is_ours(run.id, self._noticed_at.setdefault(machine.id, now)):
            self.others.append(machine)
            if found and self._queue.runners_read_at < self._noticed_at[machine.id]:
                self.undecided_runs.add(run.id)
            return
        first = self._ledger.claim(lease.first_runner)
        record = self._ledger.add(machine)
        assert record is not None
        record.request, record.offer = found
        record.is_found, record.known_at, record.spared_for = True, now, ""
        if record.has_seats:
            record.runners, record.seats = [], []
            if first.name not in self._queue.runners:
                first.mark_unregistered()
        self._by_id[machine.id] = record
        history = self._context.journal.of(machine)
        history.request, history.offer = found
        history.taken_over_at = now
        self._context.log.info(f"{lease.label}: took over {machine}.")
        ask_prices(self._context, [machine])

    def _take_over_seats(self, record: MachineRecord, jobs: Mapping[str, Job]) -> None:
        """Gives a seat to each runner of a shared machine that another process has sent it."""
        now, ledger = self._context.clock.now(), self._ledger
        # A seat with no runner is being filled, and the list may show that runner already.
        is_filling = not all(seat.runners for seat in record.seats)
        if is_filling or not record.is_live or now >= record.lease.expires.timestamp():
            return
        seated = {name for seat in record.seats for name in seat.runner_names}
        for name in dict.fromkeys([*self._queue.runners, *jobs]):
            if name in seated or not name.startswith(f"{record.lease.runner}-"):
                continue
            # A list can go on showing a runner that is done, or that is about to be removed.
            is_given_up = ledger.has_claimed(name) and not ledger.claim(name).wanted
            if not (jobs[name].finished if name in jobs else is_given_up):
                seat = record.add_seat(record.request, record.offer, now)
                seat.add_runner(RunnerRecord(ledger.claim(name)))
                seat.is_found, self._seats[seat] = True, None

    def _see_machine(self, record: MachineRecord, listed: Machine | None) -> None:
        read_at = self._inventory.read_at(record.machine.place)
        unlisted_s = read_at - self._listed_at.get(record, record.known_at)
        if listed is not None and read_at >= record.known_at:
            record.machine, self._listed_at[record] = listed, read_at
        elif unlisted_s > _UNLISTED_FOR_S and record.phase is not Phase.BUSY:
            # Calling it stopped has it terminated all the same, in case the listings are wrong.
            reason = "no longer listed"
            record.machine = replace(record.machine, state=State.STOPPED, state_reason=reason)

    def _see_runners(self, record: MachineRecord) -> None:
        read_at, was_online = self._queue.runners_read_at, record.was_online
        if record.is_found or read_at >= record.known_at:
            record.see_runners(self._queue.runners, read_at)
        if record.was_online and not (was_online or record.is_found):
            self.came_online.add(record.lease.label.lower())
            self._context.log.info(note_online(self._context, record, read_at))


def launched_for(record: MachineRecord) -> str:
    """Returns the id of the run that a served machine was launched for."""
    return (record.lease.served_run or record.lease.run).id


def _offer_of(machine: Machine, entry: Request) -> Offer | None:
    """Returns the offer that an earlier process must have launched the machine from."""
    source = next((source for source in entry.sources if source.place == machine.place), None)
    if source is None:
        return None
    return Offer(
        source=source, machine_type=machine.machine_type, market=machine.market, architecture="x64"
    )
