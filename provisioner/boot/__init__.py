"""The scripts that run on a machine, and what they print."""
