"""The provisioner command, as a person uses it in a terminal."""

from provisioner.app.cli.commands import main

__all__ = ["main"]
