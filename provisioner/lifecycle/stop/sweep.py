"""Finding the selected machines in each place and ending them, with no place waiting on another."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.consoles import collect_consoles
from provisioner.lifecycle.fleet.costs import ask_prices
from provisioner.lifecycle.fleet.search import search_ids, search_place
from provisioner.lifecycle.fleet.sparing import SparingJudge
from provisioner.lifecycle.fleet.termination import terminate
from provisioner.model import Machine, Market, Place, State, TerminationFailure
from provisioner.model.selection import Selection
from provisioner.runtime.threads import gather


@dataclass
class Findings:
    # This holds every machine that was listed, selected or not, by id.
    seen: dict[str, Machine] = field(default_factory=dict)
    ended: dict[str, Machine] = field(default_factory=dict)
    spared: dict[str, str] = field(default_factory=dict)
    failures: dict[str, TerminationFailure] = field(default_factory=dict)
    searched: set[Place] = field(default_factory=set)
    unsearched: dict[Place, Exception] = field(default_factory=dict)


class Sweep:
    def __init__(
        self, context: Context, selection: Selection, sparing: SparingJudge, dry_run: bool
    ) -> None:
        self._context = context
        self._selection = selection
        self._sparing = sparing
        self._dry_run = dry_run
        self.of_run = None if selection.any_run else context.settings.run
        self.findings = Findings()

    def run(self, places: Iterable[Place]) -> None:
        gather(self._sweep, places)

    def is_ours(self, machine: Machine) -> bool:
        repository = self._context.settings.repository
        return bool(machine.lease and machine.lease.belongs_to(repository, self.of_run))

    def selects(self, machine: Machine) -> bool:
        return self.is_ours(machine) and self._selection.covers(machine)

    def selected(self) -> list[Machine]:
        """Returns the selected machines that have been listed, whether or not they had ended."""
        return [machine for machine in list(self.findings.seen.values()) if self.selects(machine)]

    def already_ended(self) -> list[Machine]:
        """Returns the selected machines that this stop did not have to end."""
        findings = self.findings
        return [
            machine
            for machine in self.selected()
            if machine.state is State.ENDED and machine.id not in findings.ended
        ]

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
        findings = self.findings
        machines = [
            machine
            for machine in self._search(place)
            if not any(
                machine.id in done for done in (findings.ended, findings.spared, findings.failures)
            )
        ]
        # A machine counts as failed until it is spared or has ended, in case time runs out.
        findings.failures.update(
            {m.id: TerminationFailure(m, "there was no answer in time") for m in machines}
        )
        for decisions in self._sparing.decide(machines):
            for machine, reason in decisions.items():
                if reason:
                    findings.spared[machine.id] = reason
                    del findings.failures[machine.id]
            self._end([machine for machine, reason in decisions.items() if not reason])
        if not self._dry_run:
            ask_prices(self._context, [m for m in self.selected() if m.place == place])

    def _end(self, doomed: list[Machine]) -> None:
        findings = self.findings
        if not (self._dry_run or self._context.journal.keeps_consoles):
            # A spot machine that has had its notice is still running, and only its console says so.
            collect_consoles(self._context, [m for m in doomed if m.market is Market.SPOT])
        failed = {} if self._dry_run else terminate(self._context, doomed)
        findings.failures.update(failed)
        for machine in doomed:
            if machine.id not in failed:
                findings.ended[machine.id] = machine
                del findings.failures[machine.id]
