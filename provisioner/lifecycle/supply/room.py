"""Ends a held machine when a job can get none because of it."""

import threading
from collections.abc import Callable, Collection
from itertools import chain

from provisioner.lifecycle.context import Context
from provisioner.lifecycle.ending.held import IN_THE_WAY, Holds
from provisioner.lifecycle.ending.termination import end
from provisioner.lifecycle.search import search_place
from provisioner.model import Machine, Market, Place
from provisioner.runtime.threads import gather

_LOOK_EVERY_S = 30
# A cloud's machine keeps its quota for about this long, and no second one is ended meanwhile.
_SHUTTING_DOWN_S = 180


class Room:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._due_at: dict[Place, float] = {}

    def make(
        self, places: Collection[Place], is_in_the_way: Callable[[Machine], bool]
    ) -> Machine | None:
        """Ends the oldest held machine of ours that is in the way, and returns it."""
        context = self._context
        with self._lock:
            now = context.clock.now()
            due = {place for place in places if now >= self._due_at.get(place, 0)}
            listings = gather(lambda place: search_place(context, place).machines, due)
            ours = [
                machine
                for machine in chain.from_iterable(listings)
                if machine.lease and context.settings.acts_for(machine.lease.repository)
            ]
            if not (held := Holds(context).held_among(filter(is_in_the_way, ours))):
                self._due_at |= dict.fromkeys(due, now + _LOOK_EVERY_S)
                return None
            machine = held[0].machine
            context.log.info(f"The hold of {machine} is over: {IN_THE_WAY}.")
            end(context, held[:1])
            if machine.market is not Market.OWN:
                self._due_at |= dict.fromkeys(due, now + _SHUTTING_DOWN_S)
            return None if held[0].failure else machine
