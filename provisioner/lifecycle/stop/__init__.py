"""Stop ends a run's machines by their leases, and then removes their registrations."""

from provisioner.lifecycle.stop.report import StopResult
from provisioner.lifecycle.stop.teardown import stop

__all__ = ["StopResult", "stop"]
