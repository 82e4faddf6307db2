"""Decides how long serve keeps a shared machine that has no runner."""

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.queue_snapshot import QueueSnapshot
from provisioner.lifecycle.supply.record import MachineRecord
from provisioner.lifecycle.supply.seats import Seats

# The machine powers itself off, which can end no job. Serve steps in only if that is this late.
_OVERDUE_S = 60


class WarmMachines:
    def __init__(self, context: Context, queue: QueueSnapshot, seats: Seats) -> None:
        self._clock = context.clock
        self._queue = queue
        self._seats = seats

    def give_up(self, record: MachineRecord) -> str | None:
        """Closes a vacant machine that is of no more use, and returns why."""
        reason = self._why_useless(record)
        return reason if reason and self._seats.close_if_vacant(record) else None

    def _why_useless(self, record: MachineRecord) -> str | None:
        assert record.lease.share is not None
        assert record.offer is not None
        if not self._seats.is_open(record):
            return "it takes no more jobs"
        if run_id := record.lease.share.only_run:
            run = self._queue.runs.get(run_id)
            if run is None or run.is_over:
                return "its run is over"
        vacant_s = self._clock.now() - max(record.vacant_since, record.known_at)
        if vacant_s >= record.offer.source.limits.keep_warm_s + _OVERDUE_S:
            return "no job came within 'keep-warm'"
        return None
