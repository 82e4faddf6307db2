"""Ends the machines that the rule allows, without ending one that has just been given a job.

It removes their runners, waits, reads the jobs again, and only then terminates. GitHub refuses to
remove a runner that it knows to be busy. But it can remove one that it has just given a job, and
then only the job's record shows that, some time later.

Stop, start and the rollback have a time budget, so they read again at once. Serve takes the same
steps across its rounds.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

from provisioner.errors import Denied, ProvisionerError, explain
from provisioner.github.client import RunnerBusy
from provisioner.github.transport import FEW_TRIES, RetryPolicy
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.rule import Basis, Purpose, Verdict, verdict
from provisioner.lifecycle.ending.snapshot import LONGEST_WAIT_S, Snapshot
from provisioner.lifecycle.ending.termination import end
from provisioner.lifecycle.supply.record import MachineRecord, Phase, by_repository
from provisioner.runtime.threads import gather, spawn

# GitHub gets this long for each of its two answers, and then whatever is certain is ended.
ANSWER_WITHIN_S = 2.0
ASSIGNMENT_LAG_S = 90
# GitHub's limits slow a long list of removals, and the first machines need not wait for the last.
_BATCH = 200

Announce = Callable[[MachineRecord, Verdict], None]


def retire(
    context: Context,
    machines: Mapping[MachineRecord, Purpose],
    snapshot: Snapshot,
    announce: Announce,
    *,
    dry_run: bool = False,
    before_ending: Callable[[list[MachineRecord]], object] = lambda _: None,
) -> None:
    """Announces one verdict for each machine, and carries it out. The records tell the result."""
    in_use = []
    for verdicts in _Retirement(context, machines, snapshot, dry_run).verdicts():
        for record, decided in verdicts.items():
            announce(record, decided)
        in_use += [r for r in verdicts if r.has_seats and verdicts[r].basis is Basis.JOB]
        if (doomed := [record for record in verdicts if verdicts[record].end]) and not dry_run:
            before_ending(doomed)
            end(context, doomed)
    given_up = [record for record in in_use if machines[record] is Purpose.GIVEN_UP and not dry_run]
    gather(partial(_remove_idle_runners, context, snapshot), given_up)


def _remove_idle_runners(context: Context, snapshot: Snapshot, record: MachineRecord) -> None:
    """A shared machine that was spared for one job must not then wait for others."""
    taken = snapshot.facts(record.lease.repository).by_runner
    idle = [r for r in record.runners if not r.is_busy and r.name not in taken]
    with suppress(ProvisionerError):
        drain(context, MachineRecord(machine=record.machine, runners=idle), FEW_TRIES)


def drain(context: Context, record: MachineRecord, retries: RetryPolicy) -> None:
    """Removes the machine's runners, so that no job can arrive. A refusal makes it busy."""
    github = context.github.of(record.lease.repository)
    for runner in record.runners:
        if (listed := runner.listed) is None or record.phase is Phase.ENDED:
            continue
        runner.is_removed = True  # It may be, even if no answer comes.
        try:
            github.remove(listed.id, retries)
        except RunnerBusy:
            runner.is_removed = False
            known = {each.name: each.listed for each in record.runners if each.listed}
            record.see_runners(
                known | {listed.name: replace(listed, busy=True)}, context.clock.now()
            )
            return
        runner.claim.mark_unregistered()
        context.log.info(f"Removed the registration {runner.name}.")
    now = context.clock.now()
    # A shared machine forgets the runners whose jobs it has seen to their end.
    may_have_a_job = record.may_have_been_online and bool(record.runners or record.is_found)
    record.quiet_at = now + (ASSIGNMENT_LAG_S if may_have_a_job else 0)
    record.become(Phase.DRAINING, now)


