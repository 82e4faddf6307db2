"""Start brings every requested runner online, or leaves nothing behind."""

from provisioner.lifecycle.start.registrar import validate
from provisioner.lifecycle.start.rounds import StartedRunner, acquire, plan, start

__all__ = ["StartedRunner", "acquire", "plan", "start", "validate"]
