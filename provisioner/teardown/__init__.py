"""Stop: end a run's machines by their leases, then remove their registrations."""

from provisioner.teardown.stop import Stopped, stop

__all__ = ["Stopped", "stop"]
