"""The ledger of what one process has made or may have made. It is written before each call."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from provisioner.errors import ProvisionerError
from provisioner.lifecycle.supply.claim import Claim
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.model import Machine, Place


class RollbackBegun(ProvisionerError):
    """The rollback has begun, so nothing more may be made."""


class Ledger:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._claims: dict[str, Claim] = {}
        self._records: dict[str, MachineRecord] = {}
        self._were_settled: set[str] = set()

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

    def add(self, machine: Machine) -> MachineRecord | None:
        """Returns the machine's record, which is made if the machine bears one of our names."""
        with self._lock:
            claim = self._claims.get(machine.lease.first_runner) if machine.lease else None
            if claim is None:
                return None
            record = self._records.setdefault(machine.id, MachineRecord.of(machine, claim))
            claim.settle_launch(machine.place)
            return record

    def records(self) -> list[MachineRecord]:
        with self._lock:
            return list(self._records.values())

    def live(self, place: Place | None = None) -> list[MachineRecord]:
        """Returns the machines that are still this process's to end."""
        left = (r for r in self.records() if r.phase is not Phase.ENDED and not r.spared_for)
        return [record for record in left if place in (None, record.machine.place)]

    def spared(self) -> list[MachineRecord]:
        return [r for r in self.records() if r.spared_for and r.phase is not Phase.ENDED]

    def running_as(self) -> dict[str, MachineRecord]:
        """Returns the machines that may be running, spared or not, by their runners' names."""
        return {name: r for r in (*self.live(), *self.spared()) for name in r.runner_names}

    def forget_settled(self) -> list[Claim]:
        """Forgets and returns the claims that were over at the last call too, with their machines.

        The time between two calls lets whatever was under way find its claim still there.
        """
        with self._lock:
            left = (record for record in self._records.values() if record.phase is not Phase.ENDED)
            in_use = {name for r in left for name in (r.lease.first_runner, *r.runner_names)}
            settled = {name for name, claim in self._claims.items() if claim.is_settled} - in_use
            gone, self._were_settled = settled & self._were_settled, settled
            self._records = {
                k: r for k, r in self._records.items() if r.lease.first_runner not in gone
            }
            return [self._claims.pop(name) for name in gone]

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

    def places(self) -> list[Place]:
        """Returns the places where a machine was made, or may have been."""
        unsettled = filter(None, [claim.unsettled for claim in self.claims()])
        return sorted({*unsettled, *(record.machine.place for record in self.records())})
