"""Turns text, as users type it, into settings, requests and selections. It makes no call."""
