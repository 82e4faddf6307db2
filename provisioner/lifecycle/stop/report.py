"""What a stop tells its user. It fails only if a machine may still be running."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from provisioner.backends import kind_of
from provisioner.errors import Forbidden, ProvisionerError, explain
from provisioner.github.records import Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.hold_notice import tell_of_the_hold
from provisioner.lifecycle.ending.leftovers import may_still_be_running, stop_command
from provisioner.lifecycle.search import by_error, left_out
from provisioner.lifecycle.stop.sweep import Sweep
from provisioner.model import Machine, Place, State
from provisioner.model.selection import Selection


@dataclass(frozen=True, kw_only=True)
class StopResult:
    ended: list[Machine]
    spared: list[Machine]
    registrations: list[str]
    refused: list[Machine]  # These were named by id, but are not ours to end.
    in_doubt: bool = False  # A dry run met something that would fail a real one.


@dataclass(frozen=True, kw_only=True)
class StopReport:
    context: Context
    selection: Selection
    sweep: Sweep
    named: list[Place]
    no_list_of_places: ProvisionerError | None
    missing_ids: list[str]
    orphans: list[Runner]  # These are selected registrations that have no machine.
    removed: list[str]
    machines_done: bool
    dry_run: bool
    in_leases: Collection[Place] = ()  # The leases say that their starts may have used these.
    may_be_anywhere: bool = False  # Neither the list nor the leases say where to look.

    def conclude(self) -> StopResult:
        findings = self.sweep.findings
        self._report()
        if problems := self._problems():
            if not self.dry_run or not self.machines_done:
                raise ProvisionerError("\n".join(problems))
            self.context.log.warn("\n".join(problems))
        return StopResult(
            ended=self.sweep.ended(),
            spared=[record.machine for record in self.sweep.left() if record.spared_for],
            registrations=self.removed,
            in_doubt=bool(problems),
            refused=[machine for machine in findings.seen.values() if self._is_refused(machine)],
        )

    def _is_refused(self, machine: Machine) -> bool:
        named = machine.id in self.selection.ids and machine.state is not State.ENDED
        return named and not self.sweep.is_ours(machine)

    def _report(self) -> None:
        findings, log = self.sweep.findings, self.context.log
        ended = {machine.id for machine in self.sweep.ended()}
        spared = {r.machine.id: r.spared_for for r in self.sweep.left() if r.spared_for}
        for machine in self.sweep.already_ended():
            log.info(f"{machine} had already ended.")
        for machine in list(findings.seen.values()):
            if machine.state is State.ENDED:
                continue
            if machine.id in spared and findings.records[machine.id].held_until:
                tell_of_the_hold(self.context, findings.records[machine.id])
            elif machine.id in spared:
                self.context.journal.note(machine, f"was spared: {spared[machine.id]}")
                log.warn(f"Spared {machine}: {spared[machine.id]}.")
            elif self._is_refused(machine):
                lease = machine.lease
                why = lease and f"it is of run {lease.run} of {lease.repository}"
                log.warn(
                    f"Left {machine}: {why or machine.lease_problem}. "
                    f"To end it, run: {self._by_hand(machine)}"
                )
            elif machine.id in ended and self.dry_run:
                log.info(f"Would end {machine}{_whose(machine)}.")
            elif self.sweep.is_ours(machine) and not self.sweep.selects(machine):
                log.info(f"Left {machine}{_whose(machine)}, which was not selected.")
        unnamed = {
            p: error for p, error in list(findings.unsearched.items()) if p not in self.named
        }
        if closed := [place for place, error in unnamed.items() if isinstance(error, Forbidden)]:
            log.info(left_out(closed))
        suspect = self._suspect_places()  # The error tells of these.
        harmless = {p: e for p, e in unnamed.items() if p not in closed and p not in suspect}
        for why, places in by_error(harmless).items():
            log.info(f"Could not search {join_places(places)}: {why}")
        if self.no_list_of_places and explain(self.no_list_of_places) not in by_error(suspect):
            say = log.warn if self.may_be_anywhere or self.missing_ids else log.info
            say(f"Other regions were not searched: {self.no_list_of_places}")
        if missing := self.missing_ids:
            log.info(f"Found no machine {', '.join(missing)}.")
        done = ("to end", "to remove") if self.dry_run else ("ended", "removed")
        log.info(
            f"Searched {join_places(findings.searched) or 'no region'}. Machines {done[0]}: "
            f"{len(ended)}. Registrations {done[1]}: {len(self.removed)}."
        )

    @property
    def _may_have_missed_one(self) -> bool:
        return bool(self.missing_ids or self.orphans or self.may_be_anywhere)

    def _suspect_places(self) -> dict[Place, Exception]:
        """Returns the places that could not be searched and may hold a machine, with the errors."""

        def is_suspect(place: Place, error: Exception) -> bool:
            # A region that nobody named, and that is closed to us, holds nothing of ours.
            is_possible = self._may_have_missed_one or place in self.in_leases
            return place in self.named or (is_possible and not isinstance(error, Forbidden))

        return dict(
            item for item in list(self.sweep.findings.unsearched.items()) if is_suspect(*item)
        )

    def _problems(self) -> list[str]:
        findings = self.sweep.findings
        problems = [
            may_still_be_running(
                self.context, r.machine, r.failure or "there was no answer in time"
            )
            for r in self.sweep.left()
            if not r.spared_for
        ]
        problems += [
            f"A machine may still be running in {join_places(places)}, which could not be "
            f"searched: {why}\nTo end it, run: {self._again(places)}"
            for why, places in by_error(self._suspect_places()).items()
        ]
        doubts = [
            f"the runner {runner.name} is {'online' if runner.online else 'busy'}, but its machine "
            "is not in "
            f"{join_places(findings.searched) or 'any region that could be searched'}. "
            "Check that stop has the same accounts and the same list as start"
            for runner in self.orphans
            if runner.online or runner.busy
        ]
        if self.no_list_of_places:
            # Many users' credentials may not list the regions, and they use only one.
            is_denied = isinstance(self.no_list_of_places, Forbidden)
            is_needed = self._may_have_missed_one and not is_denied
            if is_needed or self.selection.area.everywhere or self.missing_ids:
                doubts.append("the other regions could not be listed")
        if not self.machines_done:
            doubts.append(f"stop was interrupted by {self.context.interrupt.name}")
        # The command can be told to search every region of a back end that has a flag for them.
        wider = dict.fromkeys(
            replace(place, name="all") if kind_of(place).place_flag else place
            for place in self.named
        )
        return problems + [
            f"A machine may still be running: {doubt}.\nTo end it, run: {self._again(wider)}"
            for doubt in doubts
        ]

    def _by_hand(self, machine: Machine) -> str:
        return self.context.backend(machine.place).removal_command(machine)

    def _again(self, places: Iterable[Place]) -> str:
        return stop_command(self.context.settings, places, self.selection)


def _whose(machine: Machine) -> str:
    lease = machine.lease
    return f" of run {lease.run} with the label {lease.label!r}" if lease else ""


def join_places(places: Iterable[Place]) -> str:
    return ", ".join(map(str, sorted(places)))
