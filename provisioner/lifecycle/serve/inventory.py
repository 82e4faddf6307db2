"""The leased machines of each place, listed in the background so that no place holds up a round."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from provisioner.errors import Denied, InputError, explain
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.search import Listing, search_place
from provisioner.model import Machine, Place, State
from provisioner.runtime.threads import spawn

_EVERY_S, _WHILE_IDLE_S = 5, 30
_MACHINES_A_SECOND = 8  # A long listing is read less often.
# After this long, a place that cannot be listed no longer keeps its entries from launching.
_LONGEST_BLINDNESS_S = 60


@dataclass
class _Listed:
    machines: list[Machine] = field(default_factory=list)
    read_at: float = 0  # This is when the last listing that succeeded was asked for.
    tried_at: float = 0  # The same, for the last that ended in any way.
    asked_at: float = 0
    reading: Future[Listing] | None = None


class Inventory:
    def __init__(self, context: Context, places: Iterable[Place]) -> None:
        self._context = context
        self._began_at = context.clock.now()
        self._places = {place: _Listed() for place in places}

    def ask(self, *, is_active: bool) -> None:
        """Begins the listings that are due."""
        now = self._context.clock.now()
        for place, listed in self._places.items():
            live = sum(machine.state is not State.ENDED for machine in listed.machines)
            is_quiet = not is_active and listed.read_at >= listed.asked_at
            every_s = max(_WHILE_IDLE_S if is_quiet else _EVERY_S, live / _MACHINES_A_SECOND)
            if listed.reading is None and now >= listed.asked_at + every_s:
                listed.asked_at = now
                listed.reading = spawn(partial(search_place, self._context, place))

    def under_way(self) -> list[Future[Listing]]:
        return [listed.reading for listed in self._places.values() if listed.reading]

    def collect(self) -> None:
        """Takes the listings that have arrived. Raises if our credentials were refused."""
        for place, listed in self._places.items():
            if listed.reading is None or not listed.reading.done():
                continue
            (machines, error), listed.reading = listed.reading.result(), None
            was_fine, listed.tried_at = listed.read_at >= listed.tried_at, listed.asked_at
            if isinstance(error, Denied | InputError):
                raise Denied(
                    f"Serve cannot list the machines in {place}. {error.cause}", error.remedy
                )
            if error is None:
                listed.machines, listed.read_at = machines, listed.asked_at
            elif was_fine:
                self._context.log.info(
                    f"{place} could not be listed; trying again. {explain(error)}"
                )

    def machines(self) -> list[Machine]:
        return [machine for listed in self._places.values() for machine in listed.machines]

    def read_at(self, place: Place | None = None) -> float:
        """Returns when the place was last listed, or else the earliest such time of any place."""
        return min(each.read_at for name, each in self._places.items() if place in (None, name))

    def has_tried_since(self, moment: float, places: Iterable[Place]) -> bool:
        return all(self._places[place].tried_at >= moment for place in places)

    def can_count(self, places: Iterable[Place]) -> bool:
        """Returns whether enough is known of these places to keep within 'max-machines'."""
        has_waited = self._context.clock.now() > self._began_at + _LONGEST_BLINDNESS_S
        return has_waited or all(self._places[place].read_at for place in places)
