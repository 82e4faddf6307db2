"""Init's question about the monthly budget, and the step that stores the answer."""

import math
from collections.abc import Sequence
from functools import partial

from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.steps import State, Step
from provisioner.app.init.workflows import BUDGET_VARIABLE, Style
from provisioner.github.set_up import RepositorySettings
from provisioner.inputs.account import read_budget
from provisioner.lifecycle.quotes import Quote
from provisioner.lifecycle.spend.budget import PAST_THE_DEADLINE_S
from provisioner.model import Request
from provisioner.model.spend import dollars
from provisioner.runtime.text.fields import COMMAND_LINE, NONE, Fields

_HOURS_A_MONTH = 720
_SUGGESTED_HOURS = 40

NO_STORE = Step(
    State.BY_HAND, "A monthly budget needs a store. See docs/store.md for one of your own."
)

Quoted = Sequence[tuple[Request, Sequence[Quote]]]


def budget_step(
    github: RepositorySettings,
    given: float | None,
    quoted: Quoted,
    style: Style,
    dialogue: Dialogue,
) -> Step:
    stored = github.variable(BUDGET_VARIABLE)
    kept = Step(State.IN_PLACE, f"The monthly budget, in the variable {BUDGET_VARIABLE}: {stored}.")
    if stored and given is None:
        return kept
    worst = _worst_case(quoted, style)
    if given is None:
        if dialogue.can_ask and worst:
            dialogue.log.info(worst)
        given = dialogue.ask("Monthly budget in US dollars, or none", _suggestion(quoted), _read)
    value = NONE if given == math.inf else f"{given:.2f}".removesuffix(".00")
    what = "no monthly budget" if given == math.inf else f"a monthly budget of {dollars(given)}"
    if value == stored:
        return kept
    text = f"Set {what}, in the variable {BUDGET_VARIABLE}.\n{worst}"
    return Step(State.TO_DO, text.strip(), partial(github.set_variable, BUDGET_VARIABLE, value))


def _read(typed: str) -> float:
    inputs = Fields(COMMAND_LINE, {"monthly-budget": typed})
    if (budget := read_budget(inputs)) is None:
        raise inputs.wrong("monthly-budget", typed, "a number, or none")
    return budget


def _dearest(quotes: Sequence[Quote]) -> float:
    return max((quote.highest_usd_per_hour or 0 for quote in quotes), default=0)


def _at_once(entry: Request, style: Style) -> int:
    return entry.max_machines if style is Style.DISPATCHER else entry.count


def _worst_case(quoted: Quoted, style: Style) -> str:
    hourly = sum(_at_once(entry, style) * _dearest(quotes) for entry, quotes in quoted)
    if not hourly:
        return ""
    usd = hourly * _HOURS_A_MONTH
    most = f"Without a budget, the runners file could spend ${usd:,.0f} a month on EC2"
    return f"{most}." if style is Style.DISPATCHER else f"{most},\nand more if runs overlap."


def _suggestion(quoted: Quoted) -> str:
    """This pays for some hours, and leaves room for two of the dearest starts to reserve."""
    needs = [
        2 * entry.count * _dearest([q]) * (q.offer.lifetime_s + PAST_THE_DEADLINE_S) / 3600
        for entry, quotes in quoted
        for q in quotes
    ]
    first = next((quote.usd_per_hour or 0 for _, quotes in quoted for quote in quotes), 0)
    # With no price known, a budget would refuse every offer.
    if not any(needs):
        return NONE
    return str(math.ceil((max(needs) + _SUGGESTED_HOURS * first) / 100) * 100)
