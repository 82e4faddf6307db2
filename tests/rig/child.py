"""Loaded once, by the process from which Steps.fork makes the others."""

from google.cloud import compute_v1

import provisioner.backends.ec2.backend
import provisioner.backends.gce.backend
import provisioner.lifecycle.start
import provisioner.lifecycle.stop
import tests.rig.steps

__all__ = ["compute_v1", "provisioner", "tests"]
