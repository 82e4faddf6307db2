"""Undoing a start: machines first, then registrations."""

import time
from collections import defaultdict
from concurrent.futures import wait
from contextlib import suppress

from provisioner.errors import ProvisionerError
from provisioner.github.client import RunnerBusy
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.fleet.leftovers import may_still_be_running, stop_command
from provisioner.lifecycle.fleet.search import search_place
from provisioner.lifecycle.fleet.sparing import SparingJudge
from provisioner.lifecycle.fleet.termination import terminate
from provisioner.lifecycle.start.claim import Claim
from provisioner.lifecycle.start.ledger import Ledger
from provisioner.lifecycle.start.registrar import Registrar
from provisioner.model import Area, Machine, Place, TerminationFailure
from provisioner.model.selection import Selection, UnnamedMachines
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
    return _end(context, ledger, [m for m in ledger.live(place) if m.id not in keep])


def _end(context: Context, ledger: Ledger, machines: list[Machine]) -> list[TerminationFailure]:
    failed = terminate(context, machines)
    ledger.ended(machine for machine in machines if machine.id not in failed)
    return list(failed.values())


class Rollback:
    def __init__(self, context: Context, ledger: Ledger, registrar: Registrar | None) -> None:
        self._context = context
        self._ledger = ledger
        self._registrar = registrar
        self._reasons: dict[str, str] = {}
        self._put_off: set[Claim] = set()
        # A machine for a command has no runner that anyone else could be using.
        everything = Selection(area=Area(()), rest=UnnamedMachines.END, force=registrar is None)
        self._sparing = SparingJudge(context, everything, ledger.last_seen)

    def run(self) -> None:
        """Removes what the closed ledger holds. Whatever it cannot remove stays in the ledger."""
        places, running = self._ledger.places(), self._ledger.running_as()
        claims: dict[Place | None, list[Claim]] = defaultdict(list)
        for claim in self._ledger.claims():
            claims[running[claim.name].place if claim.name in running else None].append(claim)
        known = dict(zip(places, spawn_each(self._end, places), strict=True))

        def follow_up(place: Place) -> None:
            wait([known[place]])
            revocations = spawn_each(self._revoke, claims[place])
            self._search(place)
            wait(revocations)

        searches = spawn_each(follow_up, places)
        wait(known.values(), timeout=_HEAD_START_S)
        wait([*spawn_each(self._revoke, claims[None]), *searches])
        # The searches may since have ended machines whose registrations had to stay.
        wait(spawn_each(self._revoke, list(self._put_off)))

    def leftovers(self) -> str:
        """Returns what a person must know about whatever remains, or nothing."""
        context, claims = self._context, self._ledger.claims()
        lines = [
            may_still_be_running(
                context, machine, self._reasons.get(machine.id, "time ran out"), stop_follows=True
            )
            for machine in self._ledger.live()
        ]
        spared = self._ledger.spared()
        lines += [f"Spared {machine}: {reason}." for machine, reason in spared]
        if places := sorted({claim.unsettled for claim in claims if claim.unsettled}):
            lead = context.settings.front_end.choose(
                action="the stop step ends it, or run", command="end it with"
            )
            lines.append(
                "A launch got no answer, and no machine of it was found. If there is one, "
                f"{lead}: {stop_command(context.settings, places)}"
            )
        in_use = {machine.lease.runner for machine, _ in spared if machine.lease}
        if names := [c.name for c in claims if c.registered and c.name not in in_use]:
            lines.append(f"Registrations that may remain, for stop to remove: {', '.join(names)}.")
        return "\n".join(lines)

    def _end(self, place: Place) -> None:
        for decisions in self._sparing.decide(self._ledger.live(place)):
            for machine, reason in decisions.items():
                if reason:
                    self._ledger.spare(machine, reason)
                    self._context.journal.note(machine, f"was spared: {reason}")
            doomed = [machine for machine, reason in decisions.items() if not reason]
            for failure in _end(self._context, self._ledger, doomed):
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
        # The registration of a machine that may be running is how stop learns of it.
        if self._registrar is None or claim.name in self._ledger.running_as():
            self._put_off.add(claim)
            return
        retry = retrying(self._context.clock, attempts=5, on=RunnerBusy, longest_pause_s=2)
        with suppress(ProvisionerError):
            retry(self._registrar.revoke, claim, FEW_TRIES)
            while claim.registered:  # Its registration is still under way.
                time.sleep(_THREAD_POLL_S)
                retry(self._registrar.revoke, claim, FEW_TRIES)
