"""Reap: end what every other layer missed, and nothing that may be in use."""

from provisioner.lifecycle.reap.queue import Queued
from provisioner.lifecycle.reap.reaper import Reaped, reap
from provisioner.lifecycle.reap.verdict import Verdict

__all__ = ["Queued", "Reaped", "Verdict", "reap"]
