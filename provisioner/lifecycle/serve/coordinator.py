"""Runs the rounds of serve's repositories side by side, so that none holds up another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from provisioner.errors import Denied, ProvisionerError, explain
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.serve.commons import Commons
from provisioner.lifecycle.serve.coverage import Coverage, Covered
from provisioner.lifecycle.serve.loose_runners import LISTED_WITHIN_S
from provisioner.lifecycle.serve.pace import Pace
from provisioner.lifecycle.serve.rounds import NameReused, Rounds
from provisioner.lifecycle.serve.wakeups import Note, Wakeups
from provisioner.model import Request, ServeOptions
from provisioner.runtime.threads import spawn

# These are real time. What takes longer goes on in the background.
_LISTING_WITHIN_S, _ROUNDS_WITHIN_S = 1, 3
_SET_ASIDE_S = 120


class Coordinator:
    def __init__(self, context: Context, options: ServeOptions) -> None:
        self._context = context
        self._has_many = context.settings.repositories is not None
        self._commons = commons = Commons(context, options)
        self._coverage = Coverage(context, options, commons)
        self._pace = Pace(context.clock, commons.access.budget)
        self._entries: dict[Covered, Sequence[Request]] = {}  # Each is still to take these up.
        self._faults: dict[str, None] = {}
        self.own = commons.access.own
        self.wakeups = Wakeups(context, options, self.own)

    @property
    def all_rounds(self) -> list[Rounds]:
        return [*(each.rounds for each in self._coverage.all), *self._coverage.former]

    @property
    def problems(self) -> list[str]:
        """Returns what serve has had to leave undone."""
        undone = (r.context.log.lead + each for r in self.all_rounds for each in r.problems)
        return [*self._faults, *undone]

    def take_up(self, entries: Sequence[Request]) -> None:
        self._commons.inventory.cover(entries)
        self._coverage.take_up(entries)
        self.wakeups.entries = entries
        self._entries = dict.fromkeys(self._coverage.all, entries)

    def run_one(self) -> list[Future[Any]]:
        """Does the rounds that are due, and returns the work that goes on in the background."""
        inventory, coverage = self._commons.inventory, self._coverage
        listings = inventory.ask(is_active=any(each.rounds.is_engaged for each in coverage.all))
        by_name = {each.name: each for each in coverage.all if each.is_listed}
        noted = defaultdict(set)
        for note in self.wakeups.notes(partial(self._is_followed, by_name)):
            noted[note.repository].add(note.run_id)
        is_reused = any(isinstance(each.failure, NameReused) for each in by_name.values())
        coverage.refresh(is_in_doubt=is_reused or bool(noted.keys() - by_name.keys()))
        wait(listings, timeout=_LISTING_WITHIN_S)
        inventory.collect()
        self._commons.turns.is_open = self._can_count_machines()
        for each, is_quiet in self._due(noted).items():
            if entries := self._entries.pop(each, None):
                each.rounds.take_up(entries)
            runs, is_on = noted.get(each.name, ()), self.wakeups.is_on
            each.began_at = self._context.clock.now()
            each.round = spawn(
                partial(each.rounds.run_one, runs, is_quiet=is_quiet, is_told_of_news=is_on)
            )
        under_way = [each.round for each in coverage.all if each.round]
        wait(under_way, timeout=_ROUNDS_WITHIN_S if self._has_many else None)
        background = [task for each in coverage.all for task in self._collect(each)]
        if not self._unsearched():
            self.wakeups.note_a_search()
        return background

    def is_needed(self) -> bool:
        """Returns whether anything keeps serve from leaving."""
        if self.wakeups.has_open_notes or (self.wakeups.is_search_due and self._unsearched()):
            return True
        if any(e.is_listed and isinstance(e.failure, NameReused) for e in self._coverage.all):
            return True
        if not self._commons.inventory.is_known_since(self._commons.began_at):
            return True
        with_machines = self._with_machines()
        return any(
            each.rounds.is_engaged
            if each.round
            else each.rounds.is_needed() or (each.name in with_machines and not each.began_at)
            for each in self._coverage.all
            if not each.failure and (each.is_listed or each.rounds.is_engaged)
        )

    def _can_count_machines(self) -> bool:
        """A serve that was just killed may have launched some that only their runners show."""
        if not self._has_many or (self.wakeups.is_on and not self.wakeups.follows_a_kill):
            return True
        is_listed = self._context.clock.now() > self._commons.began_at + LISTED_WITHIN_S
        return is_listed or not self._unsearched()

    def _with_machines(self) -> set[str]:
        return {lease.repository.lower() for _, lease in self._commons.inventory.served()}

    def _unsearched(self) -> list[Covered]:
        readable = (each for each in self._coverage.all if each.is_listed and not each.failure)
        return [each for each in readable if not each.rounds.is_searched]

    def _due(self, noted: Mapping[str, object]) -> dict[Covered, bool]:
        """Returns the repositories that get a round now, and whether each is quiet."""
        if not self._has_many:
            return dict.fromkeys(self._coverage.all, False)
        called, with_machines = {*noted, *self._commons.turns.called()}, self._with_machines()
        retry_before = self._context.clock.now() - _SET_ASIDE_S
        urgent, engaged, quiet = [], [], []
        for each in self._coverage.all:
            if each.round or (each.failure and each.began_at > retry_before):
                continue
            if each.rounds.urgent_runs or each.name in called:
                urgent.append(each)
            elif each.rounds.is_engaged or each.name in with_machines:
                engaged.append(each)
            elif each.is_listed:
                quiet.append(each)
        unsearched = set(self._unsearched() if self.wakeups.is_search_due else ())
        if self.wakeups.is_on and unsearched:
            quiet = [each for each in quiet if each in unsearched]
        is_leisurely = self.wakeups.is_on and not unsearched
        chosen = self._pace.choose(urgent, engaged, quiet, is_leisurely=is_leisurely)
        return {each: each in quiet for each in chosen}

    def _collect(self, covered: Covered) -> list[Future[Any]]:
        if covered.round is None or not covered.round.done():
            return []
        done, covered.round = covered.round, None
        try:
            background = done.result()
        except Exception as error:
            if not self._has_many:
                raise
            self._set_aside(covered, error)
            return []
        covered.failure = None
        return background

    def _set_aside(self, covered: Covered, error: Exception) -> None:
        """Its machines power themselves off, and it is tried again from time to time."""
        remark = f"It is not served while this lasts. {explain(error)}"
        if covered.failure is None and covered.is_listed:
            covered.rounds.context.log.warn(remark)
            covered.rounds.context.remark(remark)
        covered.failure = error
        self._commons.turns.withdraw(covered.name)
        if not isinstance(error, ProvisionerError):
            self._faults[f"{covered.name}: {explain(error)}"] = None
        if all(isinstance(each.failure, Denied) for each in self._coverage.all):
            raise error

    def _is_followed(self, by_name: Mapping[str, Covered], note: Note) -> bool:
        if (covered := by_name.get(note.repository)) is None:
            return not self._has_many or self._coverage.read_at >= note.found_at
        return not covered.round and bool(covered.failure or covered.rounds.has_followed(note))
