"""How much of serve's paid GPU time was inside jobs, and what sharing would have saved."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import median
from typing import Any

from provisioner.lifecycle.journal import JobHistory, Journal, MachineHistory
from provisioner.model import Market
from provisioner.model.defaults import FOR_AN_ENTRY
from provisioner.model.lease import names_the_run

_WORTH_TELLING = 0.2
_BETWEEN_JOBS_S = 10  # A shared machine takes about this long from one job to the next.


@dataclass(frozen=True)
class _Paid:
    """This is one machine's time, as far as this serve knows its jobs."""

    history: MachineHistory
    began_at: float
    ended_at: float
    jobs: Sequence[JobHistory]

    @property
    def seconds(self) -> float:
        return max(0, self.ended_at - self.began_at)

    @property
    def gpus(self) -> int:
        """A machine whose type was not described counts as one GPU."""
        kind = self.history.offer and self.history.offer.hardware
        return (kind.gpus or bool(kind.model)) if kind else 1

    @property
    def gpus_of_a_job(self) -> float:
        offer, lease = self.history.offer, self.history.machine.lease
        if offer and offer.gpu_of_a_job:
            return offer.gpu_of_a_job.count
        return self.gpus / (lease.share.seats if lease and lease.share else 1)

    def seconds_of(self, job: JobHistory) -> float:
        began_at = max(self.began_at, job.waited_until or math.inf)
        return max(0, min(self.ended_at, job.ended_at or math.inf) - began_at)


def describe_gpu_time(journal: Journal, now: float) -> dict[str, Any]:
    """Returns the record's fields. A lent machine is not paid for, and is left out."""
    jobs: dict[str, list[JobHistory]] = defaultdict(list)
    for job in list(journal.jobs.values()):
        jobs[job.machine_name].append(job)
    paid = [
        _Paid(
            h,
            h.taken_over_at or h.machine.launched_at,
            h.machine.ended_at or h.ended_at or now,
            jobs[h.machine.lease.runner],
        )
        for h in journal.histories
        if h.machine.lease and h.machine.lease.served_run and h.machine.market is not Market.OWN
    ]
    by_entry: dict[str, list[_Paid]] = defaultdict(list)
    for each in filter(_could_have_shared, paid):
        by_entry[each.history.request.label if each.history.request else ""].append(each)
    return {
        "gpu-seconds-paid": round(sum(each.seconds * each.gpus for each in paid)),
        "gpu-seconds-in-jobs": round(
            sum(each.seconds_of(job) * each.gpus_of_a_job for each in paid for job in each.jobs)
        ),
        "savings": list(filter(None, (_saving(*entry) for entry in by_entry.items()))),
    }


def _could_have_shared(paid: _Paid) -> bool:
    """Only a machine that this serve has seen from its launch to a job can be replayed."""
    history = paid.history
    is_allowed = history.request and history.offer and not history.request.allow_forks
    is_unshared = history.offer and not history.offer.source.is_shared
    return bool(is_allowed and is_unshared and paid.jobs and not history.taken_over_at)


def _saving(label: str, machines: Sequence[_Paid]) -> dict[str, Any] | None:
    paid_s = sum(each.seconds for each in machines)
    saved_s = paid_s - _seconds_if_shared(machines)
    if saved_s <= 0 or saved_s < _WORTH_TELLING * paid_s:
        return None
    prices = [each.history.usd_an_hour for each in machines]
    cost = sum(
        (price or 0) * each.seconds / 3600 for price, each in zip(prices, machines, strict=True)
    )
    return {
        "label": label,
        "machine-seconds": round(paid_s),
        "saved-seconds": round(saved_s),
        "saved-usd": None if None in prices else round(cost * saved_s / paid_s, 2),
    }


@dataclass(eq=False)
class _Replayed:
    scope: str
    launched_at: float
    free_at: list[float] = field(default_factory=list)  # This is a heap, with a time for each seat.

    @property
    def ends_at(self) -> float:
        return max(self.free_at) + FOR_AN_ENTRY.keep_warm_s


def _seconds_if_shared(machines: Sequence[_Paid]) -> float:
    """Replays the jobs as serve would have seated them, on no more machines at once than it had."""
    most = _most_at_once(machines)
    boot_s = median(
        (each.jobs[0].waited_until or each.began_at) - each.began_at for each in machines
    )
    live: list[_Replayed] = []
    total_s = 0.0
    for paid in sorted(machines, key=lambda each: each.jobs[0].queued_at or each.began_at):
        job, offer = paid.jobs[0], paid.history.offer
        at, scope = (
            job.queued_at or paid.began_at,
            job.run_id * names_the_run(job.labels, job.run_id),
        )
        while True:
            total_s += sum(m.ends_at - m.launched_at for m in live if m.ends_at <= at)
            live = [machine for machine in live if machine.ends_at > at]
            own = [machine for machine in live if machine.scope == scope]
            # A seat on a machine that is still booting is free too.
            chosen = next((m for m in own if m.free_at[0] <= max(at, m.launched_at + boot_s)), None)
            if chosen is None and len(live) < most:
                live.append(
                    chosen := _Replayed(
                        scope, at, [at + boot_s] * (offer.room_for_jobs if offer else 1)
                    )
                )
            if chosen:
                break
            at = min([*(m.free_at[0] for m in own), *(m.ends_at for m in live)])
        began_at = max(at, chosen.free_at[0])
        heapq.heapreplace(chosen.free_at, began_at + paid.seconds_of(job) + _BETWEEN_JOBS_S)
    return total_s + sum(machine.ends_at - machine.launched_at for machine in live)


def _most_at_once(machines: Sequence[_Paid]) -> int:
    changes = sorted(c for each in machines for c in ((each.began_at, 1), (each.ended_at, -1)))
    return max(1, *accumulate(change for _, change in changes))
