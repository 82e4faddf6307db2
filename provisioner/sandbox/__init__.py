"""EC2 (moto) and GitHub (a stand-in) on loopback, with scripted faults. Needs the demo extra."""

from provisioner.sandbox.clock import FakeClock
from provisioner.sandbox.machines import Boot
from provisioner.sandbox.world import Sandbox

__all__ = ["Boot", "FakeClock", "Sandbox"]
