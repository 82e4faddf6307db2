"""One repository's rounds. Each compares what is queued with what exists, and mends the gap."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

from provisioner.errors import ProvisionerError, Transient
from provisioner.github import replies
from provisioner.github.transport import ONE_TRY
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.labels import is_hosted
from provisioner.lifecycle.serve.commons import Commons
from provisioner.lifecycle.serve.companions import Companions
from provisioner.lifecycle.serve.giving_up import Canceller
from provisioner.lifecycle.serve.held import HeldMachines
from provisioner.lifecycle.serve.holds import MaxParallel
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
from provisioner.lifecycle.serve.wakeups import Note
from provisioner.lifecycle.serve.wants import Wants
from provisioner.lifecycle.serve.warm_machines import WarmMachines
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.lifecycle.supply.bad_machines import BadMachines
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.record import Phase
from provisioner.lifecycle.supply.registrar import Registrar
from provisioner.lifecycle.supply.walk import OfferWalk
from provisioner.model import Request, ServeOptions
from provisioner.model.lease import Run, lease_name

_NOTE_LASTS_S = 45  # GitHub's lists show a job well within this time of its delivery.
_RUSH_S = 20
_FORGET_EVERY_S = 300


class NameReused(ProvisionerError):
    pass


class Rounds:
    def __init__(self, context: Context, options: ServeOptions, commons: Commons) -> None:
        """For one of many repositories, this makes no call."""
        self.context = context
        self._is_one_of_many = context.settings.repositories is not None
        self._forgot_at, self._looked_at = context.clock.now(), 0.0
        self._owes_a_look = False  # A note came while GitHub could not be read.
        self.is_searched = False  # Each of its runs has been read once.
        entries, inventory = options.entries, commons.inventory
        # Machines are launched in the name of no run, since any run's job may take them.
        self.launching_as = replace(context, settings=replace(context.settings, run=Run()))
        self.ledger = ledger = Ledger()
        self._registrar = Registrar(self.launching_as, ledger, entries)
        self._walk = walk = OfferWalk(self.launching_as, ledger, self._registrar, commons.limits)
        if not self._is_one_of_many:
            self._registrar.prepare()
        self.queue = queue = QueueSnapshot(context, options, commons.access)
        commons.turns.admit(context.settings.repository.lower())
        self.companions = Companions(context, queue)
        self._wants = wants = Wants(context, entries)
        self.machines = machines = ServedMachines(
            context, wants, queue, self.companions, inventory, ledger, walk.streaks
        )
        self._loose = LooseRunners(context, queue, inventory, ledger, wants, machines)
        self._launcher = Launcher(context, walk, queue, commons, wants, machines)
        self._matcher = Matcher(context, queue, machines)
        self._holds = MaxParallel(context, wants)
        bad = BadMachines(context, walk, ledger)
        warm = WarmMachines(context, queue, walk.seats)
        self._held = held = HeldMachines(context, commons.turns)
        self._tender = Tender(context, queue, self._holds, machines, self._matcher, bad, warm, held)
        self._statuses = Statuses(context, wants)
        self._unserved = UnservedJobs(context, queue, wants, self._statuses)
        self.canceller = Canceller(context, queue, inventory, self._statuses)
        self._retries = SpotRetries(context, queue)
        self._awaits_a_rerun = False
        self._staying = Staying(
            context,
            wants,
            self._unserved,
            self.canceller.abandoned,
            is_companion=queue.is_companion,
        )

    @property
    def problems(self) -> list[str]:
        """Returns what serve has had to leave undone."""
        denials = dict.fromkeys(want.denial for want in self._wants.all if want.denial)
        return [*denials, *self._tender.problems, *self.canceller.problems]

    def take_up(self, entries: Sequence[Request]) -> None:
        self._registrar.work_for(entries)
        self._wants.take_up(entries)

    @property
    def is_engaged(self) -> bool:
        """Returns whether it has a job or a machine of ours, or something to tidy."""
        has_work = self.machines.all or self._wants.all or self._launcher.under_way
        return bool(
            has_work or self._awaits_a_rerun or self._owes_a_look or not self._loose.is_tidy
        )

    @property
    def urgent_runs(self) -> set[str]:
        return self._launcher.urgent_runs | self.canceller.urgent_runs

    def has_followed(self, note: Note) -> bool:
        if self._looked_at >= note.found_at + _NOTE_LASTS_S:
            return True
        if (run := self.queue.runs.get(note.run_id)) is None:
            # A run that has just been started again can still read as over.
            return note.is_an_end and self._looked_at >= note.found_at
        job = next((job for job in run.jobs if job.id == note.job_id), None)
        if job is None or run.read_at < note.found_at:
            return False
        return job.finished if note.is_an_end else job.status != "waiting"

    def run_one(
        self, noted: Collection[str], *, is_quiet: bool, is_told_of_news: bool
    ) -> list[Future[Any]]:
        """Does one round, and returns the work that goes on in the background.

        The webhook has told of the noted runs. A quiet repository is only glanced at, unless that
        shows a job which may be ours.
        """
        self._staying.is_told_of_news, began_at = is_told_of_news, self.context.clock.now()
        if is_quiet:
            self.queue.glance(is_told_of_news=is_told_of_news)
        background = []
        if not is_quiet or self._may_have_a_job():
            self._read(noted, is_told_of_news)
            if self._is_one_of_many and self._is_anothers_name():
                raise NameReused("Another repository has taken its name.")
            background = self._mend()
        self._owes_a_look = bool(noted or self._owes_a_look) and self.queue.is_blind
        self._looked_at = began_at
        self.is_searched |= self.queue.has_been_searched
        self._forget_what_is_over()
        return background

    def _may_have_a_job(self) -> bool:
        return any(
            job.status == "queued" and not is_hosted(job.labels)
            for run in self.queue.runs.values()
            for job in run.jobs
        )

    def _is_anothers_name(self) -> bool:
        """What has been read would then make its working machines seem to have no job."""
        github, own_id = self.context.github, self.context.settings.repository_id
        ids = {run.state.repository_id for run in self.queue.runs.values()}
        names = (runner.name for record in self.machines.all for runner in record.runners)
        if any(name not in self.queue.runners for name in names):
            with suppress(Transient):
                path = f"/repos/{github.settings.repository}"
                ids.add((github.get_optional(path, ONE_TRY, replies.SETTINGS) or {}).get("id"))
        return any(str(each) != own_id for each in ids if each)

    def _mend(self) -> list[Future[Any]]:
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
            in_doubt = (record for record in self.machines.all if record.phase is not Phase.HELD)
            undecided = [name for record in in_doubt for name in record.runner_names]
            self._awaits_a_rerun = self._retries.review(self._tender.lost_to_spot, undecided)
        self.companions.remove_stale_markers()
        return [*tasks, *self._launcher.under_way.values()]

    def is_needed(self) -> bool:
        """Returns whether anything keeps serve from leaving. A queue that cannot be read does."""
        if any(map(self._staying.for_machine, self.machines.all)) or self._launcher.under_way:
            return True
        if any(map(self._held.is_untold, self.machines.all)):
            return True
        # Among many, one that is out of reach and has shown no job must not hold serve for hours.
        is_blind = self.queue.is_blind and (self.is_engaged or not self._is_one_of_many)
        if is_blind or not self._loose.is_tidy:
            return True
        awaits_a_rerun = self._awaits_a_rerun or self._staying.awaits_a_rerun()
        return awaits_a_rerun or any(map(self._staying.for_run, self._served_runs()))

    def _read(self, noted: Collection[str], is_told_of_news: bool) -> None:
        runners = (runner for record in self.machines.all for runner in record.runners)
        registered = [runner.name for runner in runners if runner.listed and not runner.taken_at]
        self.queue.look_at(noted)
        self.queue.refresh(
            {*noted, *self.urgent_runs},
            registered,
            launching=len(self._launcher.under_way) > 4,
            is_rush=self.context.clock.now() < self._wants.newest_at + _RUSH_S,
            is_told_of_news=is_told_of_news,
        )
        self.companions.find()
        self.companions.keep_marked()

    def _served_runs(self) -> list[WatchedRun]:
        runs = self.queue.runs.values()
        return [run for run in runs if not self.companions.serve_it_instead(run)]

    def _forget_what_is_over(self) -> None:
        context = self.context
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
