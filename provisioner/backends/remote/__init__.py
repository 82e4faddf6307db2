"""Machines that a team already has: hosts and Slurm over SSH, and what pods share with them."""
