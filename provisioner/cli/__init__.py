"""The door from a terminal."""

from provisioner.cli.commands import main

__all__ = ["main"]
