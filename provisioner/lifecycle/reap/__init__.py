"""Reap ends what every other layer missed, and nothing that may be in use."""

from provisioner.lifecycle.reap.reaper import ReapResult, reap
from provisioner.lifecycle.reap.rescue import StrandedJob

__all__ = ["ReapResult", "StrandedJob", "reap"]
