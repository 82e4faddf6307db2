"""Which of many repositories get a round now, so that together they stay in GitHub's limits."""

from collections.abc import Sequence

from provisioner.lifecycle.serve.coverage import Covered
from provisioner.lifecycle.serve.read_budget import ReadBudget
from provisioner.runtime.clock import Clock

# GitHub counts even a 304 for a minute. This leaves a quarter of that limit to sudden work.
_POINTS_A_SECOND, _MOST_POINTS = 10, 40
_COST_OF_A_ROUND, _COST_OF_A_GLANCE = 5, 2  # These are guesses, and the true cost is charged.
_MOST_URGENT = 10
_QUIET_EVERY_S = 20


class Pace:
    def __init__(self, clock: Clock, budget: ReadBudget) -> None:
        self._clock = clock
        self._budget = budget
        self._left: float = _MOST_POINTS
        self._points, self._at = budget.points, clock.now()

    def choose(
        self,
        urgent: Sequence[Covered],
        engaged: Sequence[Covered],
        quiet: Sequence[Covered],
        *,
        is_leisurely: bool,
    ) -> list[Covered]:
        """Of each kind, those that have waited longest come first. No kind is ever starved.

        It is leisurely while a webhook tells of new jobs.
        """
        left, due_since = self._points_left(), self._clock.now() - _QUIET_EVERY_S
        quiet = [each for each in quiet if each.began_at <= due_since and self._budget.can_glance()]
        if is_leisurely:
            quiet = _oldest(quiet, 1) if self._budget.left_for_routine() > 0 else []
        kept_for_the_quiet = min(left / 2, len(quiet) * _COST_OF_A_GLANCE)
        engaged = _oldest(engaged, (left - kept_for_the_quiet) / _COST_OF_A_ROUND)
        left -= len(engaged) * _COST_OF_A_ROUND
        return [*_oldest(urgent, _MOST_URGENT), *engaged, *_oldest(quiet, left / _COST_OF_A_GLANCE)]

    def _points_left(self) -> float:
        now, points = self._clock.now(), self._budget.points
        gained = (now - self._at) * _POINTS_A_SECOND - (points - self._points)
        self._left = max(-_MOST_POINTS, min(_MOST_POINTS, self._left + gained))
        self._points, self._at = points, now
        return self._left


def _oldest(repositories: Sequence[Covered], most: float) -> list[Covered]:
    return sorted(repositories, key=lambda each: each.began_at)[: max(1, int(most))]
