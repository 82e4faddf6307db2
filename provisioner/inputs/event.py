"""What the event that caused this run says of it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def read_event(environ: Mapping[str, str]) -> dict[str, Any]:
    """Returns nothing outside a workflow."""
    try:
        return dict(json.loads(Path(environ.get("GITHUB_EVENT_PATH", "")).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def is_caused_by_a_fork(environ: Mapping[str, str]) -> bool:
    """Judges the event as boot/forks.sh does on a machine."""
    event = read_event(environ)
    try:
        heads = [event["pull_request"]["head"]["repo"]] if event.get("pull_request") else []
        heads += [event["workflow_run"]["head_repository"]] if event.get("workflow_run") else []
        return any(head["id"] != event["repository"]["id"] for head in heads)
    except (LookupError, TypeError):  # A fork that has been deleted has no id.
        return True


def triggering_run(environ: Mapping[str, str]) -> str | None:
    """Returns the id of the run that a workflow_run event is about."""
    run = read_event(environ).get("workflow_run")
    return str(run["id"]) if isinstance(run, dict) and isinstance(run.get("id"), int) else None
