"""Reads JSON and YAML as people type them, into named values with clear errors."""
