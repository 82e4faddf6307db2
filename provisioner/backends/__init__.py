"""The table of back ends. Each is imported when first used, since an SDK is slow to load."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from provisioner.backend import Backend, Cloud, Remote
from provisioner.clock import Clock
from provisioner.log import Log
from provisioner.model import EC2, GCE, HOST, SLURM, Place
from provisioner.settings import Settings

if TYPE_CHECKING:
    from provisioner.backends.remote.ssh import Ssh


class Backends:
    def __init__(self, settings: Settings, clock: Clock, log: Log) -> None:
        self._settings = settings
        self._clock = clock
        self._log = log
        self._table: dict[str, Callable[[], Backend]] = {
            EC2: self._ec2,
            GCE: self._gce,
            SLURM: self._slurm,
            HOST: self._host,
        }
        self._lock = threading.Lock()
        self._opened: dict[str, Backend] = {}
        self._ssh: Ssh | None = None

    def of(self, place: Place) -> Backend:
        with self._lock:
            if place.backend not in self._opened:
                self._opened[place.backend] = self._table[place.backend]()
            return self._opened[place.backend]

    def close(self) -> None:
        if self._ssh:
            self._ssh.close()

    def _ec2(self) -> Cloud:
        from provisioner.backends.ec2.backend import Ec2Backend

        return Ec2Backend(self._settings.aws, self._clock, self._log)

    def _gce(self) -> Cloud:
        from provisioner.backends.gce.backend import GceBackend

        return GceBackend(self._settings.gce_endpoint, self._clock, self._log)

    def _slurm(self) -> Remote:
        from provisioner.backends.remote.slurm import SlurmBackend

        return SlurmBackend(self._shared_ssh(), self._clock, self._log)

    def _host(self) -> Remote:
        from provisioner.backends.remote.host import HostBackend

        return HostBackend(self._shared_ssh(), self._clock, self._log)

    def _shared_ssh(self) -> Ssh:
        from provisioner.backends.remote.ssh import Ssh

        self._ssh = self._ssh or Ssh(self._settings.ssh)
        return self._ssh


def configured_region(profile: str | None) -> str | None:
    from provisioner.backends.ec2.api import region_of_profile

    return region_of_profile(profile)
