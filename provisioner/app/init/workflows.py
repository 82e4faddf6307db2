"""The two styles of workflow, and the steps that write them."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum

from provisioner.app.init import environment
from provisioner.app.init.action_ref import ActionRef, read_ref
from provisioner.app.init.files import Clone, as_yaml, render
from provisioner.app.init.steps import State, Step
from provisioner.errors import InputError
from provisioner.model.lease import REPOSITORY

BUDGET_VARIABLE = "PROVISIONER_BUDGET"
_ENVIRONMENT = f"environment: {environment.NAME}"
APP_VARIABLE, APP_SECRET = "PROVISIONER_APP_ID", "RUNNER_APP_KEY"
_TOKEN = f"github-token: ${{{{ secrets.{environment.SECRET} }}}}"
_APP = (
    f"github-app-id: ${{{{ vars.{APP_VARIABLE} }}}}",
    f"github-app-key: ${{{{ secrets.{APP_SECRET} }}}}",
)
_ALL, _NEXT_INPUT = "repositories: all", "\n" + " " * 10
# A workflow that the user keeps must have whichever of these ours has.
_NEEDED = (
    *_APP,
    _ALL,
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
    """Returns what starts the dispatcher, and what it serves."""
    triggers = render("woken-by-webhook.yml" if has_webhook else "woken-by-runs.yml", **values)
    workflows = f"workflows: {'all' if has_webhook else 'GPU tests'}"
    return {"triggers": triggers, "served": _ALL if values["covered"] else workflows}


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
    has_app: bool,
    is_for_all: bool,
) -> list[Step]:
    # In a filter of branches, these two characters are patterns unless they are escaped.
    values = {"action": action, "branch": as_yaml(re.sub("[+!]", r"\\\g<0>", branch))}
    values["environment"] = (
        f"\n    {_ENVIRONMENT} # holds the token, and admits only its branches" * has_environment
    )
    values["login"] = _NEXT_INPUT.join(_APP) if has_app else _TOKEN
    values["covered"] = (_NEXT_INPUT + _ALL) * is_for_all
    # A re-run can wait for this schedule, and a public repository's minutes are free. But to read
    # a whole organization so often would use up the token's requests.
    minutes = "7-57/10" if style is Style.DISPATCHER and not (is_private or is_for_all) else "37"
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
        if step.state is State.IN_PLACE:
            advice = _what_it_lacks(name, clone.read(name) or "", texts[name])
            steps += [Step(State.BY_HAND, text) for text in advice]
    if DISPATCHER not in texts and clone.read(DISPATCHER) is not None:
        steps.append(Step(State.BY_HAND, f"Delete {DISPATCHER}, unless other jobs need it."))
    return steps


def _what_it_lacks(name: str, kept: str, ours: str) -> Iterator[str]:
    """Yields what to add to a workflow that the user keeps in place of ours."""
    names_it = re.search(rf"(?m)^ *(environment|name): .?{environment.NAME}\b", kept)
    if _ENVIRONMENT in ours and not names_it:
        yield f"In {name}, add this to each job that has the token:\n  {_ENVIRONMENT}"
    lacking = [line for line in _NEEDED if line in ours and line.partition(" ")[0] not in kept]
    if lacking:
        yield "\n  ".join(
            [f"In {name}, give each of provisioner's steps these inputs too:", *lacking]
        )
    if _ALL in kept and _ALL not in ours:
        yield f"In {name}, remove '{_ALL}', since the role is for this repository alone."
    if _ALL in ours and re.search(r"(?m)^ {8,}workflows: (?!all\b)", kept):
        yield f"In {name}, remove the line that begins with workflows, since all are served."
    if "workflow_run:" in ours and "workflow_run:" not in kept:
        yield f"In {name}, add the trigger workflow_run, since no webhook wakes it."
