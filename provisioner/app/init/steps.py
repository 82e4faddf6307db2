"""Init's plan is a list of steps, which is shown, carried out, and reported on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum

from provisioner.runtime.tables import format_table


class State(Enum):
    TO_DO = "to do"
    DONE = "done"
    IN_PLACE = "in place"  # It is as init would make it, or the user chose to keep it.
    BY_HAND = "for you"


@dataclass
class Step:
    """The text says what to do, except that for something in place it says what is there."""

    state: State
    text: str
    # This may return the step that is left for the user, if that turns out to be needed.
    do: Callable[[], object] = lambda: None


def steps_text(steps: Sequence[Step]) -> str:
    rows = [
        (f"  {'' if number else step.state.value}", line)
        for step in steps
        for number, line in enumerate(step.text.splitlines())
    ]
    return format_table(rows)


def describe_step(step: Step) -> dict[str, str]:
    return {"state": step.state.value, "step": step.text}
