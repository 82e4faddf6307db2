"""Undoing a start: machines first, then registrations."""

import time
from concurrent.futures import wait
from contextlib import suppress

from provisioner.errors import ProvisionerError
from provisioner.github.client import RunnerBusy
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.leftovers import may_still_be_running, stop_command
from provisioner.lifecycle.fleet.search import search_place
from provisioner.lifecycle.fleet.termination import terminate
from provisioner.lifecycle.start.claim import Claim
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.registrar import Registrar
from provisioner.model import Place, TerminationFailure
from provisioner.runtime.retry import retrying
from provisioner.runtime.threads import spawn_each

# Waits for other threads are in real time, whatever the clock is.
_THREAD_POLL_S = 0.5
_HEAD_START_S = 3
# A machine whose launch got no reply can take a few seconds to be listed.
_SEARCHES = 4


def end_machines(
    context: Context, ledger: Ledger, place: Place, keep: frozenset[str] = frozenset()
) -> list[TerminationFailure]:
    machines = [machine for machine in ledger.live(place) if machine.id not in keep]
    failed = terminate(context, machines)
    ledger.ended(machine for machine in machines if machine.id not in failed)
    return list(failed.values())


class Rollback:
    def __init__(self, context: Context, ledger: Ledger, registrar: Registrar | None) -> None:
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._reasons: dict[str, str] = {}

    def run(self) -> None:
        """Removes what the closed ledger holds. Whatever it cannot remove stays in the ledger."""
        places = self._ledger.places()
        known = dict(zip(places, spawn_each(self._end, places), strict=True))

        def follow_up(place: Place) -> None:
            wait([known[place]])
            self._search(place)

        searches = spawn_each(follow_up, places)
        wait(known.values(), timeout=_HEAD_START_S)
        wait([*spawn_each(self._revoke, self._ledger.claims()), *searches])

    def leftovers(self) -> str:
        """Returns what a person must know about whatever remains, or nothing."""
        context, claims = self._context, self._ledger.claims()
        lines = [
            may_still_be_running(
                context, machine, self._reasons.get(machine.id, "time ran out"), stop_follows=True
            )
            for machine in self._ledger.live()
        ]
        if places := sorted({claim.unsettled for claim in claims if claim.unsettled}):
            lines.append(
                "A launch got no answer, and no machine of it was found. If there is one, the "
                f"stop step ends it, or run: {stop_command(context.settings, places)}"
            )
        if names := [claim.name for claim in claims if claim.registered]:
            lines.append(f"Registrations that may remain, for stop to remove: {', '.join(names)}.")
        return "\n".join(lines)

    def _end(self, place: Place) -> None:
        for failure in end_machines(self._context, self._ledger, place):
            self._reasons[failure.machine.id] = failure.reason

    def _search(self, place: Place) -> None:
        """Ends what the launches that were under way, or unanswered, turn out to have made."""
        context, searches = self._context, 0
        while True:
            for machine in search_place(context, place, context.settings.run).machines:
                self._ledger.add(machine)
            # This is read first, because a launch that is settled by now has its machine in the
            # ledger.
            unsettled = [claim for claim in self._ledger.claims() if claim.unsettled == place]
            under_way = any(claim.calling for claim in unsettled)
            if any(machine.id not in self._reasons for machine in self._ledger.live(place)):
                self._end(place)
            if under_way:
                time.sleep(_THREAD_POLL_S)
            elif unsettled and (searches := searches + 1) < _SEARCHES:
                context.clock.sleep(1)
            else:
                return

    def _revoke(self, claim: Claim) -> None:
        if self._registrar is None:
            return
        retry = retrying(self._context.clock, attempts=5, on=RunnerBusy, longest_pause_s=2)
        with suppress(ProvisionerError):
            retry(self._registrar.revoke, claim, FEW_TRIES)
            while claim.registered:  # Its registration is still under way.
                time.sleep(_THREAD_POLL_S)
                retry(self._registrar.revoke, claim, FEW_TRIES)
