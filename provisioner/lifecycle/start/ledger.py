"""The ledger of what one start has made or may have made. It is written before each call."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from provisioner.errors import ProvisionerError
from provisioner.github.records import Runner
from provisioner.lifecycle.start.claim import Claim
from provisioner.model import Machine, Place


class RollbackBegun(ProvisionerError):
    """The rollback has begun, so nothing more may be made."""


class Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._claims: dict[str, Claim] = {}
        self._live: dict[str, Machine] = {}
        self._ended: set[str] = set()
        self._places: set[Place] = set()
        self._spared: dict[str, tuple[Machine, str]] = {}
        self.last_seen: dict[str, Runner] = {}  # This is how GitHub last listed each runner.

    def claim(self, name: str) -> Claim:
        with self._lock:
            self.check_open()
            return self._claims.setdefault(name, Claim(name))

    @contextmanager
    def calling(self, claim: Claim, launch_in: Place | None = None) -> Iterator[None]:
        """Brackets a call that makes something, so that a rollback knows to wait for it."""
        with self._lock:
            self.check_open()
            claim.begin_call(launch_in)
        try:
            yield
        finally:
            claim.end_call()

    def add(self, machine: Machine) -> None:
        """Records a machine, if it bears one of our names."""
        with self._lock:
            claim = self._claims.get(machine.lease.runner) if machine.lease else None
            if claim is None:
                return
            self._places.add(machine.place)
            if machine.id not in self._ended and machine.id not in self._spared:
                self._live.setdefault(machine.id, machine)
            claim.settle_launch(machine.place)

    def ended(self, machines: Iterable[Machine]) -> None:
        with self._lock:
            for machine in machines:
                self._ended.add(machine.id)
                self._live.pop(machine.id, None)
                self._spared.pop(machine.id, None)

    def spare(self, machine: Machine, reason: str) -> None:
        """Gives up a machine that may be working for someone else, so that nothing here ends it."""
        with self._lock:
            self._spared[machine.id] = (machine, reason)
            self._live.pop(machine.id, None)

    def spared(self) -> list[tuple[Machine, str]]:
        with self._lock:
            return list(self._spared.values())

    def running_as(self) -> dict[str, Machine]:
        """Returns the machines that may be running, spared or not, by their runners' names."""
        with self._lock:
            machines = [*self._live.values(), *(machine for machine, _ in self._spared.values())]
        return {machine.lease.runner: machine for machine in machines if machine.lease}

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def check_open(self) -> None:
        if self._closed:
            raise RollbackBegun("Start is rolling back.")

    def has_claimed(self, name: str) -> bool:
        return name in self._claims

    def claims(self) -> list[Claim]:
        with self._lock:
            return list(self._claims.values())

    def live(self, place: Place | None = None) -> list[Machine]:
        with self._lock:
            return [machine for machine in self._live.values() if place in (None, machine.place)]

    def places(self) -> list[Place]:
        """Returns the places where a machine was made, or may have been."""
        with self._lock:
            unsettled = [claim.unsettled for claim in self._claims.values()]
            return sorted(self._places.union(filter(None, unsettled)))
