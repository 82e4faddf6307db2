"""The table of back ends. Each is imported when first used, since an SDK is slow to load."""

import threading
from collections.abc import Callable

from provisioner.backend import Backend
from provisioner.clock import Clock
from provisioner.log import Log
from provisioner.model import EC2, GCE, Place
from provisioner.settings import Settings


def _ec2(settings: Settings, clock: Clock, log: Log) -> Backend:
    from provisioner.backends.ec2.backend import Ec2Backend

    return Ec2Backend(settings.aws, clock, log)


def _gce(settings: Settings, clock: Clock, log: Log) -> Backend:
    from provisioner.backends.gce.backend import GceBackend

    return GceBackend(settings.gce_endpoint, clock, log)


_TABLE: dict[str, Callable[[Settings, Clock, Log], Backend]] = {EC2: _ec2, GCE: _gce}


def open_backends(settings: Settings, clock: Clock, log: Log) -> Callable[[Place], Backend]:
    opened: dict[str, Backend] = {}
    lock = threading.Lock()

    def backend_of(place: Place) -> Backend:
        with lock:
            if place.backend not in opened:
                opened[place.backend] = _TABLE[place.backend](settings, clock, log)
            return opened[place.backend]

    return backend_of


def configured_region(profile: str | None) -> str | None:
    from provisioner.backends.ec2.api import region_of_profile

    return region_of_profile(profile)
