"""The optional libraries, which the action installs only once a step turns out to need them."""

from collections.abc import Callable

# The action's bootstrap adds its installer here. The command has none, and uses what pip installed.
installers: list[Callable[[str], None]] = []


def install(extra: str) -> None:
    """Installs the extra's libraries if this is the action. A failure is only a warning."""
    for installer in installers:
        installer(extra)
