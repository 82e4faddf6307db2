"""One round of serve, which compares what is queued with what exists and mends the difference."""

from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.companions import Companions
from provisioner.lifecycle.serve.giving_up import Canceller
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.launching import Launcher
from provisioner.lifecycle.serve.loose_runners import LooseRunners
from provisioner.lifecycle.serve.machines import ServedMachines
from provisioner.lifecycle.serve.matching import Matcher
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot, WatchedRun
from provisioner.lifecycle.serve.spot_losses import SpotRetries
from provisioner.lifecycle.serve.tending import Tender
from provisioner.lifecycle.serve.wants import Wants, is_current
from provisioner.lifecycle.supply.bad_machines import BadMachines
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.registrar import Registrar
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import ServeOptions
from provisioner.model.lease import Run
from provisioner.runtime.threads import gather

# This is real time. A listing that takes longer is used by a later round.
_LISTING_WITHIN_S = 1
_NEW_RUN_S = 300
_RUSH_S = 20


class Rounds:
    def __init__(self, context: Context, options: ServeOptions) -> None:
        self._context = context
        entries = options.entries
        # Machines are launched in the name of no run, since any run's job may take them.
        self.launching_as = replace(context, settings=replace(context.settings, run=Run()))
        self.ledger = Ledger()
        self.registrar = Registrar(self.launching_as, self.ledger, entries)
        self._walk = OfferWalk(self.launching_as, self.ledger, self.registrar)
        self._inventory = inventory = Inventory(
            context, dict.fromkeys(source.place for entry in entries for source in entry.sources)
        )
        inventory.ask(is_active=True)
        queue, _ = gather(
            lambda step: step(),
            [lambda: QueueSnapshot(context, options.workflows), self.registrar.prepare],
        )
        assert isinstance(queue, QueueSnapshot)
        self.queue = queue
        self.companions = Companions(context, queue)
        self._wants = wants = Wants(context, entries)
        self.machines = machines = ServedMachines(
            context, entries, queue, self.companions, inventory, self.ledger
        )
        self._loose = LooseRunners(context, queue, inventory, self.ledger, wants, machines)
        self.launcher = Launcher(context, self._walk, queue, inventory, wants, machines)
        self._matcher = Matcher(context, queue, machines)
        bad = BadMachines(context, self._walk, self.ledger)
        self.tender = Tender(context, queue, wants, machines, bad)
        self.canceller = Canceller(context, queue, self.companions, inventory)
        self._retries = SpotRetries(context, queue)
        self._awaits_a_rerun = False

    def run_one(self) -> list[Future[Any]]:
        """Does one round, and returns the work that goes on in the background."""
        self._read()
        self.launcher.collect()
        self.machines.update({want.run.id for want in self.launcher.under_way})
        for gone in self._wants.update(self._served_runs()):
            self._walk.abandon(gone.slot)
        self._loose.update()
        self.ledger.check_open()
        unmet = self._matcher.unmet(self._wants.to_be_served(), self._loose.spare)
        tasks = self.tender.tend()
        if self.queue.runners_read_at:
            self.launcher.launch_for(unmet, self._loose.by_entry)
        waiting = set(unmet)
        self.canceller.review([w for w in self._wants.all if w.is_final or w in waiting])
        if not self.queue.is_companion:
            undecided = [name for record in self.machines.all for name in record.runner_names]
            self._awaits_a_rerun = self._retries.review(self.tender.lost_to_spot, undecided)
        self.companions.remove_stale_markers()
        return [*tasks, *self.launcher.under_way.values()]

    def is_needed(self) -> bool:
        """Returns whether anything keeps serve from leaving. What cannot be read keeps it too."""
        has_machines = any(not record.spared_for for record in self.machines.all)
        if has_machines or self.launcher.under_way or self._awaits_a_rerun:
            return True
        return (
            self.is_blind() or not self._loose.is_tidy or any(map(self._keeps, self._served_runs()))
        )

    def is_blind(self) -> bool:
        return self.queue.trouble is not None or not self._inventory.read_at()

    def _read(self) -> None:
        is_active = bool(self.machines.all or self._wants.all) or not self._loose.is_tidy
        self._inventory.ask(is_active=is_active)
        runners = (runner for record in self.machines.all for runner in record.runners)
        registered = [runner.name for runner in runners if runner.listed and not runner.taken_at]
        self.queue.refresh(
            self.launcher.urgent_runs | self.canceller.urgent_runs,
            registered,
            launching=len(self.launcher.under_way) > 4,
            is_rush=self._context.clock.now() < self._wants.newest_at + _RUSH_S,
        )
        self.companions.keep_marked()
        wait(self._inventory.under_way(), timeout=_LISTING_WITHIN_S)
        self._inventory.collect()

    def _served_runs(self) -> list[WatchedRun]:
        runs = self.queue.runs.values()
        return [run for run in runs if not self.companions.serve_it_instead(run)]

    def _keeps(self, run: WatchedRun) -> bool:
        now, companions = self._context.clock.now(), self.companions.among(run)
        jobs = [job for job in run.jobs if job.id not in companions]
        if run.is_over or not run.read_at:
            return not run.is_over
        if not jobs:
            return now - (run.state.updated_at or 0) < _NEW_RUN_S
        return any(is_current(job, now) and job.id not in self.canceller.abandoned for job in jobs)
