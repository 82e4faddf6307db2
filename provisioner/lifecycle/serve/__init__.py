"""Serve gives each queued job a machine. It keeps no state that leases and GitHub do not hold."""

from provisioner.lifecycle.serve.loop import outlasting_outages, serve

__all__ = ["outlasting_outages", "serve"]
