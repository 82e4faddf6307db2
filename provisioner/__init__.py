"""Get a GPU machine for a CI job, and always tear it down."""

__version__ = "0.1.0"
