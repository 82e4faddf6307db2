"""Run: one command on a host or a cluster, with no runner and no call to GitHub."""

from provisioner.running.run import run

__all__ = ["run"]
