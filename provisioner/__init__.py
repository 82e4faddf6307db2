"""Gets a GPU machine for a CI job, and always tears it down.

The names in __all__ are the Python API, which docs/python.md describes.
"""

import importlib
import sys
from typing import TYPE_CHECKING

from provisioner import _moved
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

__version__ = "0.2.0"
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

sys.meta_path.insert(0, _moved.Finder())

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The API is loaded on first use, so that a workflow step loads only what it runs."""
        if name in __all__:
            return getattr(importlib.import_module("provisioner.app.api"), name)
        return _moved.released_attribute(sys.modules[__name__], name)
