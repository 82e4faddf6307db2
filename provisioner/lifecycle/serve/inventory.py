"""The leased machines of each place, listed in the background so that no place holds up a round."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from provisioner.errors import Denied, InputError, ProvisionerError, explain
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.search import Listing, search_place, under_current_names
from provisioner.model import Machine, Place, Request, State
from provisioner.model.lease import Lease
from provisioner.runtime.threads import spawn

_EVERY_S, _WHILE_IDLE_S = 5, 30
_MACHINES_A_SECOND = 8  # A long listing is read less often.
# After this long, nothing waits any more for a place that cannot be listed.
_LONGEST_BLINDNESS_S = 60
_FALLBACK_WITHIN_S = 5


@dataclass
class _Listed:
    added_at: float
    machines: list[Machine] = field(default_factory=list)
    read_at: float = 0  # This is when the last listing that succeeded was asked for.
    tried_at: float = 0  # The same, for the last that ended in any way.
    asked_at: float = 0
    reading: Future[Listing] | None = None
    denial: ProvisionerError | None = None


class Inventory:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._places: dict[Place, _Listed] = {}
        self._names: Mapping[str, str] = {}

    def know_names(self, by_id: Mapping[str, str]) -> None:
        self._names = by_id
        for listed in self._places.values():
            listed.machines = under_current_names(listed.machines, by_id)

    def cover(self, entries: Iterable[Request]) -> None:
        """Adds the entries' places. None is dropped, since it may still have machines."""
        now = self._context.clock.now()
        new = {source.place: _Listed(now) for entry in entries for source in entry.sources}
        self._places = new | self._places  # A round that is late may be reading the old one.

    def ask(self, *, is_active: bool) -> list[Future[Listing]]:
        """Begins the listings that are due, and returns those that are likely to come soon."""
        now, likely = self._context.clock.now(), []
        for place, listed in self._places.items():
            live = sum(machine.state is not State.ENDED for machine in listed.machines)
            is_fine = listed.read_at >= listed.tried_at
            is_quiet = listed.denial or (is_fine and not is_active)
            every_s = max(_WHILE_IDLE_S if is_quiet else _EVERY_S, live / _MACHINES_A_SECOND)
            if listed.reading is None and now >= listed.asked_at + every_s:
                listed.asked_at = now
                listed.reading = spawn(partial(search_place, self._context, place))
            if listed.reading and is_fine and now < listed.asked_at + _FALLBACK_WITHIN_S:
                likely.append(listed.reading)
        return likely

    def collect(self) -> None:
        """Takes the listings that have arrived. Raises if every place refuses our credentials."""
        for place, listed in self._places.items():
            if listed.reading is None or not listed.reading.done():
                continue
            (machines, error), listed.reading = listed.reading.result(), None
            was_fine, listed.tried_at = listed.read_at >= listed.tried_at, listed.asked_at
            listed.denial = error if isinstance(error, Denied | InputError) else None
            if error is None:
                listed.machines = under_current_names(machines, self._names)
                listed.read_at = listed.asked_at
            elif listed.denial:
                cause, remedy = listed.denial.cause, listed.denial.remedy
                denied = Denied(f"Serve cannot list the machines in {place}. {cause}", remedy)
                if all(each.denial for each in self._places.values()):
                    raise denied
                self._context.log.warn(str(denied))
            elif was_fine:
                self._context.log.info(
                    f"{place} could not be listed; trying again. {explain(error)}"
                )

    def machines(self) -> list[Machine]:
        return [machine for listed in self._places.values() for machine in listed.machines]

    def served(self) -> Iterator[tuple[Machine, Lease]]:
        """Yields the machines that any serve launched, and that have not ended."""
        for machine in self.machines():
            if machine.lease and machine.lease.served_run and machine.state is not State.ENDED:
                yield machine, machine.lease

    def read_at(self, place: Place) -> float:
        return self._places[place].read_at

    def is_known_since(self, moment: float) -> bool:
        """Returns whether each place has been listed since then, or is no longer waited for."""
        is_late = self._context.clock.now() > moment + _LONGEST_BLINDNESS_S
        return is_late or all(e.read_at >= moment or e.denial for e in self._places.values())

    def has_tried_since(self, moment: float, places: Iterable[Place]) -> bool:
        is_late = self._context.clock.now() > moment + _LONGEST_BLINDNESS_S
        return is_late or all(self._places[place].tried_at >= moment for place in places)

    def can_count(self, entry: Request) -> bool:
        """Returns whether enough is known of its places to keep within 'max-machines'."""
        now = self._context.clock.now()
        first, *others = (self._places[source.place] for source in entry.sources)
        return bool(
            first.read_at or first.denial or now > first.added_at + _LONGEST_BLINDNESS_S
        ) and all(each.tried_at or now > each.added_at + _FALLBACK_WITHIN_S for each in others)
