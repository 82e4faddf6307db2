"""The order of a stop, and its verdict: it fails only if a machine may still be running."""

from collections.abc import Iterable
from dataclasses import dataclass

from provisioner.context import Context
from provisioner.errors import Denied, ProvisionerError, explain
from provisioner.github.records import Runner
from provisioner.interrupt import GRACE_S
from provisioner.model import Machine, Place, State
from provisioner.registrations import our_registrations, remove_registrations
from provisioner.remedy import stop_command
from provisioner.selection import Rest, Selection
from provisioner.teardown.sparing import Sparing
from provisioner.teardown.sweep import Sweep
from provisioner.threads import spawn

# A new machine can be missing from a listing, so a search that misses one is repeated.
_RELIST_PAUSES_S = (1, 2, 4)


@dataclass(frozen=True, kw_only=True)
class Stopped:
    ended: list[Machine]
    spared: list[Machine]
    registrations: list[str]
    refused: list[Machine]  # named by id, but not ours to end
    in_doubt: bool = False  # a dry run met what would fail a real one


def stop(context: Context, selection: Selection, *, dry_run: bool = False) -> Stopped:
    """A dry run searches and decides in the same way, and changes nothing."""
    if selection.is_empty:
        context.log.info("The list is empty, so there is nothing to stop.")
        return Stopped(ended=[], spared=[], registrations=[], refused=[])
    context.log.waiting("Looking for machines")
    teardown = _Teardown(context, selection, dry_run)
    work = spawn(teardown.run)
    # After a signal, ending machines is still the best use of the time that is left.
    if context.interrupt.wait(work, grace_s=0 if dry_run else GRACE_S):
        work.result()
    return teardown.verdict()


