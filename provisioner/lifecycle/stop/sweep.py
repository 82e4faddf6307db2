"""Finding the selected machines in each place and ending them, with no place waiting on another."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from provisioner.lifecycle.consoles import collect_consoles
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.held import TOO_MANY
from provisioner.lifecycle.ending.retire import retire
from provisioner.lifecycle.ending.rule import Basis, Purpose, Verdict
from provisioner.lifecycle.ending.snapshot import Snapshot
from provisioner.lifecycle.prices import ask_prices
from provisioner.lifecycle.search import search_ids, search_place
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.model import Machine, Market, Place, State
from provisioner.model.selection import Selection, UnnamedMachines
from provisioner.runtime.threads import gather


@dataclass
class Findings:
    # This holds every machine that was listed, selected or not, by id.
    seen: dict[str, Machine] = field(default_factory=dict)
    # Each selected machine that had not ended has a record here, and then a verdict.
    records: dict[str, MachineRecord] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    searched: set[Place] = field(default_factory=set)
    unsearched: dict[Place, Exception] = field(default_factory=dict)


class Sweep:
    def __init__(
        self, context: Context, selection: Selection, snapshot: Snapshot, dry_run: bool
    ) -> None:
        self._context = context
        self._selection = selection
        self._snapshot = snapshot
        self._dry_run = dry_run
        self.of_run = None if selection.any_run else context.settings.run
        self.findings = Findings()

    def run(self, places: Iterable[Place]) -> None:
        gather(self._sweep, places)

    def is_ours(self, machine: Machine) -> bool:
        repository, selection = self._context.settings.repository, self._selection
        run = None if selection.ids_of_any_run and machine.id in selection.ids else self.of_run
        return bool(machine.lease and machine.lease.belongs_to(repository, run))

    def selects(self, machine: Machine) -> bool:
        return self.is_ours(machine) and self._selection.covers(machine)

    def selected(self) -> list[Machine]:
        """Returns the selected machines that have been listed, whether or not they had ended."""
        return [machine for machine in list(self.findings.seen.values()) if self.selects(machine)]

    def already_ended(self) -> list[Machine]:
        """Returns the selected machines that this stop did not have to end."""
        own = {machine.id for machine in self.ended()}
        return [m for m in self.selected() if m.state is State.ENDED and m.id not in own]

    def ended(self) -> list[Machine]:
        """Returns the machines that this stop has ended, or would end in a dry run."""
        return [r.machine for r in list(self.findings.records.values()) if self._has_ended(r)]

    def left(self) -> list[MachineRecord]:
        """Returns the selected machines that may still be running, spared or not."""
        return [r for r in list(self.findings.records.values()) if not self._has_ended(r)]

    def _has_ended(self, record: MachineRecord) -> bool:
        found = self.findings.verdicts.get(record.machine.id)
        return record.phase is Phase.ENDED or (self._dry_run and found is not None and found.end)

    def _search(self, place: Place) -> list[Machine]:
        """Returns the selected machines of the place that have not ended."""
        findings = self.findings
        machines, error = search_place(self._context, place, self.of_run)
        findings.seen.update({machine.id: machine for machine in machines})
        if error:
            findings.unsearched[place] = error
        else:
            findings.unsearched.pop(place, None)
            findings.searched.add(place)
            machines += self._look_up_unseen_ids(place)
        return [m for m in machines if m.state is not State.ENDED and self.selects(m)]

    def _look_up_unseen_ids(self, place: Place) -> list[Machine]:
        """Looks up the ids that are not among the run's machines, only to say whose they are."""
        unseen = self._selection.ids.difference(list(self.findings.seen))
        if not unseen:
            return []
        machines, error = search_ids(self._context, place, unseen)
        if error:
            self.findings.unsearched[place] = error
        self.findings.seen.update({machine.id: machine for machine in machines})
        return machines

    def _sweep(self, place: Place) -> None:
        records = self.findings.records
        new = {m.id: MachineRecord.found(m) for m in self._search(place) if m.id not in records}
        records.update(new)
        for record in new.values() if self._selection.ends_holds else ():
            record.why_not_held = "a person has asked for its end"
        retire(
            self._context,
            {record: self._purpose_for(record.machine) for record in new.values()},
            self._snapshot,
            self._note,
            dry_run=self._dry_run,
            before_ending=self._read_spot_consoles,
        )
        if not self._dry_run:
            ask_prices(self._context, [m for m in self.selected() if m.place == place])

    def _purpose_for(self, machine: Machine) -> Purpose:
        selection = self._selection
        if selection.force:
            return Purpose.FORCED
        if selection.rest is UnnamedMachines.END:
            return Purpose.GIVEN_UP
        if selection.names_only_a_part(machine):
            return Purpose.UNNAMED
        if selection.names(machine):
            return Purpose.GIVEN_UP
        return Purpose.EARLIER_ATTEMPT if selection.named_earlier(machine) else Purpose.UNNAMED

    def _note(self, record: MachineRecord, verdict: Verdict) -> None:
        self.findings.verdicts[record.machine.id] = verdict
        if verdict.end and record.why_not_held == TOO_MANY:
            self._context.journal.note(record.machine, f"was not held: {TOO_MANY}")
            self._context.log.info(f"{record.machine} is not held: {TOO_MANY}.")
        if not verdict.end:
            until = (
                f"; it powers off when done, and by {record.lease.fields()['expires']} at the "
                "latest ('provisioner stop --force' ends it now)"
            )
            record.spared_for = verdict.reason + (until if verdict.basis is Basis.JOB else "")

    def _read_spot_consoles(self, doomed: list[MachineRecord]) -> None:
        """A spot machine that has had its notice is still running, and only its console says so."""
        if not self._context.journal.keeps_consoles:
            spot = [record.machine for record in doomed if record.machine.market is Market.SPOT]
            collect_consoles(self._context, spot)
