"""One round of serve, which compares what is queued with what exists and mends the difference."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.companions import Companions
from provisioner.lifecycle.serve.giving_up import Canceller
from provisioner.lifecycle.serve.holds import MaxParallel
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.launching import Launcher
from provisioner.lifecycle.serve.loose_runners import LooseRunners
from provisioner.lifecycle.serve.machines import ServedMachines
from provisioner.lifecycle.serve.matching import Matcher
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.serve.spot_losses import SpotRetries
from provisioner.lifecycle.serve.statuses import Statuses
from provisioner.lifecycle.serve.staying import Staying
from provisioner.lifecycle.serve.tending import Tender
from provisioner.lifecycle.serve.unserved import UnservedJobs
from provisioner.lifecycle.serve.wakeups import Wakeups
from provisioner.lifecycle.serve.wants import Wants
from provisioner.lifecycle.serve.warm_machines import WarmMachines
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.lifecycle.supply.bad_machines import BadMachines
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.registrar import Registrar
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Request, ServeOptions
from provisioner.model.lease import Run, lease_name
from provisioner.runtime.threads import gather

# This is real time. A listing that takes longer is used by a later round.
_LISTING_WITHIN_S = 1
_RUSH_S = 20
_FORGET_EVERY_S = 300


class Rounds:
    def __init__(self, context: Context, options: ServeOptions) -> None:
        self._context = context
        self._began_at = self._forgot_at = context.clock.now()
        entries = options.entries
        # Machines are launched in the name of no run, since any run's job may take them.
        self.launching_as = replace(context, settings=replace(context.settings, run=Run()))
        self.ledger = ledger = Ledger()
        self._registrar = Registrar(self.launching_as, ledger, entries)
        self._walk = walk = OfferWalk(self.launching_as, ledger, self._registrar)
        self._inventory = inventory = Inventory(context)
        inventory.cover(entries)
        inventory.ask(is_active=True)
        queue, _ = gather(
            lambda step: step(), [lambda: QueueSnapshot(context, options), self._registrar.prepare]
        )
        assert isinstance(queue, QueueSnapshot)
        self.queue = queue
        self.companions = Companions(context, queue)
        self._wants = wants = Wants(context, entries)
        self.machines = machines = ServedMachines(
            context, wants, queue, self.companions, inventory, ledger, walk.streaks
        )
        self._loose = LooseRunners(context, queue, inventory, ledger, wants, machines)
        self._launcher = Launcher(context, walk, queue, inventory, wants, machines)
        self._matcher = Matcher(context, queue, machines)
        self._holds = MaxParallel(context, wants)
        bad = BadMachines(context, walk, ledger)
        warm = WarmMachines(context, queue, walk.seats)
        self._tender = Tender(context, queue, self._holds, machines, self._matcher, bad, warm)
        self._statuses = Statuses(context, wants)
        self._unserved = UnservedJobs(context, queue, wants, self._statuses)
        self.canceller = Canceller(context, queue, inventory, self._statuses)
        self._retries = SpotRetries(context, queue)
        self._awaits_a_rerun = False
        self.wakeups = Wakeups(context, queue, wants)
        self._staying = Staying(
            context,
            wants,
            self._unserved,
            self.canceller.abandoned,
            self.wakeups,
            is_companion=queue.is_companion,
        )

    @property
    def problems(self) -> list[str]:
        """Returns what serve has had to leave undone."""
        denials = dict.fromkeys(want.denial for want in self._wants.all if want.denial)
        return [*denials, *self._tender.problems, *self.canceller.problems]

    def take_up(self, entries: Sequence[Request]) -> None:
        self._inventory.cover(entries)
        self._registrar.work_for(entries)
        self._wants.take_up(entries)

    def run_one(self) -> list[Future[Any]]:
        """Does one round, and returns the work that goes on in the background."""
        self._read()
        self._launcher.collect()
        self.machines.update({want.run.id for want in self._launcher.under_way})
        runs = self._served_runs()
        for gone in self._wants.update(runs):
            self._walk.abandon(gone.slot)
        self._loose.update()
        self.ledger.check_open()
        unmet = self._matcher.unmet(self._holds.to_be_served(), self._loose.spare)
        tasks = self._tender.tend()
        if self.queue.runners_read_at:
            self._launcher.launch_for(unmet, self._loose.by_entry)
        waiting = set(unmet)
        self.canceller.review(
            [want for want in self._wants.all if want.is_final or want in waiting],
            self._matcher,
        )
        self._unserved.update()
        self._statuses.turn_green(runs)
        if not self.queue.is_companion:
            undecided = [name for record in self.machines.all for name in record.runner_names]
            self._awaits_a_rerun = self._retries.review(self._tender.lost_to_spot, undecided)
        self.companions.remove_stale_markers()
        self._forget_what_is_over()
        return [*tasks, *self._launcher.under_way.values()]

    def is_needed(self) -> bool:
        """Returns whether anything keeps serve from leaving. A queue that cannot be read does."""
        if any(map(self._staying.for_machine, self.machines.all)) or self._launcher.under_way:
            return True
        if self.wakeups.has_open_notes or not self._loose.is_tidy:
            return True
        if self.queue.is_blind or not self._inventory.is_known_since(self._began_at):
            return True
        awaits_a_rerun = self._awaits_a_rerun or self._staying.awaits_a_rerun()
        return awaits_a_rerun or any(map(self._staying.for_run, self._served_runs()))

    def _read(self) -> None:
        is_active = bool(self.machines.all or self._wants.all) or not self._loose.is_tidy
        listings = self._inventory.ask(is_active=is_active)
        runners = (runner for record in self.machines.all for runner in record.runners)
        registered = [runner.name for runner in runners if runner.listed and not runner.taken_at]
        self.queue.look_at(noted := self.wakeups.noted_runs())
        self.queue.refresh(
            noted | self._launcher.urgent_runs | self.canceller.urgent_runs,
            registered,
            launching=len(self._launcher.under_way) > 4,
            is_rush=self._context.clock.now() < self._wants.newest_at + _RUSH_S,
            is_told_of_news=self.wakeups.is_on,
        )
        self.companions.find()
        self.companions.keep_marked()
        wait(listings, timeout=_LISTING_WITHIN_S)
        self._inventory.collect()

    def _served_runs(self) -> list[WatchedRun]:
        runs = self.queue.runs.values()
        return [run for run in runs if not self.companions.serve_it_instead(run)]

    def _forget_what_is_over(self) -> None:
        context = self._context
        if context.clock.now() < self._forgot_at + _FORGET_EVERY_S:
            return
        self._forgot_at, claims = context.clock.now(), self.ledger.forget_settled()
        names = {lease_name(claim.name) for claim in claims}
        # A console may hold its runner's secrets, and is written as evidence only later.
        for history in context.journal.histories:
            lease = history.machine.lease
            if history.console and lease and lease.runner in names:
                history.console = context.log.redact_output(history.console)
        for secret in (secret for claim in claims for secret in claim.secrets):
            context.log.forget(secret)
