"""Holds an entry's 'max-machines' across repositories, and says whose turn it is.

The repository with the fewest of the entry's machines goes first, and among equals, the one whose
last launch is the oldest. Repositories and entries are known here by their names in lower case.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from provisioner.lifecycle.serve.inventory import Inventory
from provisioner.model import Request, State
from provisioner.runtime.clock import Clock

# Of a repository that has had no round for this long, only the listed machines count.
_REPORT_LASTS_S = 120
# Where the provider is what is short, the first in line gets this long to take what has come free.
_HEAD_START_S = 120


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

    def held_by_others(self, repository: str, label: str) -> int:
        with self._lock:
            held = self._held(label, repository)
        return held.total() - held[repository]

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
            held = Counter({name: len(r.machines.get(label, ())) for name, r in rivals.items()})
            is_first = self._first(label, [repository, *rivals], held) == repository
            since = self._stood_back_at.setdefault((repository, label), self._clock.now())
            if may_ask := is_first or self._clock.now() >= since + _HEAD_START_S:
                del self._stood_back_at[repository, label]
            return may_ask

    def is_in_the_way(self, repository: str, label: str) -> bool:
        """Returns whether another repository waits for room, and has far fewer machines."""
        with self._lock:
            waiting = {name for name, r in self._current().items() if r.ready[label]} - {repository}
            if not waiting or (held := self._held(label, repository)).total() < self._most[label]:
                return False
            return any(not held[name] or held[name] + 1 < held[repository] for name in waiting)

    def called(self) -> set[str]:
        """Returns the repositories for which there is room now."""
        with self._lock:
            labels = {label for report in self._current().values() for label in +report.ready}
            return {repository for label in labels for repository in self._shares(label)}

    def _current(self) -> dict[str, _Report]:
        since = self._clock.now() - _REPORT_LASTS_S
        return {name: report for name, report in self._reports.items() if report.at > since}

    def _held(self, label: str, asking: str = "") -> Counter[str]:
        """Counts each repository's machines. The one that asks knows its own best."""
        reports, ids = self._current(), defaultdict(set)
        for machine, lease in self._inventory.served():
            name, is_on = lease.repository.lower(), machine.state is not State.STOPPED
            if is_on and lease.label.lower() == label and name in self._repositories - {asking}:
                ids[name].add(machine.id)
        for name, report in reports.items():
            ids[name] |= report.machines.get(label, set())
        coming = Counter({name: report.coming[label] for name, report in reports.items()})
        return Counter({name: len(own) for name, own in ids.items()}) + coming

    def _first(self, label: str, names: Iterable[str], held: Counter[str]) -> str:
        return min(names, key=lambda n: (held[n], self._launched_at.get((n, label), 0), n))

    def _shares(self, label: str, asking: str = "") -> Counter[str]:
        """Deals the room that is free out to those that are ready, one machine at a time."""
        held, shares = self._held(label, asking), Counter[str]()
        ready = {name: report.ready[label] for name, report in self._current().items()}
        for _ in range(self._most[label] - held.total() if self.is_open else 0):
            if not (names := [name for name in ready if shares[name] < ready[name]]):
                break
            shares[self._first(label, names, held + shares)] += 1
        return shares
