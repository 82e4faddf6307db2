"""Loaded once, by the process from which Steps.fork makes the others."""

import gc

from google.cloud import compute_v1

import provisioner.backends.ec2.backend
import provisioner.backends.gce.backend
import provisioner.backends.kubernetes.backend
import provisioner.backends.remote.host
import provisioner.backends.remote.slurm
import provisioner.lifecycle.start
import provisioner.lifecycle.stop
import tests.rig.steps
from provisioner.backends.ec2.api import Ec2Api
from provisioner.backends.ec2.login import AwsSettings
from tests.rig import boto_caches

__all__ = ["compute_v1", "provisioner", "tests"]

# Each child would otherwise read EC2's large model again, and copy the heap to collect it.
boto_caches.install()
Ec2Api(AwsSettings(access_key="a", secret_key="b"), clock=None, log=None)._client(
    "ec2", "us-east-1"
)
gc.disable()
