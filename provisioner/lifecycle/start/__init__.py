"""Start brings every requested runner online, or leaves nothing behind."""

from provisioner.lifecycle.start.rounds import StartedRunner, plan, start
from provisioner.lifecycle.start.user_data import validate

__all__ = ["StartedRunner", "plan", "start", "validate"]
