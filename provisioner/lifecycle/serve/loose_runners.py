"""The registrations that stand behind no machine which this serve looks after."""

from collections import Counter
from contextlib import suppress

from provisioner.errors import ProvisionerError
from provisioner.github.records import Runner
from provisioner.github.transport import ONE_TRY
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.registrations import revoke_unwanted
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.machines import ServedMachines
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.wants import Wants
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.registrar import FRESH_S
from provisioner.model import State
from provisioner.model.lease import in_lower_case, lease_name, looks_served, run_of
from provisioner.runtime.threads import gather

# A serve that was killed may have launched a machine that is not listed for this long.
LISTED_WITHIN_S = 30
# Another serve keeps one registration for this long while it tries its offers.
_IN_USE_FOR_S = FRESH_S + 60
_REMOVALS_A_ROUND = 4


class LooseRunners:
    def __init__(
        self,
        context: Context,
        queue: QueueSnapshot,
        inventory: Inventory,
        ledger: Ledger,
        wants: Wants,
        machines: ServedMachines,
    ) -> None:
        self._context = context
        self._queue = queue
        self._inventory = inventory
        self._ledger = ledger
        self._wants = wants
        self._machines = machines
        self._noticed_at: dict[str, float] = {}
        self.spare: list[Runner] = []  # Each can take a queued job, now or when it has booted.
        self.by_entry: Counter[str] = Counter()  # These may have machines that are not listed.
        self.is_tidy = True  # Nothing of ours remains to be removed.

    def update(self) -> None:
        """Sorts the runners, and removes ours that have no machine."""
        now, jobs = self._context.clock.now(), self._queue.jobs_by_runner()
        claims = self._ledger.claims()
        unwanted = [claim for claim in claims if claim.registered and not claim.wanted]
        handed_on = {name for record in self._ledger.spared() for name in record.runner_names}
        accounted_for = {claim.name for claim in claims if claim.registered} - handed_on
        accounted_for |= {name for record in self._machines.all for name in record.runner_names}
        states = {m.lease.runner: m.state for m in self._inventory.machines() if m.lease}
        self.spare, self.is_tidy, doomed = [], True, []
        unlisted: dict[str, str] = {}  # This has the entry of each machine that no listing shows.
        runners, wanted = self._queue.runners, {want.labels for want in self._wants.all}
        self._noticed_at = {name: at for name, at in self._noticed_at.items() if name in runners}
        for runner in runners.values():
            run = run_of(runner.name)
            is_own = self._ledger.has_claimed(runner.name) and runner.name not in handed_on
            if runner.name in accounted_for:
                continue
            is_idle = not runner.busy and runner.name not in jobs
            if run is None or not looks_served(runner.name):
                self.spare += [runner] if runner.online and not runner.busy else []
                continue
            noticed_at = self._noticed_at.setdefault(runner.name, now)
            is_ours = self._machines.is_ours(run.id, noticed_at)
            state = states.get(lease_name(runner.name))
            has_machine = not is_own and state not in (None, State.ENDED)
            is_unlisted = not is_own and state is None
            may_boot = is_unlisted and not self._inventory.is_known_since(
                noticed_at + LISTED_WITHIN_S
            )
            is_coming = (is_ours or self._machines.is_served_here(run.id)) and (
                may_boot or has_machine
            )
            if is_idle and not is_own and (runner.online or is_coming):
                self.spare.append(runner)
            entry = self._wants.entry_for(runner.labels, run.id)
            if entry and is_unlisted and (may_boot or runner.online) and self._is_here(is_ours):
                unlisted[lease_name(runner.name)] = entry.label.lower()
            if (is_ours or is_own) and not has_machine and not runner.busy:
                is_dead = is_own or not runner.online
                self.is_tidy &= not is_dead
                is_wanted = not is_own and in_lower_case(runner.labels) in wanted
                may_be_used = may_boot or (is_wanted and now < noticed_at + _IN_USE_FOR_S)
                doomed += [runner] if is_dead and not may_be_used else []
        self.by_entry = Counter(unlisted.values())
        gather(self._remove, doomed[:_REMOVALS_A_ROUND])
        # GitHub refuses to remove a runner that it counts as busy, even if its machine has gone.
        busy = {runner.name for runner in self._queue.runners.values() if runner.busy}
        unwanted = [claim for claim in unwanted if claim.name not in busy]
        self.is_tidy &= not unwanted
        revoke_unwanted(self._context, unwanted[:_REMOVALS_A_ROUND], ONE_TRY)

    def _is_here(self, is_ours: bool) -> bool:
        """An organization's list also has the runners of its other repositories."""
        return is_ours or not self._context.settings.organization

    def _remove(self, runner: Runner) -> None:
        with suppress(ProvisionerError):  # The next round tries again.
            self._context.github.remove(runner.id, ONE_TRY)
            self._queue.runners.pop(runner.name, None)
            if self._ledger.has_claimed(runner.name):
                self._ledger.claim(runner.name).mark_unregistered()
            self._context.log.info(f"Removed the registration {runner.name}, which has no machine.")
