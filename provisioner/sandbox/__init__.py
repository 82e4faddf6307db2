"""Stand-ins for the clouds and GitHub on loopback, with scripted faults.

They need the demo extra.
"""

from provisioner.sandbox.clock import FakeClock
from provisioner.sandbox.machines import Boot
from provisioner.sandbox.queue import JobSpec
from provisioner.sandbox.world import Sandbox

__all__ = ["Boot", "FakeClock", "JobSpec", "Sandbox"]
