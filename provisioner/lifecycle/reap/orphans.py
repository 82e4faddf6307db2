"""Decides about our registrations that no live machine stands behind."""

from collections import defaultdict
from collections.abc import Callable, Collection

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.rule import Verdict
from provisioner.lifecycle.ending.snapshot import Snapshot
from provisioner.lifecycle.search import Survey
from provisioner.model import Machine, State
from provisioner.model.lease import MANUAL, Lease, Run, companion_run, lease_name, run_of


class RegistrationJudge:
    def __init__(
        self,
        context: Context,
        snapshot: Snapshot,
        found: Survey,
        reaped: Collection[str],
        in_reach: Callable[[Lease], bool],
    ) -> None:
        self._context = context
        self._snapshot = snapshot
        self._found = found
        self._reaped = reaped
        self._in_reach = in_reach
        self._machines: dict[str, list[Machine]] = defaultdict(list)
        for machine in found.machines:
            if machine.lease:
                self._machines[machine.lease.runner].append(machine)

    def one_repository_a_list(self, covered: Collection[str]) -> list[str]:
        """Returns one repository for each list of runners.

        An organization's repositories share one.
        """
        leases = filter(None, (machine.lease for machine in self._found.machines))
        others = sorted({lease.repository for lease in leases if self._in_reach(lease)})
        lists: dict[str, str] = {}
        for repository in filter(None, [self._context.settings.repository, *covered, *others]):
            lists.setdefault(self._context.github.of(repository).scope.lower(), repository)
        return list(lists.values())

    def verdicts(self, repository: str) -> list[Verdict]:
        verdicts, orphans = [], []
        for runner in (self._snapshot.runners(repository) or {}).values():
            run, machines = run_of(runner.name), self._machines.get(lease_name(runner.name), [])
            lease = machines[0].lease if machines else None
            if owner_id := companion_run(runner.name):
                orphans.append((runner, repository, Run(owner_id)))
            if run is None or (lease and not self._in_reach(lease)):
                continue
            if any(m.state is not State.ENDED and m.id not in self._reaped for m in machines):
                continue  # This runner shares its machine's verdict.
            if any(m.id in self._reaped for m in machines) or (machines and run.id == MANUAL):
                verdicts.append(Verdict(runner, True, "its machine has been ended"))
            elif not machines and (runner.online or runner.busy):
                state = "online" if runner.online else "busy"
                verdicts.append(
                    Verdict(runner, False, f"it is {state}, so its machine is elsewhere")
                )
            elif not machines and self._found.problems:
                verdicts.append(Verdict(runner, False, "a region could not be searched"))
            elif run.id == MANUAL:
                verdicts.append(Verdict(runner, False, "a start by hand may be under way"))
            else:
                orphans.append((runner, lease.repository if lease else repository, run))
        self._snapshot.read_runs((owner, run) for _, owner, run in orphans)
        # In an organization's list, a run that we cannot find is just another repository's.
        quiet = self._context.settings.organization is not None
        for runner, owner, run in orphans:
            live = self._snapshot.why_live(owner, run, quiet=quiet)
            reason = live or f"it has no machine, and run {run.id} has completed"
            verdicts.append(Verdict(runner, live is None, reason))
        return verdicts
