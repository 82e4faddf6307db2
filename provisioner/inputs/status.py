"""The inputs of mode: status."""

import re
from collections.abc import Mapping

from provisioner.inputs.event import read_event
from provisioner.model import CommitStatus
from provisioner.runtime.text.fields import Fields, Form

# GitHub has no state for the last three, and a required check must not stay pending.
_RESULTS = {
    "pending": ("pending", "The job is under way."),
    "success": ("success", "The job succeeded."),
    "failure": ("failure", "The job failed."),
    "error": ("error", "The job could not be run."),
    "cancelled": ("error", "The job was cancelled."),
    "skipped": (
        "error",
        "The job was skipped: one that it needs failed, or its condition was false.",
    ),
    "": ("error", "The job has no result: 'status-result' was empty, so it may never have run."),
}
_RESULT = Form(
    "(?ai)" + "|".join(_RESULTS), "pending, or a job's result, as needs.JOB.result gives"
)
_SHA = Form("[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", "the whole hash of a commit")
_CONTEXT = Form(r"[^\x00-\x1f]{1,255}", "one line of at most 255 characters")


def read_status(inputs: Fields, environ: Mapping[str, str]) -> CommitStatus:
    state, description = _RESULTS[(inputs.text("status-result", _RESULT) or "").lower()]
    sha = inputs.text("status-sha", _SHA) or _commit_of_event(environ)
    if not re.fullmatch(_SHA.pattern, sha):
        raise inputs.error(
            "status-sha", "is empty, and the event names no commit", f"Give {_SHA.described}"
        )
    return CommitStatus(
        sha=sha.lower(),
        context=inputs.text("status-context", _CONTEXT)
        or environ.get("GITHUB_WORKFLOW")
        or "provisioner",
        state=state,
        description=description,
    )


def _commit_of_event(environ: Mapping[str, str]) -> str:
    """Returns the commit under test.

    GITHUB_SHA would be the default branch's for workflow_run, and a merge's for a pull request.
    """
    event = read_event(environ)
    try:
        if "workflow_run" in event:
            return str(event["workflow_run"]["head_sha"])
        if "pull_request" in event:
            return str(event["pull_request"]["head"]["sha"])
    except (LookupError, TypeError):
        pass
    misleading = environ.get("GITHUB_EVENT_NAME", "").startswith(("workflow_run", "pull_request"))
    return "" if misleading else environ.get("GITHUB_SHA", "")
