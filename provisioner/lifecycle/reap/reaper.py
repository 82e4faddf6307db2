"""The reaper's verdicts, and carrying them out."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import compress

from provisioner.errors import Interrupted, ProvisionerError
from provisioner.github import replies
from provisioner.github.organization import Found, find_repositories
from provisioner.github.records import Runner
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.leftovers import may_still_be_running
from provisioner.lifecycle.ending.registrations import remove_registrations
from provisioner.lifecycle.ending.retire import retire
from provisioner.lifecycle.ending.rule import Facts, Purpose, Verdict, verdict
from provisioner.lifecycle.ending.snapshot import Snapshot
from provisioner.lifecycle.reap.orphans import RegistrationJudge
from provisioner.lifecycle.reap.rescue import StrandedJob, check_queue
from provisioner.lifecycle.reap.stranded import RunnerSupply
from provisioner.lifecycle.search import Survey, survey, under_current_names
from provisioner.lifecycle.spend import settled_afterwards
from provisioner.lifecycle.supply.record import MachineRecord, Phase, by_repository
from provisioner.model import Area, Machine, Place, State
from provisioner.model.lease import Lease
from provisioner.model.selection import ReapOptions
from provisioner.runtime.signals import GRACE_S
from provisioner.runtime.threads import gather


@dataclass
class ReapResult:
    verdicts: list[Verdict] = field(default_factory=list)
    queued: list[StrandedJob] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Any one of these fails the command.


def reap(context: Context, asked: ReapOptions) -> ReapResult:
    reaper = _Reaper(context, asked.all_repositories, asked.dry_run)

    def work() -> None:
        reaper.check_queues(reaper.run(asked.area), asked.labels, asked.rescue)

    try:
        with settled_afterwards(context, dry_run=asked.dry_run):
            context.interrupt.run("Reap", work, grace_s=0 if asked.dry_run else GRACE_S)
    except Interrupted as error:
        reaper.result.problems.append(str(error))
    return reaper.result


class _Reaper:
    def __init__(self, context: Context, all_repositories: bool, dry_run: bool) -> None:
        self._context = context
        self._all_repositories = all_repositories
        self._dry_run = dry_run
        self._snapshot = Snapshot(context, has_time_budget=False)
        self._records: list[MachineRecord] = []  # These have been judged.
        self._undecided: list[MachineRecord] = []
        self._strangers: list[MachineRecord] = []
        self._other_names: set[str] = set()  # Repositories of ours also go, or went, by these.
        self._covered: list[str] = []
        self._ended: set[str] = set()
        self.result = ReapResult()

    def run(self, area: Area) -> Survey:
        context = self._context
        # Machines are listed before runs are read, so no machine is newer than its run's state.
        found = survey(context, area, self._judge_by_lease)
        self.result.problems += found.problems
        self._find_the_covered()
        self._judge_strangers()
        gather(self._name_what_is_left, found.searched)
        if context.settings.token is None:
            lack = "Without GitHub" if context.settings.why_no_token else "With no GitHub token"
            context.log.warn(f"{lack}, machines are reaped by expiry only.")
            for record in self._undecided:
                self._announce(Verdict(record.machine, False, "it has not expired"))
        else:
            context.log.waiting("Reading runs")
            self._retire(self._undecided)
            self._reap_registrations(found)
        machines = [v for v in self.result.verdicts if isinstance(v.subject, Machine)]
        context.log.info(
            f"Searched {', '.join(map(str, found.searched)) or 'no region'}. Machines "
            f"{'to end' if self._dry_run else 'ended'}: {len(self._ended)}. "
            f"Spared: {sum(not each.end for each in machines)}."
        )
        return found

    def check_queues(self, found: Survey, labels: Collection[str], rescue: bool) -> None:
        """A look at a queue costs many requests, so other repositories get one only for a start."""
        context = self._context
        leases = filter(None, (machine.lease for machine in found.machines))
        started = {lease.repository.lower() for lease in leases if not lease.served_run}
        others = [name for name in self._covered if name.lower() in started]
        own = context.settings.repository.lower()
        for each in [context, *(context.for_repository(n) for n in others if n.lower() != own)]:
            self._check_queue(each, found, labels, rescue)

    def _check_queue(
        self, context: Context, found: Survey, labels: Collection[str], rescue: bool
    ) -> None:
        settings = context.settings
        if not settings.repository or not (settings.token or settings.workflow_token):
            return
        leases = {m: m.lease for m in found.machines if m.lease}
        runners = self._snapshot.runners(settings.repository) if settings.token else None
        supply = RunnerSupply(
            leases=[lease for lease in leases.values() if lease.belongs_to(settings.repository)],
            # An organization's runners serve all its repositories.
            live=[
                lease
                for machine, lease in leases.items()
                if machine.state is not State.ENDED
                and machine.id not in self._ended
                and (settings.organization or lease.belongs_to(settings.repository))
            ],
            runners=None if runners is None else runners.values(),
            labels=labels,
        )
        self.result.queued += check_queue(
            context,
            supply,
            self.result.problems,
            searched_all=not found.problems,
            rescuing=rescue,
            dry_run=self._dry_run,
        )

    def _name_what_is_left(self, place: Place) -> None:
        try:
            left = self._context.backend(place).left_behind(place, try_again=not self._dry_run)
        except ProvisionerError as error:
            left = [f"{place} could not be checked for folders that are left. {error}"]
        for warning in left:
            self._context.log.warn(warning)

    def _in_reach(self, lease: Lease) -> bool:
        return self._all_repositories or self._is_ours(lease.repository)

    def _is_ours(self, repository: str) -> bool:
        return (
            self._context.settings.acts_for(repository) or repository.lower() in self._other_names
        )

    def _find_the_covered(self) -> None:
        """Without GitHub's list, their machines are still found by their leases."""
        context, chosen = self._context, self._context.settings.repositories
        if chosen is None or context.settings.token is None:
            return
        try:
            found = find_repositories(context.github, chosen, FEW_TRIES)
        except ProvisionerError as error:
            found = Found([], [error])
        for problem in found.problems:
            context.log.warn(str(problem))
        self._covered = [each.name for each in found.repositories if not each.is_archived]
        self._other_names = {each.name.lower() for each in found.repositories}
        by_id = {str(each.id): each.name for each in found.repositories}
        for record in (*self._undecided, *self._strangers):
            [record.machine] = under_current_names([record.machine], by_id)

    def _judge_by_lease(self, machines: list[Machine]) -> None:
        """Judges by the lease alone where that is enough, without waiting for anything else."""
        beyond_use: list[MachineRecord] = []
        for machine in (machine for machine in machines if machine.state is not State.ENDED):
            if machine.lease is None:
                self._announce(Verdict(machine, False, machine.lease_problem))
                continue
            record, now = MachineRecord.found(machine), self._context.clock.now()
            is_beyond_use = verdict(record, Facts(now=now), Purpose.ABANDONED).end
            if self._in_reach(record.lease):
                (beyond_use if is_beyond_use else self._undecided).append(record)
            elif self._may_be_renamed(record.lease) or (
                is_beyond_use and now > record.lease.expires.timestamp()
            ):
                self._strangers.append(record)
            else:
                self._announce(_foreign(record))
        self._retire(beyond_use)

    def _may_be_renamed(self, lease: Lease) -> bool:
        chosen = self._context.settings.repositories
        return chosen is not None and chosen.has_the_owner_of(lease.repository)

    def _judge_strangers(self) -> None:
        """Judges the machines of other repositories that may be ours by a former name."""
        names = sorted(by_repository(r for r in self._strangers if not self._in_reach(r.lease)))
        self._other_names |= set(compress(names, gather(self._is_former_name, names)))
        for record in (r for r in self._strangers if not self._in_reach(r.lease)):
            self._announce(_foreign(record))
        self._retire([record for record in self._strangers if self._in_reach(record.lease)])

    def _is_former_name(self, repository: str) -> bool:
        """Returns whether GitHub redirects this name to a repository of ours, as after a rename."""
        try:
            found = self._context.github.get_optional(
                f"/repos/{repository}", FEW_TRIES, replies.REPOSITORY
            )
        except ProvisionerError:
            return False
        return bool(found and self._is_ours(found["full_name"]))

    def _retire(self, records: list[MachineRecord]) -> None:
        def note(record: MachineRecord, found: Verdict) -> None:
            self._announce(found)
            if found.end and self._dry_run:
                self._ended.add(record.machine.id)

        context, purposes = self._context, dict.fromkeys(records, Purpose.ABANDONED)
        self._records += records
        retire(context, purposes, self._snapshot, note, dry_run=self._dry_run)
        self._ended.update([r.machine.id for r in records if r.phase is Phase.ENDED])
        self.result.problems += [
            may_still_be_running(context, r.machine, r.failure) for r in records if r.failure
        ]

    def _announce(self, verdict: Verdict) -> None:
        self.result.verdicts.append(verdict)
        subject, log = verdict.subject, self._context.log
        named = f"the registration {subject.name}" if isinstance(subject, Runner) else subject
        action = ("Would end" if self._dry_run else "Ending") if verdict.end else "Sparing"
        unreadable = isinstance(subject, Machine) and subject.lease is None
        (log.warn if unreadable else log.info)(f"{action} {named}: {verdict.reason}.")

    def _reap_registrations(self, found: Survey) -> None:
        context = self._context
        judge = RegistrationJudge(context, self._snapshot, found, self._ended, self._in_reach)
        repositories = judge.one_repository_a_list(self._covered)
        gather(self._snapshot.runners, repositories)
        for repository in repositories:
            verdicts = judge.verdicts(repository)
            for each in verdicts:
                self._announce(each)
            if not self._dry_run:
                doomed = [v.subject for v in verdicts if v.end and isinstance(v.subject, Runner)]
                removed = {
                    r.name for x in self._records for r in x.runners if not r.claim.registered
                }
                doomed = [runner for runner in doomed if runner.name not in removed]
                theirs = replace(context, github=context.github.of(repository))
                remove_registrations(theirs, doomed, busy_attempts=1)


def _foreign(record: MachineRecord) -> Verdict:
    return Verdict(record.machine, False, f"it belongs to {record.lease.repository}")
