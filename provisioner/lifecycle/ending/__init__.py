"""Ending machines. rule.py alone decides whether one may be ended, and retire.py carries it out."""
