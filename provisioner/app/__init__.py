"""The front ends and their output: the action, the command, the Python API and the demo."""
