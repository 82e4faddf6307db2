"""Reap ends what every other layer missed, and nothing that may be in use."""

from provisioner.lifecycle.reap.queue import StrandedJob
from provisioner.lifecycle.reap.reaper import ReapResult, reap
from provisioner.lifecycle.reap.verdict import Verdict

__all__ = ["ReapResult", "StrandedJob", "Verdict", "reap"]
