"""Keeps an entry to its 'max-machines' and its holds across repositories, and says who is next.

The repository with the fewest of the entry's machines goes first, and among equals, the one whose
last launch is the oldest. Repositories and entries are known here by their names in lower case.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from provisioner.lifecycle.ending.held import IN_THE_WAY, MOST_HELD, TOO_MANY
from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.model import Request, State
from provisioner.runtime.clock import Clock

# Of a repository that has had no round for this long, only the listed machines count.
_REPORT_LASTS_S = 120
# Where the provider is what is short, the first in line gets this long to take what has come free.
_HEAD_START_S = 120
# A listing can show a machine for this long after its end, and it must not cost a second hold.
_ENDING_S = 30


@dataclass
class _Hold:
    since: float
    until: float  # It has ended, or will have, by this time.
    is_making_way: bool = False


@dataclass
class _Report:
    """This is what one repository has and wants of each entry."""

    at: float
    machines: Mapping[str, set[str]]  # These are ids.
    coming: Counter[str]  # So many more may exist, or are being launched.
    wanted: set[str]  # It has a job that lacks one of these.
    ready: Counter[str] = field(default_factory=Counter)  # It would launch so many, given room.


class Turns:
    def __init__(self, clock: Clock, inventory: Inventory) -> None:
        self._clock = clock
        self._inventory = inventory
        self._lock = threading.Lock()
        self.is_open = True  # Otherwise the machines cannot be counted yet.
        self._repositories: set[str] = set()
        self._reports: dict[str, _Report] = {}
        self._holds: dict[str, dict[str, _Hold]] = defaultdict(dict)  # This is by entry, and id.
        self._most: dict[str, int] = {}
        self._launched_at: dict[tuple[str, str], float] = {}
        self._stood_back_at: dict[tuple[str, str], float] = {}

    def admit(self, repository: str) -> None:
        """Its machines count from now on, even while it cannot be read."""
        with self._lock:
            self._repositories.add(repository)

    def withdraw(self, repository: str) -> None:
        """It is no longer in line. Its machines go on counting while its last report does."""
        with self._lock:
            if report := self._reports.get(repository):
                report.wanted, report.ready = set(), Counter()

    def report(
        self,
        repository: str,
        machines: Mapping[str, set[str]],
        coming: Counter[str],
        wanted: set[str],
    ) -> None:
        """Begins a round. It stays ready for what it still wants, so that none slips in between."""
        with self._lock:
            before = self._reports.get(repository)
            ready = Counter({label: before.ready[label] for label in wanted if before})
            self._reports[repository] = _Report(self._clock.now(), machines, coming, wanted, ready)

    def count_elsewhere(self, repository: str, label: str) -> int:
        with self._lock:
            counts = self._machines(label, repository)
        return counts.total() - counts[repository]

    def take(self, repository: str, entry: Request, ready: int) -> int:
        """Returns for how many of so many jobs it may launch, and keeps that room for it."""
        label = entry.label.lower()
        with self._lock:
            report, self._most[label] = self._reports[repository], entry.max_machines
            report.ready[label], report.at = ready, self._clock.now()
            share = self._shares(label, repository)[repository]
            report.ready[label] -= share
            report.coming[label] += share
            return share

    def note_a_launch(self, repository: str, label: str) -> None:
        with self._lock:
            self._launched_at[repository, label] = self._clock.now()

    def may_ask_the_provider(self, repository: str, label: str) -> bool:
        """Returns whether the repositories that are further ahead have had their chance."""
        with self._lock:
            rivals = {name: r for name, r in self._current().items() if label in r.wanted}
            counts = Counter({name: len(r.machines.get(label, ())) for name, r in rivals.items()})
            is_first = self._first(label, [repository, *rivals], counts) == repository
            since = self._stood_back_at.setdefault((repository, label), self._clock.now())
            if may_ask := is_first or self._clock.now() >= since + _HEAD_START_S:
                del self._stood_back_at[repository, label]
            return may_ask

    def is_in_the_way(self, repository: str, label: str) -> bool:
        """Returns whether another repository waits for room, and has far fewer machines."""
        with self._lock:
            waiting = {name for name, r in self._current().items() if r.ready[label]} - {repository}
            if (
                not waiting
                or (counts := self._machines(label, repository)).total() < self._most[label]
            ):
                return False
            return any(
                not counts[name] or counts[name] + 1 < counts[repository] for name in waiting
            )

    def note_a_hold(self, label: str, machine_id: str, since: float, until: float | None) -> None:
        """With no time until which it lasts, it is over."""
        with self._lock:
            hold = self._holds[label].setdefault(machine_id, _Hold(since, until or 0))
            if until is None and not hold.is_making_way:
                hold.until = 0

    def why_not_held(self, label: str, machine_id: str) -> str | None:
        with self._lock:
            now = self._clock.now()
            holds = {key: hold for key, hold in self._holds[label].items() if now < hold.until}
            self._holds[label] = holds
            in_order = sorted(holds, key=lambda key: (holds[key].since, key))
            if machine_id in [key for key in in_order if not holds[key].is_making_way][MOST_HELD:]:
                return TOO_MANY
            ready = sum(report.ready[label] for report in self._current().values())
            lacking = ready and ready + self._machines(label).total() - self._most[label]
            if machine_id not in in_order[: max(0, min(ready, lacking))]:
                return None
            holds[machine_id].is_making_way, holds[machine_id].until = True, now + _ENDING_S
            return IN_THE_WAY

    def called(self) -> set[str]:
        """Returns the repositories for which there is room now."""
        with self._lock:
            labels = {label for report in self._current().values() for label in +report.ready}
            return {repository for label in labels for repository in self._shares(label)}

    def _current(self) -> dict[str, _Report]:
        since = self._clock.now() - _REPORT_LASTS_S
        return {name: report for name, report in self._reports.items() if report.at > since}

    def _machines(self, label: str, asking: str = "") -> Counter[str]:
        """Counts each repository's machines. The one that asks knows its own best."""
        reports, ids = self._current(), defaultdict(set)
        others = self._repositories - {asking}
        for machine, lease in self._inventory.served() if others else ():
            name = lease.repository.lower()
            if (
                lease.label.lower() == label
                and machine.state is not State.STOPPED
                and name in others
            ):
                ids[name].add(machine.id)
        for name, report in reports.items():
            ids[name] |= report.machines.get(label, set())
        coming = Counter({name: report.coming[label] for name, report in reports.items()})
        return Counter({name: len(own) for name, own in ids.items()}) + coming

    def _first(self, label: str, names: Iterable[str], counts: Counter[str]) -> str:
        return min(names, key=lambda n: (counts[n], self._launched_at.get((n, label), 0), n))

    def _shares(self, label: str, asking: str = "") -> Counter[str]:
        """Deals the room that is free out to those that are ready, one machine at a time."""
        counts, shares = self._machines(label, asking), Counter[str]()
        ready = {name: report.ready[label] for name, report in self._current().items()}
        for _ in range(self._most[label] - counts.total() if self.is_open else 0):
            if not (names := [name for name in ready if shares[name] < ready[name]]):
                break
            shares[self._first(label, names, counts + shares)] += 1
        return shares
