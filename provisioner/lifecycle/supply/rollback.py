"""Undoing what a ledger holds: its machines, and then the registrations that remain."""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from typing import TypeVar

from provisioner.errors import InputError, ProvisionerError, explain
from provisioner.github.client import RunnerBusy
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.leftovers import may_still_be_running, stop_command
from provisioner.lifecycle.ending.registrations import revoke
from provisioner.lifecycle.ending.retire import retire
from provisioner.lifecycle.ending.rule import Purpose, Verdict
from provisioner.lifecycle.ending.snapshot import Snapshot
from provisioner.lifecycle.search import search_place
from provisioner.lifecycle.supply.claim import Claim
from provisioner.lifecycle.supply.ledger import Ledger
from provisioner.lifecycle.supply.record import MachineRecord
from provisioner.model import Place
from provisioner.runtime.retry import retrying
from provisioner.runtime.signals import GRACE_S
from provisioner.runtime.threads import spawn_each

# Waits for other threads are in real time, whatever the clock is.
_THREAD_POLL_S = 0.5
_HEAD_START_S = 3
# A machine whose launch got no reply can take a few seconds to be listed.
_SEARCHES = 4


T = TypeVar("T")


def all_or_nothing(
    context: Context,
    ledger: Ledger,
    rounds: Callable[[], T],
    announce: Callable[[T], None] = lambda _: None,
) -> T:
    try:
        result = context.interrupt.run("Start", rounds)
        # A start that is cancelled just as it succeeds must be rolled back too.
        context.interrupt.check("Start")
        context.interrupt.run("Start", lambda: announce(result))
    except BaseException as error:
        ledger.close()
        aftermath = _roll_back(context, ledger)
        if not isinstance(error, Exception):  # A program's own exit stays what it is.
            context.log.info(aftermath.strip())
            raise
        is_bad_input = isinstance(error, InputError) and not ledger.places()
        cause, remedy = explain(error), ""
        if isinstance(error, ProvisionerError):
            cause, remedy = error.cause, error.remedy
        if remedy:
            remedy += aftermath
        else:
            cause += aftermath
        raise (InputError if is_bad_input else ProvisionerError)(cause, remedy) from error
    return result


def _roll_back(context: Context, ledger: Ledger) -> str:
    """Returns the lines that tell the user what is left, to be added to the error."""
    if not ledger.claims():
        return ""
    context.log.info("Start did not succeed; removing what it made.")
    context.log.waiting("Rolling back")
    rollback = Rollback(context, ledger)
    # However the rollback ends, the ledger still holds whatever it did not remove.
    with suppress(Exception):
        context.interrupt.run("The rollback", rollback.run, grace_s=GRACE_S)
    return "\n" + (rollback.leftovers() or "Nothing was left running.")


class Rollback:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context = context
        self._ledger = ledger
        self._snapshot = Snapshot(context, has_time_budget=True)
        self._put_off: set[Claim] = set()

    def run(self) -> None:
        """Removes what the closed ledger holds. Whatever it cannot remove stays in the ledger."""
        places, running = self._ledger.places(), self._ledger.running_as()
        claims: dict[Place | None, list[Claim]] = defaultdict(list)
        for claim in self._ledger.claims():
            claims[running[claim.name].machine.place if claim.name in running else None].append(
                claim
            )
        for record in self._ledger.live():
            record.failure = ""  # It is tried once more.
            record.why_not_held = "nothing looks after it any more"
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
                context, record.machine, record.failure or "time ran out", stop_follows=True
            )
            for record in self._ledger.live()
        ]
        spared = self._ledger.spared()
        lines += [f"Spared {record.machine}: {record.spared_for}." for record in spared]
        if places := sorted({claim.unsettled for claim in claims if claim.unsettled}):
            lead = context.settings.front_end.choose(
                action="the stop step ends it, or run", command="end it with"
            )
            lines.append(
                "A launch got no answer, and no machine of it was found. If there is one, "
                f"{lead}: {stop_command(context.settings, places)}"
            )
        in_use = {name for record in spared for name in record.runner_names}
        if names := [c.name for c in claims if c.registered and c.name not in in_use]:
            lines.append(f"Registrations that may remain, for stop to remove: {', '.join(names)}.")
        return "\n".join(lines)

    def _end(self, place: Place) -> None:
        machines = [record for record in self._ledger.live(place) if not record.failure]
        retire(self._context, dict.fromkeys(machines, Purpose.GIVEN_UP), self._snapshot, self._note)

    def _note(self, record: MachineRecord, verdict: Verdict) -> None:
        if not verdict.end:
            record.spared_for = verdict.reason
            self._context.journal.note(record.machine, f"was spared: {verdict.reason}")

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
            self._end(place)
            if under_way:
                time.sleep(_THREAD_POLL_S)
            elif unsettled and (searches := searches + 1) < _SEARCHES:
                context.clock.sleep(1)
            else:
                return

    def _revoke(self, claim: Claim) -> None:
        # The registration of a machine that may be running is how stop learns of it.
        if claim.name in self._ledger.running_as():
            self._put_off.add(claim)
            return
        retry = retrying(self._context.clock, attempts=5, on=RunnerBusy, longest_pause_s=2)
        with suppress(ProvisionerError):
            retry(revoke, self._context, claim, FEW_TRIES)
            while claim.registered:  # Its registration is still under way.
                time.sleep(_THREAD_POLL_S)
                retry(revoke, self._context, claim, FEW_TRIES)
