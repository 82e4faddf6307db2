"""Machines that a team already has, reached over SSH: plain hosts and Slurm clusters."""