class _Retirement:
    def __init__(
        self,
        context: Context,
        machines: Mapping[MachineRecord, Purpose],
        snapshot: Snapshot,
        dry_run: bool,
    ) -> None:
        self._context = context
        self._purposes = machines
        self._snapshot = snapshot
        self._dry_run = dry_run
        self._left = dict.fromkeys(machines)

    def verdicts(self) -> Iterator[dict[MachineRecord, Verdict]]:
        """Yields the verdicts in batches, each of which is carried out before the next."""
        yield self._take(lambda _, found: found.basis is Basis.MACHINE)
        if not self._left:
            return
        began = time.monotonic()
        reading = spawn(partial(self._snapshot.read, {r: self._purposes[r] for r in self._left}))
        if not self._await(reading, ANSWER_WITHIN_S):
            certain = self._take(lambda _, found: found.end and found.basis is not Basis.SILENCE)
            self._warn_of_silence(certain, ANSWER_WITHIN_S)
            yield certain
            if self._left:
                self._await(reading, began + LONGEST_WAIT_S - time.monotonic())
        self._warn_of_silence(self._left, time.monotonic() - began)
        yield self._take(lambda record, found: not (found.end and self._must_drain(record)))
        while batch := list(self._left)[:_BATCH]:
            yield self._confirm(batch)

    def _judge(self, records: Iterable[MachineRecord]) -> dict[MachineRecord, Verdict]:
        verdicts: dict[MachineRecord, Verdict] = {}
        for repository, own in by_repository(records).items():
            facts = self._snapshot.facts(repository)
            verdicts |= {record: verdict(record, facts, self._purposes[record]) for record in own}
        return verdicts

    def _take(
        self, is_final: Callable[[MachineRecord, Verdict], bool]
    ) -> dict[MachineRecord, Verdict]:
        final = {r: found for r, found in self._judge(self._left).items() if is_final(r, found)}
        self._left = {record: None for record in self._left if record not in final}
        return final

    def _must_drain(self, record: MachineRecord) -> bool:
        if self._dry_run or record.phase in (Phase.BUSY, Phase.HELD):
            return False
        if not self._snapshot.has_time_budget:
            return bool(record.runner_names)  # Someone else may have only just removed them.
        if self._purposes[record].needs_proof:
            return any(runner.listed for runner in record.runners)
        # An offline runner gets no job, and it is a trace of its machine if that cannot be ended.
        return record.is_up

    def _confirm(self, batch: list[MachineRecord]) -> dict[MachineRecord, Verdict]:
        kept = dict.fromkeys(batch, "GitHub gave no answer in time.")

        def remove_runners(record: MachineRecord) -> None:
            try:
                drain(self._context, record, FEW_TRIES)
            except Denied:  # No later try would be allowed either.
                record.quiet_at = self._context.clock.now()
            except ProvisionerError as error:
                kept[record] = str(error)
                return
            del kept[record]

        def read_again() -> None:
            gather(remove_runners, batch)
            if not self._snapshot.has_time_budget:
                self._wait_for_late_jobs(batch)
            self._snapshot.read_jobs_again(batch)

        needs_proof = any(self._purposes[record].needs_proof for record in batch)
        self._await(spawn(read_again), LONGEST_WAIT_S if needs_proof else ANSWER_WITHIN_S)
        verdicts = self._judge(batch)
        for record, found in verdicts.items():
            del self._left[record]
            if found.end and self._purposes[record].needs_proof and (why := kept.get(record)):
                self._context.log.warn(f"A machine whose runner cannot be removed is kept. {why}")
                reason = f"{found.reason}, but its runner could not be removed"
                verdicts[record] = Verdict(record.machine, False, reason, Basis.SILENCE)
        return verdicts

    def _wait_for_late_jobs(self, batch: list[MachineRecord]) -> None:
        clock = self._context.clock
        if (left_s := max(record.quiet_at for record in batch) - clock.now()) > 0:
            self._context.log.waiting("Waiting in case a runner had just got a job")
            clock.sleep(left_s)

    def _await(self, work: Future[None], budget_s: float) -> bool:
        if not self._snapshot.has_time_budget:
            work.result()
        # After a signal, the rest of the time is needed for ending machines.
        if not self._context.interrupt.wait(work, grace_s=ANSWER_WITHIN_S, timeout_s=budget_s):
            return False
        if error := work.exception():  # Not even a bug in reading may keep a machine running.
            self._snapshot.failure = ProvisionerError(explain(error))
        return True

    def _warn_of_silence(self, records: Iterable[MachineRecord], waited_s: float) -> None:
        names = {name for record in records for name in record.runner_names}
        cause = str(self._snapshot.failure or "")
        if not cause and names - self._snapshot.looked_up and self._context.settings.token:
            cause = f"It did not answer within {waited_s:.0f} s."
        if cause and names and self._snapshot.has_time_budget:
            self._context.log.warn(f"GitHub could not say which machines are in use. {cause}")
