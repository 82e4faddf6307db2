"""Stop: end a run's machines by their leases, then remove their registrations."""

from provisioner.lifecycle.stop.report import StopResult
from provisioner.lifecycle.stop.teardown import stop

__all__ = ["StopResult", "stop"]
