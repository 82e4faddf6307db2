"""Stop: end a run's machines by their leases, then remove their registrations."""

from provisioner.teardown.outcome import Stopped
from provisioner.teardown.stop import stop

__all__ = ["Stopped", "stop"]
