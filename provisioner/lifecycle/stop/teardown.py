"""The order of a stop: machines, a wider search if one is missing, then registrations."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from provisioner.backends import kind_of
from provisioner.errors import Forbidden, Interrupted, ProvisionerError
from provisioner.github.records import Runner
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.registrations import remove_registrations
from provisioner.lifecycle.ending.retire import ANSWER_WITHIN_S
from provisioner.lifecycle.ending.snapshot import LONGEST_WAIT_S, Snapshot
from provisioner.lifecycle.search import left_out, regions_beside
from provisioner.lifecycle.spend import settled_afterwards
from provisioner.lifecycle.stop.losses import explain_endings, explain_vanished, had_notice
from provisioner.lifecycle.stop.missing import MissingMachines
from provisioner.lifecycle.stop.report import StopReport, StopResult, join_places
from provisioner.lifecycle.stop.sweep import Sweep
from provisioner.model import Machine, Place, State
from provisioner.model.lease import lease_name, looks_served, run_of
from provisioner.model.selection import Selection, UnnamedMachines
from provisioner.runtime.signals import GRACE_S

# A new machine can be missing from a listing, so a search that misses one is repeated.
_RELIST_PAUSES_S = (1, 2, 4)


def stop(context: Context, selection: Selection, *, dry_run: bool = False) -> StopResult:
    """Ends the selected machines. A dry run decides in the same way, and changes nothing."""
    if selection.is_empty:
        context.log.info("The list is empty, so there is nothing to stop.")
        return StopResult(ended=[], spared=[], registrations=[], refused=[])
    context.log.waiting("Looking for machines")
    if not selection.any_run:
        earlier = map(context.settings.run.earlier_labels, selection.labels)
        selection = replace(selection, earlier_labels=frozenset().union(*earlier))
    teardown = _Teardown(context, selection, dry_run)
    # After a signal, ending machines is still the best use of the time that is left. The report
    # then says whether any may have been missed.
    with settled_afterwards(context, dry_run=dry_run), suppress(Interrupted):
        context.interrupt.run("Stop", teardown.run, grace_s=0 if dry_run else GRACE_S)
    return teardown.outcome().conclude()


class _Teardown:
    def __init__(self, context: Context, selection: Selection, dry_run: bool) -> None:
        self._context = context
        self._dry_run = dry_run
        self._selection = selection
        self._snapshot = Snapshot(context, has_time_budget=True, places=selection.area.places)
        self._sweep = Sweep(context, selection, self._snapshot, dry_run)
        self._missing = MissingMachines(selection, self._sweep)
        self._findings = self._sweep.findings
        self._named = list(selection.area.places)
        self._has_listed_places = False
        self._no_list_of_places: ProvisionerError | None = None
        self._relist_pauses_s = list(_RELIST_PAUSES_S)
        # These are the run's registrations that the selection may cover.
        self._runners: list[Runner] = []
        # The machines of these runners are known to have been deleted.
        self._lost: list[Runner] = []
        self._removed: list[str] = []
        self._machines_done = False
        self._github_silent = False

    def run(self) -> None:
        self._sweep_named_places()
        # This search must not wait for GitHub, which may be down.
        if self._missing.may_be_in_other_regions():
            self._search_other_regions()
        if self._missing.missing_ids():
            self._list_again()
        self._machines_done = not self._may_be_unlisted()
        self._read_registrations()
        if self._orphans() or (self._github_silent and not self._shows_every_place()):
            self._machines_done = False
            self._search_other_regions()
        self._list_again()
        self._machines_done = True
        ended = self._sweep.ended()
        lost = [m for m in ended if m.state is State.STOPPED or had_notice(self._context, m)]
        explain_endings(self._context, self._sweep.already_ended() + lost)
        removable = [runner for runner in self._removable() if runner.name not in self._drained()]
        if self._dry_run:
            self._removed = [runner.name for runner in removable]
        else:
            self._removed = remove_registrations(self._context, removable)

    def outcome(self) -> StopReport:
        return StopReport(
            context=self._context,
            selection=self._selection,
            sweep=self._sweep,
            named=self._named,
            no_list_of_places=self._no_list_of_places,
            missing_ids=self._missing.missing_ids(),
            orphans=self._orphans(),
            removed=[*self._drained(), *self._removed],
            machines_done=self._machines_done,
            dry_run=self._dry_run,
            in_leases=self._missing.regions_in_leases(),
            may_be_anywhere=not self._shows_every_place(),
        )

    def _sweep_named_places(self) -> None:
        area, findings = self._selection.area, self._findings
        if area.everywhere:
            self._named += self._other_places()
        self._sweep.run(self._named)
        closed = area.closed_places(findings.unsearched, findings.searched)
        for place in [p for p in closed if area.is_out_of_reach(p, findings.unsearched[p])]:
            # If nothing was found elsewhere, the step that logs in to EC2 may have failed.
            if kind_of(place).has_regions and not self._sweep.selected():
                closed.remove(place)
            else:
                self._context.log.info(left_out([place]))
                del findings.unsearched[place]
        self._named = [place for place in self._named if place not in closed]
        backends = {place.backend for place in self._named}
        in_leases = [p for p in self._missing.regions_in_leases() if p.backend in backends]
        self._sweep.run(self._unvisited(in_leases))

    def _read_registrations(self) -> None:
        # Without a token, a host or a cluster can only have run a command, which has no
        # registration.
        only_own = all(kind_of(place).runs_commands for place in self._named)
        needless = only_own and self._context.settings.token is None
        runners = [] if needless else self._our_registrations()
        self._runners = runners or []
        self._github_silent = runners is None
        self._lost = explain_vanished(self._context, self._orphans(), self._findings.searched)

    def _our_registrations(self) -> list[Runner] | None:
        """Returns those of the run, or of any run. Returns None if GitHub does not say."""
        context, run = self._context, self._sweep.of_run
        try:
            runners = context.github.all_runners(FEW_TRIES)
        except ProvisionerError as error:
            context.log.warn(f"Registrations were not removed; GitHub purges offline ones. {error}")
            return None
        return [r for r in runners if (run.owns(r.name) if run else run_of(r.name))]

    def _search_other_regions(self) -> None:
        if self._names_a_region() and not self._has_listed_places:
            self._context.log.info(
                f"Searching every region, in case a machine is outside {join_places(self._named)}."
            )
            self._sweep.run(self._unvisited(self._other_places()))

    def _list_again(self) -> None:
        findings = self._findings
        while self._relist_pauses_s and self._may_be_unlisted():
            self._context.clock.sleep(self._relist_pauses_s.pop(0))
            self._sweep.run(findings.searched.difference(findings.unsearched))

    def _may_be_unlisted(self) -> bool:
        if self._missing.missing_ids() or self._orphans():
            return True
        if not any(kind_of(place).listing_lags for place in self._findings.searched):
            return False
        is_blind = self._github_silent and self._context.settings.token is not None
        return is_blind or self._missing.may_be_listed_late()

    def _shows_every_place(self) -> bool:
        return self._missing.have_known_places(with_registrations=not self._github_silent)

    def _names_a_region(self) -> bool:
        return any(kind_of(place).has_regions for place in self._named)

    def _unvisited(self, places: Iterable[Place]) -> list[Place]:
        findings = self._findings
        return sorted(set(places).difference(findings.searched, findings.unsearched))

    def _other_places(self) -> list[Place]:
        self._has_listed_places = True
        # One place of each back end is asked, and best one that has answered.
        nearest = {p.backend: p for p in reversed([*sorted(self._findings.searched), *self._named])}
        places = []
        for _, answer in regions_beside(self._context, nearest.values()):
            if isinstance(answer, list):
                places += answer
            else:
                self._no_list_of_places = answer
        return [place for place in places if place not in self._named]

    def _machines_of(self, runner: Runner) -> list[Machine]:
        seen = list(self._findings.seen.values())
        return [
            m for m in seen if m.lease is not None and m.lease.runner == lease_name(runner.name)
        ]

    def _orphans(self) -> list[Runner]:
        """Returns the selected registrations that have no machine, not even an ended one."""
        # A served runner bears the run's id too, but its machine is serve's to end.
        unexplained = [r for r in self._runners if r not in self._lost and not looks_served(r.name)]
        return [r for r in unexplained if not self._machines_of(r) and self._covers(r)]

    def _covers(self, runner: Runner) -> bool:
        selection = self._selection
        if selection.names_any(runner.labels) or selection.rest is UnnamedMachines.END:
            return True
        return selection.rest is UnnamedMachines.END_UNLESS_NEEDED and not self._may_be_starting

    @cached_property
    def _may_be_starting(self) -> bool:
        """Returns whether another job of the run may be in the middle of a start."""
        settings = self._context.settings
        reading = self._snapshot.ask_jobs(settings.repository, settings.run)
        self._context.interrupt.wait(reading, grace_s=ANSWER_WITHIN_S, timeout_s=LONGEST_WAIT_S)
        return self._snapshot.facts(settings.repository).has_other_jobs(settings.run)

    def _drained(self) -> list[str]:
        """Returns the runners that were removed before their machines were ended."""
        records = list(self._findings.records.values())
        return [r.name for record in records for r in record.runners if not r.claim.registered]

    def _removable(self) -> list[Runner]:
        """A registration can be a machine's only trace, so it stays while that machine may run."""
        findings = self._findings
        errors = filter(None, [*findings.unsearched.values(), self._no_list_of_places])
        saw_everywhere = all(isinstance(error, Forbidden) for error in errors) and not any(
            place in findings.unsearched for place in self._named
        )
        removable = list(self._lost)
        if saw_everywhere:
            removable += [r for r in self._orphans() if not r.online and not r.busy]
        running = {record.machine.id for record in self._sweep.left()}
        for runner in self._runners:
            machines = self._machines_of(runner)
            selected = machines and all(map(self._sweep.selects, machines))
            if selected and not any(machine.id in running for machine in machines):
                removable.append(runner)
        return removable
