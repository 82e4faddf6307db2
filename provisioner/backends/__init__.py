"""The table of back ends. To add one, declare it in its own folder and list it here."""

import threading

from provisioner.backends.ec2 import declaration as ec2
from provisioner.backends.gce import declaration as gce
from provisioner.backends.interface import Backend, Store
from provisioner.backends.kind import BackendKind, Wiring
from provisioner.backends.kubernetes import declaration as kubernetes
from provisioner.backends.remote import declaration as remote
from provisioner.model import Place
from provisioner.model.settings import Settings
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log

_DECLARED = (ec2.KIND, gce.KIND, kubernetes.KIND, remote.SLURM_KIND, remote.HOST_KIND)
KINDS = {kind.name: kind for kind in _DECLARED}
STORE = "store"  # It is opened when first used, as a back end is, and goes by this name.


def kind_of(place: Place) -> BackendKind:
    return KINDS[place.backend]


class Backends:
    """This opens each back end when it is first used, since an SDK is slow to load."""

    def __init__(self, settings: Settings, clock: Clock, log: Log) -> None:
        self._wiring = Wiring(settings, clock, log)
        # Each has its own lock, so that one which is slow to open does not hold up the others.
        self._locks: dict[str, threading.Lock] = {}
        self._opened: dict[str, Backend] = {}
        self._store: Store | None = None

    def of(self, place: Place) -> Backend:
        with self._locks.setdefault(place.backend, threading.Lock()):
            if place.backend not in self._opened:
                self._opened[place.backend] = kind_of(place).open(self._wiring)
            return self._opened[place.backend]

    def store(self) -> Store:
        with self._locks.setdefault(STORE, threading.Lock()):
            self._store = self._store or ec2.open_store(self._wiring)
            return self._store

    def close(self) -> None:
        self._wiring.cleanup.close()
