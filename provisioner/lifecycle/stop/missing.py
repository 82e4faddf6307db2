"""The signs that a selected machine is somewhere that stop has not looked, or is not listed yet."""

from provisioner.backends import KINDS
from provisioner.lifecycle.stop.sweep import Sweep
from provisioner.model import Machine, Place, State
from provisioner.model.selection import Selection, UnnamedMachines


class MissingMachines:
    def __init__(self, selection: Selection, sweep: Sweep) -> None:
        self._selection = selection
        self._sweep = sweep

    def missing_ids(self) -> list[str]:
        return sorted(self._selection.ids.difference(list(self._sweep.findings.seen)))

    def regions_in_leases(self) -> set[Place]:
        """Returns the regions that the starts of the selected machines may also have used."""
        leases = filter(None, (m.lease for group in self._groups() for m in group))
        return {p for lease in leases for p in lease.other_places if p.backend in KINDS}

    def may_be_in_other_regions(self) -> bool:
        """A machine that is not live may have been replaced in another region."""
        # With neither a label nor a list, the run may have had any number of starts anywhere.
        takes_the_rest = self._selection.rest is not UnnamedMachines.LEAVE
        if takes_the_rest and not self._selection.area.is_from_list:
            return True
        return bool(self.missing_ids()) or not all(map(_any_live, self._groups()))

    def may_be_listed_late(self) -> bool:
        """Returns whether a machine that was only just launched could explain what was found."""
        groups = self._groups()
        if groups and not any(groups):
            return True
        # Such a lease may be of a runner that registers only once its machine has booted.
        return any(
            not _any_live(group) and any(m.lease and m.lease.one_job is False for m in group)
            for group in groups
        )

    def have_known_places(self, *, with_registrations: bool) -> bool:
        """Returns whether the list, or else the leases, say where every selected machine can be."""
        if self._selection.area.is_from_list:
            return True
        return all(
            with_registrations and any(m.lease and m.lease.regions for m in group)
            for group in self._groups()
        )

    def _groups(self) -> list[list[Machine]]:
        """Returns the machines that were found for each label, and for "the rest"."""
        selection, machines = self._selection, self._sweep.selected()
        groups = [
            [m for m in machines if m.lease and any(map(m.lease.answers_to, forms))]
            for forms in map(self._forms_of, selection.labels)
        ]
        if selection.rest is not UnnamedMachines.LEAVE:
            groups.append([machine for machine in machines if not selection.names(machine)])
        return groups

    def _forms_of(self, label: str) -> list[str]:
        run = self._sweep.of_run
        return [label, *(earlier for earlier, _ in (run.earlier_labels(label) if run else ()))]


def _any_live(machines: list[Machine]) -> bool:
    return any(machine.state in (State.PENDING, State.RUNNING) for machine in machines)
