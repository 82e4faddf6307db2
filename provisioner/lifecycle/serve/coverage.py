"""The repositories that serve covers, kept in step with GitHub while it runs."""

import random
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from provisioner.errors import Denied, InputError, ProvisionerError
from provisioner.github.organization import Found, find_repositories
from provisioner.github.transport import FEW_TRIES, ONE_TRY
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.commons import Commons
from provisioner.lifecycle.serve.leaving import tidy
from provisioner.lifecycle.serve.rounds import Rounds
from provisioner.lifecycle.supply.mailboxes import check_the_store
from provisioner.model import Request, ServeOptions
from provisioner.runtime.threads import spawn

# Each name costs a request, and a hundred repositories of a whole list cost one.
_ALL_EVERY_S, _NAMES_EVERY_S, _SOONEST_S = 30, 300, 15
# This is real time. A list that takes longer is used by a later round.
_LIST_WITHIN_S = 2


@dataclass(eq=False)
class Covered:
    """This is one repository, and how its rounds are going."""

    rounds: Rounds
    is_listed: bool = True  # Otherwise it is archived or gone, and only its machines are seen to.
    round: Future[list[Future[Any]]] | None = None  # This is under way.
    began_at: float = 0  # Its last round began then.
    failure: Exception | None = None  # That round ended with this.

    @property
    def name(self) -> str:
        return self.rounds.context.settings.repository.lower()


class Coverage:
    def __init__(self, context: Context, options: ServeOptions, commons: Commons) -> None:
        self._context = context
        self._options = options
        self._commons = commons
        self._chosen = context.settings.repositories
        self._by_id: dict[int, Covered] = {}
        self._reading: Future[Found] | None = None
        self._asked_at = self.read_at = context.clock.now()
        self.former: list[Rounds] = []  # These were for a name that has since changed.
        if self._chosen is None:
            self._by_id[0] = Covered(Rounds(context, options, commons))
            return
        check_the_store(context, options.entries)
        self._take(find_repositories(context.github, self._chosen, FEW_TRIES))
        if not self._by_id:
            setting = context.settings.front_end.name_of("repositories")
            raise InputError(
                f"{setting} leaves no repository to serve.",
                "Name one that is not archived, and give the token or the app access to it.",
            )
        context.log.info(f"Repositories of {self._chosen.owner} to serve: {len(self._by_id)}.")

    @property
    def all(self) -> list[Covered]:
        return list(self._by_id.values())

    def take_up(self, entries: Sequence[Request]) -> None:
        """Repositories that are added later get these."""
        self._options = replace(self._options, entries=tuple(entries))

    def refresh(self, *, is_in_doubt: bool) -> None:
        """Raises only if the token is refused. After any other failure, the last list stands."""
        context, chosen, now = self._context, self._chosen, self._context.clock.now()
        if chosen is None:
            return
        every_s = _SOONEST_S if is_in_doubt else _NAMES_EVERY_S if chosen.names else _ALL_EVERY_S
        if self._reading is None and now >= self._asked_at + every_s:
            self._asked_at = now
            self._reading = spawn(partial(find_repositories, context.github, chosen, ONE_TRY))
            wait([self._reading], timeout=_LIST_WITHIN_S)
        if self._reading and self._reading.done():
            reading, self._reading = self._reading, None
            try:
                self._take(reading.result())
                self.read_at = self._asked_at
            except Denied:
                raise
            except ProvisionerError as error:
                context.log.info(f"The repositories could not be listed; trying again. {error}")

    def _take(self, found: Found) -> None:
        log, own = self._context.log, self._commons.access.own
        for problem in (each for each in found.problems if isinstance(each, Denied)):
            log.warn(f"The other repositories are served. {problem}")
        listed = [each for each in found.repositories if not each.is_archived]
        if own and own.is_public and any(each.is_private for each in listed):
            log.warn(
                "Private repositories are not served, since anyone can read this log. "
                "Run the dispatcher in a private repository."
            )
            listed = [each for each in listed if not each.is_private]
        self._commons.inventory.know_names({str(r.id): r.name for r in found.repositories})
        ids = {each.id for each in listed}
        is_whole = all(isinstance(each, Denied) for each in found.problems)
        for number, covered in self._by_id.items():
            covered.is_listed = number in ids or (covered.is_listed and not is_whole)
        # A dispatcher that leaves soon looks at only the first few, so no two begin alike.
        for each in random.sample(listed, len(listed)):
            before = self._by_id.get(each.id)
            if before and before.name == each.name.lower():
                continue
            if before:
                before.rounds.context.log.info(f"It is now called {each.name}.")
            # The name may also be that of a repository which has been deleted.
            for number, other in list(self._by_id.items()):
                if other is before or other.name == each.name.lower():
                    self._hand_over(self._by_id.pop(number).rounds)
            context = self._context.for_repository(each.name, str(each.id))
            self._by_id[each.id] = Covered(Rounds(context, self._options, self._commons))

    def _hand_over(self, rounds: Rounds) -> None:
        """Their name may now be another repository's, so new rounds take their machines over."""
        rounds.ledger.close()
        self._commons.turns.withdraw(rounds.context.settings.repository.lower())
        self.former.append(rounds)
        spawn(partial(tidy, rounds, has_a_successor=True))
