"""Reap: end what every other layer missed, and nothing that may be in use."""

from provisioner.reaper.queue import Queued
from provisioner.reaper.reap import Reaped, reap
from provisioner.reaper.verdict import Verdict

__all__ = ["Queued", "Reaped", "Verdict", "reap"]
