"""The reaper's verdicts, and carrying them out."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import chain, compress

from provisioner.errors import Interrupted, ProvisionerError
from provisioner.github.records import Runner
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.leftovers import may_still_be_running
from provisioner.lifecycle.fleet.registrations import remove_registrations
from provisioner.lifecycle.fleet.search import Survey, survey
from provisioner.lifecycle.fleet.termination import terminate
from provisioner.lifecycle.reap.facts import GitHubFacts
from provisioner.lifecycle.reap.finished_runs import RunJudge
from provisioner.lifecycle.reap.orphans import RegistrationJudge
from provisioner.lifecycle.reap.queue import StrandedJob, check_queue
from provisioner.lifecycle.reap.served import ServedJudge
from provisioner.lifecycle.reap.stranded import RunnerSupply
from provisioner.lifecycle.reap.verdict import Verdict
from provisioner.model import Area, Machine, Place, State
from provisioner.model.lease import Lease
from provisioner.model.selection import ReapOptions
from provisioner.runtime.clock import format_duration
from provisioner.runtime.signals import GRACE_S
from provisioner.runtime.threads import gather

# The machine's own deadline gets the first chance, and clocks may differ.
EXPIRY_GRACE_S = 300


@dataclass
class ReapResult:
    verdicts: list[Verdict] = field(default_factory=list)
    queued: list[StrandedJob] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Any one of these fails the command.


def reap(context: Context, asked: ReapOptions) -> ReapResult:
    reaper = _Reaper(context, asked.all_repositories, asked.dry_run)

    def work() -> None:
        reaper.check_queue(reaper.run(asked.area), asked.labels, asked.rescue)

    try:
        context.interrupt.run("Reap", work, grace_s=0 if asked.dry_run else GRACE_S)
    except Interrupted as error:
        reaper.result.problems.append(str(error))
    return reaper.result


class _Reaper:
    def __init__(self, context: Context, all_repositories: bool, dry_run: bool) -> None:
        self._context = context
        self._all_repositories = all_repositories
        self._dry_run = dry_run
        self._facts = GitHubFacts(context)
        self._by_run = RunJudge(context, self._facts, dry_run)
        self._served = ServedJudge(context, self._facts, dry_run)
        self._undecided: list[tuple[Machine, Lease]] = []
        self._strangers: list[tuple[Machine, Lease]] = []
        self._former_names: set[str] = set()
        self._ended: set[str] = set()
        self.result = ReapResult()

    def run(self, area: Area) -> Survey:
        context = self._context
        # Machines are listed before runs are read, so no machine is newer than its run's state.
        found = survey(context, area, self._judge_by_lease)
        self.result.problems += found.problems
        self._judge_strangers()
        gather(self._name_what_is_left, found.searched)
        if context.settings.token is None:
            lack = "Without GitHub" if context.settings.why_no_token else "With no GitHub token"
            context.log.warn(f"{lack}, machines are reaped by expiry only.")
            self._carry_out([Verdict(m, False, "it has not expired") for m, _ in self._undecided])
        else:
            context.log.waiting("Reading runs")
            served = [item for item in self._undecided if item[1].served_run]
            of_runs = [item for item in self._undecided if not item[1].served_run]
            for verdicts in chain(self._by_run.verdicts(of_runs), self._served.verdicts(served)):
                self._carry_out(verdicts)
            self._reap_registrations(found)
        machines = [v for v in self.result.verdicts if isinstance(v.subject, Machine)]
        context.log.info(
            f"Searched {', '.join(map(str, found.searched)) or 'no region'}. Machines "
            f"{'to end' if self._dry_run else 'ended'}: {len(self._ended)}. "
            f"Spared: {sum(not verdict.end for verdict in machines)}."
        )
        return found

    def check_queue(self, found: Survey, labels: Collection[str], rescue: bool) -> None:
        settings = self._context.settings
        if not settings.repository or not (settings.token or settings.workflow_token):
            return
        leases = {m: m.lease for m in found.machines if m.lease}
        runners = self._facts.runners(settings.repository) if settings.token else None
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
        self.result.queued = check_queue(
            self._context,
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
        is_ours = lease.belongs_to(self._context.settings.repository)
        return self._all_repositories or is_ours or lease.repository.lower() in self._former_names

    def _judge_by_lease(self, machines: list[Machine]) -> None:
        """Judges by the lease alone where that is enough, without waiting for anything else."""
        verdicts = []
        for machine in machines:
            lease = machine.lease
            if machine.state is State.ENDED:
                continue
            if lease is None:
                verdicts.append(Verdict(machine, False, machine.lease_problem))
            elif self._overdue_s(lease) > EXPIRY_GRACE_S:
                if self._in_reach(lease):
                    verdicts.append(self._expired(machine, lease))
                else:
                    self._strangers.append((machine, lease))
            elif not self._in_reach(lease):
                verdicts.append(_foreign(machine, lease))
            elif machine.state is State.STOPPED and not machine.holds_results:
                verdicts.append(Verdict(machine, True, "it is stopped"))
            else:
                self._undecided.append((machine, lease))
        self._carry_out(verdicts)

    def _judge_strangers(self) -> None:
        """Judges the expired machines of other repositories, which may be ours by a former name."""
        names = sorted({lease.repository.lower() for _, lease in self._strangers})
        self._former_names = set(compress(names, gather(self._facts.is_former_name, names)))
        self._carry_out(
            [
                self._expired(machine, lease) if self._in_reach(lease) else _foreign(machine, lease)
                for machine, lease in self._strangers
            ]
        )

    def _overdue_s(self, lease: Lease) -> float:
        return self._context.clock.now() - lease.expires.timestamp()

    def _expired(self, machine: Machine, lease: Lease) -> Verdict:
        reason = f"its lease expired {format_duration(self._overdue_s(lease))} ago"
        return Verdict(machine, True, reason)

    def _carry_out(self, verdicts: list[Verdict]) -> None:
        doomed: dict[Place, list[Machine]] = defaultdict(list)
        for verdict in verdicts:
            self._announce(verdict)
            if verdict.end and isinstance(verdict.subject, Machine):
                doomed[verdict.subject.place].append(verdict.subject)
        gather(self._end, doomed.values())

    def _end(self, machines: list[Machine]) -> None:
        failed = {} if self._dry_run else terminate(self._context, machines)
        self._ended.update([machine.id for machine in machines if machine.id not in failed])
        self.result.problems += [
            may_still_be_running(self._context, failure.machine, failure.reason)
            for failure in failed.values()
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
        judge = RegistrationJudge(context, self._facts, found, self._ended, self._in_reach)
        for repository in judge.one_repository_a_list():
            verdicts = judge.verdicts(repository)
            for verdict in verdicts:
                self._announce(verdict)
            if not self._dry_run:
                doomed = [v.subject for v in verdicts if v.end and isinstance(v.subject, Runner)]
                removed = self._by_run.removed | self._served.removed
                doomed = [runner for runner in doomed if runner.name not in removed]
                theirs = replace(context, github=context.github.of(repository))
                remove_registrations(theirs, doomed, busy_attempts=1)


def _foreign(machine: Machine, lease: Lease) -> Verdict:
    return Verdict(machine, False, f"it belongs to {lease.repository}")
