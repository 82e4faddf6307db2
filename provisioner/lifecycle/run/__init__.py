"""The run command does one piece of work on a host or a cluster, with no runner and no GitHub."""

from provisioner.lifecycle.run.command import run

__all__ = ["run"]
