"""What the reaper decided about one thing, and why."""

from dataclasses import dataclass

from provisioner.github.records import Runner
from provisioner.model import Machine


@dataclass(frozen=True)
class Verdict:
    subject: Machine | Runner
    end: bool
    reason: str
