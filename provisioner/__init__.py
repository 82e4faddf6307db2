"""Gets a GPU machine for a CI job, and always tears it down."""

import sys
from typing import TYPE_CHECKING

from provisioner import _moved

__version__ = "0.1.0"

sys.meta_path.insert(0, _moved.Finder())

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        return _moved.released_attribute(sys.modules[__name__], name)
