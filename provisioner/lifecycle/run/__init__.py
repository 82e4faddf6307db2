"""Run: one command on a host or a cluster, with no runner and no call to GitHub."""

from provisioner.lifecycle.run.command import run

__all__ = ["run"]
