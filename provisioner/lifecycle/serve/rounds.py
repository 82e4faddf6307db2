"""One round of serve, which compares what is queued with what exists and mends the difference."""

from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve import matching
from provisioner.lifecycle.serve.board import Board, WatchedRun
from provisioner.lifecycle.serve.companions import Companions
from provisioner.lifecycle.serve.ending import Ender
from provisioner.lifecycle.serve.giving_up import Canceller
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.lifecycle.serve.launching import Launcher
from provisioner.lifecycle.serve.registrations import LooseRunners
from provisioner.lifecycle.serve.served import ServedMachines
from provisioner.lifecycle.serve.spot_losses import SpotRetries
from provisioner.lifecycle.serve.wants import Wants, is_current
from provisioner.lifecycle.start.bad_machines import BadMachines
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.offer_walk import OfferWalk
from provisioner.lifecycle.start.registrar import Registrar
from provisioner.model import ServeOptions
from provisioner.model.lease import Run
from provisioner.runtime.threads import gather

# This is real time. A listing that takes longer is used by a later round.
_LISTING_WITHIN_S = 1
_NEW_RUN_S = 300
_RUSH_S = 20
_TAKING_LASTS_S = 600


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
        board, _ = gather(
            lambda step: step(), [lambda: Board(context, options.workflows), self.registrar.prepare]
        )
        assert isinstance(board, Board)
        self.board = board
        self.companions = Companions(context, board)
        self._wants = wants = Wants(context, entries)
        self.machines = machines = ServedMachines(
            context, entries, board, self.companions, inventory, self.ledger
        )
        self._loose = LooseRunners(context, board, inventory, self.ledger, wants, machines)
        self.launcher = Launcher(context, self._walk, board, inventory, wants, machines)
        bad = BadMachines(context, self._walk, lambda: [served.attempt for served in machines.all])
        self.ender = Ender(context, board, wants, self.ledger, bad)
        self.canceller = Canceller(context, board, self.companions, inventory)
        self._retries = SpotRetries(context, board)
        self._takings: dict[str, matching.Taking] = {}
        self._awaits_a_rerun = False

    def run_one(self) -> list[Future[Any]]:
        """Does one round, and returns the work that goes on in the background."""
        self._read()
        self.launcher.collect()
        launching_for = {want.run.id for want in self.launcher.under_way}
        self.machines.update(launching_for)
        for gone in self._wants.update(self._served_runs()):
            self._walk.abandon(gone.slot)
        self._loose.update(self._walk.kept_names(), launching_for)
        self.ledger.check_open()
        unmet = matching.unmet(
            self._wants.to_be_served(), self.machines.all, self._unexplained(), self._loose.spare
        )
        tasks = self.ender.tend(self.machines.all)
        if self.board.runners_read_at:
            self.launcher.launch_for(unmet, self._loose.by_entry)
        waiting = set(unmet)
        self.canceller.review([w for w in self._wants.all if w.is_final or w in waiting])
        if not self.board.is_companion:
            undecided = [served.name for served in self.machines.all]
            self._awaits_a_rerun = self._retries.review(self.ender.lost_to_spot, undecided)
        self.companions.remove_stale_markers()
        return [*tasks, *self.launcher.under_way.values()]

    def is_needed(self) -> bool:
        """Returns whether anything keeps serve from leaving. What cannot be read keeps it too."""
        has_machines = any(not served.is_stuck for served in self.machines.all)
        if has_machines or self.launcher.under_way or self._awaits_a_rerun:
            return True
        return (
            self.is_blind() or not self._loose.is_tidy or any(map(self._keeps, self._served_runs()))
        )

    def is_blind(self) -> bool:
        return self.board.trouble is not None or not self._inventory.read_at()

    def _read(self) -> None:
        is_active = bool(self.machines.all or self._wants.all) or not self._loose.is_tidy
        self._inventory.ask(is_active=is_active)
        registered = [s.name for s in self.machines.all if s.runner and not s.taken_at]
        self.board.refresh(
            self.launcher.urgent_runs | self.canceller.urgent_runs,
            registered,
            launching=len(self.launcher.under_way) > 4,
            is_rush=self._context.clock.now() < self._wants.newest_at + _RUSH_S,
        )
        self.companions.keep_marked()
        wait(self._inventory.under_way(), timeout=_LISTING_WITHIN_S)
        self._inventory.collect()

    def _served_runs(self) -> list[WatchedRun]:
        runs = self.board.runs.values()
        return [run for run in runs if not self.companions.serve_it_instead(run)]

    def _unexplained(self) -> list[matching.Taking]:
        """Returns the runners that a job has taken, where no list of jobs says which yet."""
        now, named = self._context.clock.now(), self.board.jobs_by_runner()
        for served in self.machines.all:
            if served.taken_at and served.labels and not served.job:
                self._takings[served.name] = matching.Taking(served.labels, served.taken_at)
        self._takings = {
            name: taking
            for name, taking in self._takings.items()
            if name not in named and now < taking.at + _TAKING_LASTS_S
        }
        return list(self._takings.values())

    def _keeps(self, run: WatchedRun) -> bool:
        now, companions = self._context.clock.now(), self.companions.among(run)
        jobs = [job for job in run.jobs if job.id not in companions]
        if run.is_over or not run.read_at:
            return not run.is_over
        if not jobs:
            return now - (run.state.updated_at or 0) < _NEW_RUN_S
        return any(is_current(job, now) and job.id not in self.canceller.abandoned for job in jobs)
