"""The door from a terminal."""

from provisioner.app.cli.commands import main

__all__ = ["main"]
