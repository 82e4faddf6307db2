"""Start: bring every requested runner online, or leave nothing behind."""

from provisioner.launch.start import Started, start

__all__ = ["Started", "start"]
