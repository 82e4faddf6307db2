"""Start: bring every requested runner online, or leave nothing behind."""

from provisioner.launch.registrar import validate
from provisioner.launch.start import Started, acquire, plan, start

__all__ = ["Started", "acquire", "plan", "start", "validate"]
