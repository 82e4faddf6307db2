"""The two styles of workflow, and the steps that write them."""

import re
from collections.abc import Mapping
from enum import Enum

from provisioner.app.init import environment
from provisioner.app.init.action_ref import ActionRef, read_ref
from provisioner.app.init.files import Clone, as_yaml, render
from provisioner.app.init.steps import State, Step
from provisioner.errors import InputError
from provisioner.model.lease import REPOSITORY

BUDGET_VARIABLE = "PROVISIONER_BUDGET"
_BOOKKEEPING = (
    "store: ${{ vars.PROVISIONER_STORE }}",
    f"monthly-budget: ${{{{ vars.{BUDGET_VARIABLE} }}}}",
)
TESTS = ".github/workflows/gpu-tests.yml"
DISPATCHER = ".github/workflows/gpu-dispatcher.yml"
_REAPER = ".github/workflows/gpu-reaper.yml"


class Style(Enum):
    START_STOP = "start-stop"
    DISPATCHER = "dispatcher"


STYLES_TEXT = """There are two ways to give jobs their machines.
  start-stop  A job before yours starts the machine, and one after it stops it.
  dispatcher  One workflow serves any job that asks for a GPU, in one line. It
              uses hosted minutes while jobs run, which a private repository pays for."""


def read_style(text: str) -> Style:
    letters = re.sub("[^a-z]", "", text.lower())
    if letters in ("startstop", "startandstop"):
        return Style.START_STOP
    if letters in ("dispatcher", "serve"):
        return Style.DISPATCHER
    raise InputError(f"--style is {text!r}.", "Give start-stop or dispatcher.")


def present_style(clone: Clone) -> Style | None:
    if "mode: start" in (clone.read(TESTS) or ""):
        return Style.START_STOP
    return None if clone.read(DISPATCHER) is None else Style.DISPATCHER


def present_ref(clone: Clone) -> ActionRef | None:
    """Returns the action that an earlier run wrote. It is the only one that the reaper uses."""
    found = re.search(rf"uses: ({REPOSITORY}@[0-9a-f]{{40}})", clone.read(_REAPER) or "")
    return read_ref(found[1]) if found else None


def _waking(values: Mapping[str, object], has_webhook: bool) -> dict[str, str]:
    """Returns what starts the dispatcher, and which workflows it serves."""
    if has_webhook:
        return {"triggers": render("woken-by-webhook.yml", **values), "workflows": "all"}
    return {"triggers": render("woken-by-runs.yml"), "workflows": "GPU tests"}


def workflow_steps(
    clone: Clone,
    style: Style,
    action: ActionRef,
    branch: str,
    label: str,
    *,
    has_environment: bool,
    is_private: bool,
    has_webhook: bool,
) -> list[Step]:
    # In a filter of branches, these two characters are patterns unless they are escaped.
    values = {"action": action, "branch": as_yaml(re.sub("[+!]", r"\\\g<0>", branch))}
    line = f"environment: {environment.NAME}"
    values["environment"] = (
        f"\n    {line} # holds the token, and admits only its branches" * has_environment
    )
    # A re-run can wait for this schedule, and a public repository's minutes are free.
    minutes = "7-57/10" if style is Style.DISPATCHER and not is_private else "37"
    reaper = render("reaper.yml", minutes=minutes, **values)
    if style is Style.START_STOP:
        texts = {TESTS: render("start-stop.yml", **values), _REAPER: reaper}
    else:
        own_label = as_yaml(label + "-${{ github.run_id }}")
        texts = {
            TESTS: render("served-job.yml", label=own_label, **values),
            DISPATCHER: render("dispatcher.yml", **values, **_waking(values, has_webhook)),
            _REAPER: reaper + render("wake-dispatcher.yml"),
        }
    steps = [clone.step_for(name, text) for name, text in texts.items()]
    for name, step in zip(texts, list(steps), strict=True):
        is_kept = step.state is State.IN_PLACE and line in texts[name]
        if is_kept and not re.search(
            rf"(?m)^ *(environment|name): .?{environment.NAME}\b", clone.read(name) or ""
        ):
            steps.append(
                Step(
                    State.BY_HAND, f"In {name}, add this to each job that has the token:\n  {line}"
                )
            )
        present = clone.read(name) or ""
        lacking = [
            f"\n  {each}"
            for each in _BOOKKEEPING
            if each in texts[name] and each.partition(" ")[0] not in present
        ]
        if step.state is State.IN_PLACE and lacking:
            text = f"In {name}, give each of provisioner's steps these inputs too:"
            steps.append(Step(State.BY_HAND, text + "".join(lacking)))
        wakes_itself = "workflow_run:" in present or "workflow_run:" not in texts[name]
        if step.state is State.IN_PLACE and not wakes_itself:
            text = f"In {name}, add the trigger workflow_run, since no webhook wakes it."
            steps.append(Step(State.BY_HAND, text))
    if DISPATCHER not in texts and clone.read(DISPATCHER) is not None:
        steps.append(Step(State.BY_HAND, f"Delete {DISPATCHER}, unless other jobs need it."))
    return steps
