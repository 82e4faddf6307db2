"""Gets a GPU machine for a CI job, and always tears it down.

The names in __all__ are the Python API, which docs/python.md describes.
"""

import importlib
from typing import TYPE_CHECKING

from provisioner.errors import InputError, ProvisionerError

if TYPE_CHECKING:
    from provisioner.app.api import (
        Machine,
        Options,
        ReapResult,
        StartedRunner,
        StopResult,
        list_machines,
        reap,
        start,
        stop,
    )

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "Machine",
    "Options",
    "ProvisionerError",
    "ReapResult",
    "StartedRunner",
    "StopResult",
    "list_machines",
    "reap",
    "start",
    "stop",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The API is loaded on first use, so that a workflow step loads only what it runs."""
        if name in __all__:
            return getattr(importlib.import_module("provisioner.app.api"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
