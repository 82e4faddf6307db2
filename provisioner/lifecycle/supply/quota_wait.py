"""Waiting for a quota that our own machines hold while they shut down.

Without this, the machine that replaces a bad one, or the start that follows a stop, would fail with
the advice to raise a quota that is large enough.
"""

import threading
from collections.abc import Mapping

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.termination import terminate
from provisioner.lifecycle.search import search_place
from provisioner.model import Machine, Offer, Place, Refusal, State

PAUSE_S = 10
LONGEST_WAIT_S = 600
# A listing can lag, so a machine that this start ended counts as shutting down for this long.
_JUST_ENDED_S = 60


def free_quota(context: Context, place: Place, refusal: Refusal) -> None:
    """Deletes our own stopped machines if they hold the quota that refused a launch.

    They can do no more work, and would otherwise hold it until a stop or a reap came.
    """
    quota = refusal.quota
    if quota is None or not quota.is_held_when_stopped:
        return
    stopped = [
        machine
        for machine in search_place(context, place).machines
        if machine.state is State.STOPPED
        and not machine.shutting_down
        and machine.lease
        and context.settings.acts_for(machine.lease.repository)
        and quota.used_by(machine)
    ]
    for machine in stopped:
        context.journal.note(machine, "had stopped, and held a quota that this launch needs")
    terminate(context, stopped)


class QuotaWait:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._began_at: float | None = None
        self._listings: dict[Place, list[Machine]] = {}  # These are read once in each round.
        self._gone: set[str] = set()  # These had already gone before this round's launches.
        self._stopping: dict[str, Machine] = {}  # These were shutting down in the round before.

    def begin_round(self) -> None:
        listed = [machine for machines in self._listings.values() for machine in machines]
        self._stopping = {m.id: m for m in listed if self._is_shutting_down(m)}
        self._gone.update(m.id for m in listed if _has_gone(m) and m.id not in self._stopping)
        self._listings = {}

    def holders(self, refused: Mapping[Offer, Refusal]) -> list[Machine]:
        """Returns the leased machines whose end may free a quota that was refused in this round.

        One that has gone still counts once, since it may have gone only after the refusal.
        """
        quotas = {(o.place, r.quota) for o, r in refused.items() if r.quota and not r.permanent}
        found = {
            machine.id: machine
            for place, quota in quotas
            for machine in [*self._stopping.values(), *self._listing(place)]
            if machine.place == place and quota.used_by(machine) and self._may_free(machine)
        }
        return list(found.values())

    def has_time_left(self) -> bool:
        """Returns whether the wait may go on. Its time runs from the first call of this method."""
        now = self._context.clock.now()
        self._began_at = self._began_at or now
        return now < self._began_at + LONGEST_WAIT_S

    def _may_free(self, machine: Machine) -> bool:
        newly_gone = _has_gone(machine) and machine.id not in self._gone
        return newly_gone or machine.id in self._stopping or self._is_shutting_down(machine)

    def _is_shutting_down(self, machine: Machine) -> bool:
        since = self._context.clock.now() - _JUST_ENDED_S
        ended = (a for a in self._context.journal.histories if (a.ended_at or 0) > since)
        return machine.shutting_down or any(a.machine.id == machine.id for a in ended)

    def _listing(self, place: Place) -> list[Machine]:
        with self._lock:
            if place not in self._listings:
                self._listings[place] = search_place(self._context, place).machines
            return self._listings[place]


def _has_gone(machine: Machine) -> bool:
    return machine.state in (State.ENDED, State.STOPPED) and not machine.shutting_down