class _Teardown:
    def __init__(self, context: Context, selection: Selection, dry_run: bool) -> None:
        self._context = context
        self._dry_run = dry_run
        self._selection = selection
        self._sparing = Sparing(context, selection)
        self._sweep = Sweep(context, selection, self._sparing, dry_run)
        self._findings = self._sweep.findings
        self._named = list(selection.area.places)
        self._no_list_of_places: ProvisionerError | None = None
        self._runners: list[Runner] = []  # the run's registrations that the selection may cover
        self._removed: list[str] = []
        self._machines_done = False

    def run(self) -> None:
        if self._selection.area.everywhere:
            self._named += self._other_places()
        self._sweep.run(self._named)
        self._machines_done = not self._missing_ids() and self._found_any()
        # An unlisted id cannot wait for GitHub, which may be down.
        if self._missing_ids():
            self._search_further()
        runners = our_registrations(self._context, self._sweep.of_run)
        self._runners = runners or []
        if self._orphans() or (runners is None and not self._found_any()):
            self._machines_done = False
            self._search_further()
        self._machines_done = True
        if self._dry_run:
            self._removed = [runner.name for runner in self._removable()]
        else:
            self._removed = remove_registrations(self._context, self._removable())

    def verdict(self) -> Stopped:
        findings = self._findings
        self._report()
        if problems := self._problems():
            if not self._dry_run or not self._machines_done:
                raise ProvisionerError("\n".join(problems))
            self._context.log.warn("\n".join(problems))
        return Stopped(
            ended=list(findings.ended.values()),
            spared=[findings.seen[machine_id] for machine_id in findings.spared],
            registrations=self._removed,
            in_doubt=bool(problems),
            refused=[machine for machine in findings.seen.values() if self._is_refused(machine)],
        )

    def _search_further(self) -> None:
        findings = self._findings
        known = findings.searched | set(findings.unsearched)
        if not self._selection.area.everywhere and known <= set(self._named):
            self._context.log.info(
                f"A machine may be missing from {_listed(self._named)}; searching every region."
            )
            self._sweep.run(self._other_places())
        for pause_s in _RELIST_PAUSES_S:
            if not self._missing_ids() and not self._orphans():
                return
            self._context.clock.sleep(pause_s)
            self._sweep.run(findings.searched.difference(findings.unsearched))

    def _other_places(self) -> list[Place]:
        near = min(self._findings.searched, default=self._named[0])
        try:
            places = self._context.backend(near).all_places(near)
        except ProvisionerError as error:
            self._no_list_of_places = error
            return []
        return [place for place in places if place not in self._named]

    def _found_any(self) -> bool:
        return any(map(self._sweep.selects, self._findings.seen.values()))

    def _missing_ids(self) -> list[str]:
        return sorted(self._selection.ids.difference(self._findings.seen))

    def _machines_of(self, runner: Runner) -> list[Machine]:
        seen = list(self._findings.seen.values())
        return [m for m in seen if m.lease is not None and m.lease.runner == runner.name]

    def _orphans(self) -> list[Runner]:
        """Selected registrations for which no machine was found, not even an ended one."""
        return [r for r in self._runners if not self._machines_of(r) and self._covers(r)]

    def _covers(self, runner: Runner) -> bool:
        selection = self._selection
        if selection.names_any(runner.labels) or selection.rest is Rest.END:
            return True
        return selection.rest is Rest.END_UNLESS_NEEDED and not self._sparing.others_unfinished()

    def _removable(self) -> list[Runner]:
        # An online runner with no machine in sight is kept: it is the only trace of that machine.
        removable = [runner for runner in self._orphans() if not runner.online]
        for runner in self._runners:
            machines = self._machines_of(runner)
            selected = machines and all(map(self._sweep.selects, machines))
            if selected and not any(machine.id in self._findings.spared for machine in machines):
                removable.append(runner)
        return removable

    def _is_refused(self, machine: Machine) -> bool:
        named = machine.id in self._selection.ids and machine.state is not State.ENDED
        return named and not self._sweep.is_ours(machine)

    def _report(self) -> None:
        findings, log = self._findings, self._context.log
        for machine in list(findings.seen.values()):
            if machine.state is State.ENDED:
                if self._sweep.selects(machine) and machine.id not in findings.ended:
                    log.info(f"{machine} had already ended.")
            elif machine.id in findings.spared:
                log.warn(f"Spared {machine}: {findings.spared[machine.id]}.")
            elif self._is_refused(machine):
                lease = machine.lease
                why = lease and f"it is of run {lease.run} of {lease.repository}"
                log.warn(
                    f"Left {machine}: {why or machine.lease_problem}. "
                    f"To end it, run: {self._by_hand(machine)}"
                )
            elif machine.id in findings.ended and self._dry_run:
                log.info(f"Would end {machine}{_whose(machine)}.")
            elif self._sweep.is_ours(machine) and not self._sweep.selects(machine):
                log.info(f"Left {machine}{_whose(machine)}, which was not selected.")
        for place, error in list(findings.unsearched.items()):
            if place not in self._named:
                log.info(f"Could not search {place}: {explain(error)}")
        if self._no_list_of_places:
            log.warn(f"Other regions were not searched: {self._no_list_of_places}")
        if missing := self._missing_ids():
            log.info(f"Found no machine {', '.join(missing)}.")
        done = ("to end", "to remove") if self._dry_run else ("ended", "removed")
        log.info(
            f"Searched {_listed(findings.searched) or 'no region'}. Machines {done[0]}: "
            f"{len(findings.ended)}. Registrations {done[1]}: {len(self._removed)}."
        )

    def _problems(self) -> list[str]:
        findings = self._findings
        problems = [
            f"{failure.machine} may still be running: {failure.reason}\n"
            f"To end it, run: {self._by_hand(failure.machine)}"
            for failure in list(findings.failures.values())
        ]
        missing = bool(self._missing_ids() or self._orphans())
        for place, error in list(findings.unsearched.items()):
            # A region that nobody named, and that is closed to us, holds nothing of ours.
            if place in self._named or (missing and not isinstance(error, Denied)):
                problems.append(
                    f"A machine may still be running in {place}, which could not be searched: "
                    f"{explain(error)}\nTo end it, run: {self._again([place])}"
                )
        doubts = [
            f"the runner {runner.name} is online, but its machine is not in "
            f"{_listed(findings.searched) or 'any region that could be searched'}. "
            "Check that stop has the same AWS account as start"
            for runner in self._orphans()
            if runner.online
        ]
        if self._no_list_of_places and (self._selection.area.everywhere or self._missing_ids()):
            doubts.append("the other regions could not be listed")
        if not self._machines_done:
            doubts.append(f"stop was interrupted by {self._context.interrupt.name}")
        return problems + [
            f"A machine may still be running: {doubt}.\nTo end it, run: {self._again(['all'])}"
            for doubt in doubts
        ]

    def _by_hand(self, machine: Machine) -> str:
        return self._context.backend(machine.place).removal_command(machine)

    def _again(self, places: Iterable[Place | str]) -> str:
        return stop_command(self._context.settings, places, self._selection)


def _whose(machine: Machine) -> str:
    lease = machine.lease
    return f" of run {lease.run} with the label {lease.label!r}" if lease else ""


def _listed(places: Iterable[Place]) -> str:
    return ", ".join(map(str, sorted(places)))
