"""The order of a stop: machines, a wider search if one is missing, then registrations."""

from contextlib import suppress

from provisioner.backends import kind_of
from provisioner.errors import Interrupted, ProvisionerError
from provisioner.github.records import Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.registrations import our_registrations, remove_registrations
from provisioner.lifecycle.stop.losses import explain_endings, explain_vanished
from provisioner.lifecycle.stop.report import StopReport, StopResult, join_places
from provisioner.lifecycle.stop.sparing import SparingJudge
from provisioner.lifecycle.stop.sweep import Sweep
from provisioner.model import Machine, Place, State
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
    teardown = _Teardown(context, selection, dry_run)
    # After a signal, ending machines is still the best use of the time that is left. The report
    # then says whether any may have been missed.
    with suppress(Interrupted):
        context.interrupt.run("Stop", teardown.run, grace_s=0 if dry_run else GRACE_S)
    return teardown.outcome().verdict()


class _Teardown:
    def __init__(self, context: Context, selection: Selection, dry_run: bool) -> None:
        self._context = context
        self._dry_run = dry_run
        self._selection = selection
        self._sparing = SparingJudge(context, selection)
        self._sweep = Sweep(context, selection, self._sparing, dry_run)
        self._findings = self._sweep.findings
        self._named = list(selection.area.places)
        self._no_list_of_places: ProvisionerError | None = None
        # These are the run's registrations that the selection may cover.
        self._runners: list[Runner] = []
        # The machines of these runners are known to have been deleted.
        self._lost: list[Runner] = []
        self._removed: list[str] = []
        self._machines_done = False
        self._github_silent = False

    def run(self) -> None:
        if self._selection.area.everywhere:
            self._named += self._other_places()
        self._sweep.run(self._named)
        findings = self._findings
        closed = self._selection.area.closed_places(findings.unsearched, findings.searched)
        self._named = [place for place in self._named if place not in closed]
        self._machines_done = not self._missing_ids() and self._found_any()
        # The search for an unlisted id must not wait for GitHub, which may be down.
        if self._missing_ids():
            self._search_further()
        # Without a token, a host or a cluster can only have run a command, which has no
        # registration.
        only_own = all(kind_of(place).lends_machines for place in self._named)
        needless = only_own and self._context.settings.token is None
        runners = [] if needless else our_registrations(self._context, self._sweep.of_run)
        self._runners = runners or []
        self._github_silent = runners is None
        self._lost = explain_vanished(self._context, self._orphans(), self._findings.searched)
        if self._something_missing():
            self._machines_done = False
            self._search_further()
        self._machines_done = True
        stopped = [m for m in self._findings.ended.values() if m.state is State.STOPPED]
        explain_endings(self._context, self._sweep.already_ended() + stopped)
        if self._dry_run:
            self._removed = [runner.name for runner in self._removable()]
        else:
            self._removed = remove_registrations(self._context, self._removable())

    def outcome(self) -> StopReport:
        return StopReport(
            context=self._context,
            selection=self._selection,
            sweep=self._sweep,
            named=self._named,
            no_list_of_places=self._no_list_of_places,
            missing_ids=self._missing_ids(),
            orphans=self._orphans(),
            removed=self._removed,
            machines_done=self._machines_done,
            dry_run=self._dry_run,
        )

    def _search_further(self) -> None:
        findings = self._findings
        known = findings.searched | set(findings.unsearched)
        regions = [place for place in self._named if kind_of(place).can_list_places]
        if regions and not self._selection.area.everywhere and known <= set(self._named):
            self._context.log.info(
                f"A machine may be missing from {join_places(self._named)}; searching every region."
            )
            self._sweep.run(self._other_places())
        for pause_s in _RELIST_PAUSES_S:
            if not self._something_missing():
                return
            self._context.clock.sleep(pause_s)
            self._sweep.run(findings.searched.difference(findings.unsearched))

    def _other_places(self) -> list[Place]:
        regions = [place for place in self._findings.searched if kind_of(place).can_list_places]
        near = min(regions, default=self._named[0])
        try:
            places = self._context.backend(near).all_places(near)
        except ProvisionerError as error:
            self._no_list_of_places = error
            return []
        return [place for place in places if place not in self._named]

    def _something_missing(self) -> bool:
        """Returns whether a machine may have been missed.

        With GitHub silent, finding none is the sign.
        """
        blind = self._github_silent and not self._found_any()
        return blind or bool(self._missing_ids() or self._orphans())

    def _found_any(self) -> bool:
        return any(map(self._sweep.selects, self._findings.seen.values()))

    def _missing_ids(self) -> list[str]:
        return sorted(self._selection.ids.difference(self._findings.seen))

    def _machines_of(self, runner: Runner) -> list[Machine]:
        seen = list(self._findings.seen.values())
        return [m for m in seen if m.lease is not None and m.lease.runner == runner.name]

    def _orphans(self) -> list[Runner]:
        """Returns the selected registrations that have no machine, not even an ended one."""
        unexplained = [runner for runner in self._runners if runner not in self._lost]
        return [r for r in unexplained if not self._machines_of(r) and self._covers(r)]

    def _covers(self, runner: Runner) -> bool:
        selection = self._selection
        if selection.names_any(runner.labels) or selection.rest is UnnamedMachines.END:
            return True
        return (
            selection.rest is UnnamedMachines.END_UNLESS_NEEDED
            and not self._sparing.others_unfinished()
        )

    def _removable(self) -> list[Runner]:
        # An online runner with no machine in sight is kept: it is the only trace of that machine.
        removable = [runner for runner in self._orphans() if not runner.online] + self._lost
        for runner in self._runners:
            machines = self._machines_of(runner)
            selected = machines and all(map(self._sweep.selects, machines))
            if selected and not any(machine.id in self._findings.spared for machine in machines):
                removable.append(runner)
        return removable
