"""The served machines that this process looks after, kept in step with the listings and GitHub."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.prices import ask_prices
from provisioner.lifecycle.serve.companions import Companions
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.wants import Want
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.record import MachineRecord, Phase, note_online
from provisioner.model import Machine, Offer, Request, State

# A machine that a listing lacks for this long is gone, and not merely late.
_UNLISTED_FOR_S = 120


class ServedMachines:
    def __init__(
        self,
        context: Context,
        entries: Sequence[Request],
        queue: QueueSnapshot,
        companions: Companions,
        inventory: Inventory,
        ledger: Ledger,
    ) -> None:
        self._context = context
        self._entries = entries
        self._queue = queue
        self._companions = companions
        self._inventory = inventory
        self._ledger = ledger
        self._by_id: dict[str, MachineRecord] = {}
        self._listed_at: dict[MachineRecord, float] = {}
        # Each of these machines stands for that job, though any job may take it.
        self.counted_for: dict[MachineRecord, Want] = {}
        self._noticed_at: dict[str, float] = {}
        self._finished: set[str] = set()  # A listing can show these as live for a while yet.
        self.others: list[Machine] = []  # These are served, and not ours to end.

    @property
    def all(self) -> list[MachineRecord]:
        return list(self._by_id.values())

    def count_by_entry(self) -> Counter[str]:
        """Counts each entry's live served machines in the whole repository."""
        machines = [*(record.machine for record in self.all if record.is_live), *self.others]
        live = (m for m in machines if m.state in (State.PENDING, State.RUNNING))
        return Counter(machine.lease.label.lower() for machine in live if machine.lease)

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
        self._by_id[record.machine.id], self.counted_for[record] = record, want

    def update(self, launching_for: set[str]) -> None:
        """Takes in the latest listings. Launches are under way for the given runs."""
        for record in self.all:
            run = self._queue.runs.get(launched_for(record))
            if record.phase is Phase.ENDED:
                self._finished.add(record.machine.id)
                self._forget(record)
            elif (
                run
                and self._companions.serve_it_instead(run)
                and record.phase is not Phase.DRAINING
            ):
                record.spared_for = "a companion has it"
                self._forget(record)
        listed = {m.id: m for m in self._inventory.machines() if m.id not in self._finished}
        self.others = []
        for machine in listed.values():
            if machine.id not in self._by_id:
                self._consider(machine, launching_for)
        jobs, now = self._queue.jobs_by_runner(), self._context.clock.now()
        for record in self.all:
            self._see_machine(record, listed.get(record.machine.id))
            self._see_runners(record)
            record.see_jobs(jobs, now)

    def _forget(self, record: MachineRecord) -> None:
        del self._by_id[record.machine.id]
        self._listed_at.pop(record, None)
        self.counted_for.pop(record, None)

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
        self._ledger.claim(lease.runner)
        record = self._ledger.add(machine)
        assert record is not None
        record.request, record.offer = found
        record.is_found, record.known_at, record.spared_for = True, now, ""
        self._by_id[machine.id] = record
        self._context.log.info(f"{lease.label}: took over {machine}.")
        ask_prices(self._context, [machine])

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
