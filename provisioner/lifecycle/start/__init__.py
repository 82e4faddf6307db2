"""Start brings every requested runner online, or leaves nothing behind."""

from provisioner.lifecycle.start.loop import StartedRunner, start

__all__ = ["StartedRunner", "start"]
