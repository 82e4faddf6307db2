"""The context, through which the lifecycle reaches GitHub, the back ends, the clock and the log."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import cast

from provisioner.backends import kind_of
from provisioner.backends.interface import Backend, Cloud, Remote, Store
from provisioner.github.client import GitHub
from provisioner.lifecycle.journal import Journal
from provisioner.model import Place
from provisioner.model.lease import Lease
from provisioner.model.settings import Settings
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log
from provisioner.runtime.signals import Interrupt


@dataclass(frozen=True, kw_only=True)
class Context:
    settings: Settings
    github: GitHub
    backend: Callable[[Place], Backend]
    store: Callable[[], Store]  # This may be called only if the settings name one.
    clock: Clock
    log: Log
    interrupt: Interrupt
    journal: Journal

    def for_repository(self, name: str, repository_id: str = "") -> "Context":
        github = self.github.of(name, repository_id)
        return replace(self, settings=github.settings, github=github, log=self.log.about(name))

    def remark(self, text: str) -> None:
        """Puts the text in the summary."""
        self.journal.remarks.append(self.log.lead + text)

    def keeps_books_for(self, place: Place) -> bool:
        return self.settings.store is not None and kind_of(place).is_billed

    def cloud(self, place: Place) -> Cloud:
        return cast(Cloud, self.backend(place))

    def remote(self, place: Place) -> Remote:
        return cast(Remote, self.backend(place))

    def new_lease(
        self,
        *,
        label: str,
        runner: str,
        lasts_s: float,
        one_job: bool | None = None,
        regions: tuple[str, ...] = (),
    ) -> Lease:
        """Returns a lease of this repository and run that expires so many seconds from now."""
        return Lease(
            repository=self.settings.repository,
            run=self.settings.run,
            label=label,
            runner=runner,
            expires=datetime.fromtimestamp(int(self.clock.now()) + lasts_s, timezone.utc),
            one_job=one_job,
            repository_id=self.settings.repository_id,
            regions=regions,
        )
