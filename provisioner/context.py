"""Everything outside that policy talks to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from provisioner.backend import Backend, Cloud, Remote
from provisioner.clock import Clock
from provisioner.github.client import GitHub
from provisioner.interrupt import Interrupt
from provisioner.journal import Journal
from provisioner.log import Log
from provisioner.model import Place
from provisioner.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Context:
    settings: Settings
    github: GitHub
    backend: Callable[[Place], Backend]
    clock: Clock
    log: Log
    interrupt: Interrupt
    journal: Journal

    def cloud(self, place: Place) -> Cloud:
        return cast(Cloud, self.backend(place))

    def remote(self, place: Place) -> Remote:
        return cast(Remote, self.backend(place))
