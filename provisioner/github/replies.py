"""What GitHub answers when each call succeeds. Only the fields that we read are named."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Success:
    status: int
    shape: object  # This is a shape in the form that runtime.shape.fits takes.
    also: int | None = None  # GitHub has been known to answer with this status instead.


# Every error of GitHub's has a message. One without it comes from something in between.
ERROR = {"message": str}

_TEXT = re.compile(r"(?s).+")
_TIME = (re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{3})?(Z|[+-]\d\d:\d\d)"), None)
_RUNNER = {"id": int, "name": str, "status": str, "busy": bool, "labels": [{"name": str}]}
_JOB = {
    "id": int,
    "status": str,
    "labels": ([str], None),
    "runner_name": (str, None),
    "run_attempt": (int, None),
    **dict.fromkeys(("created_at", "started_at", "completed_at"), _TIME),
}
_RUN = {
    "id": int,
    "status": (str, None),
    "run_attempt": (int, None),
    "updated_at": _TIME,
    **dict.fromkeys(("repository", "head_repository"), ({"id": int}, None)),
    "triggering_actor": ({"login": str}, None),
}
_REPOSITORY = {"full_name": str, "private": bool}
_DOWNLOAD = {
    **dict.fromkeys(("os", "architecture", "download_url"), str),
    **dict.fromkeys(("sha256_checksum", "temp_download_token"), (str, None)),
}
_ASSET = {"name": str, "browser_download_url": str, "digest": (str, None)}
# A reply that says nothing is empty, or an object without an error's message.
_NOTHING = ({"message": None}, None)

MINTED = Success(201, {"runner": _RUNNER, "encoded_jit_config": _TEXT})
TOKEN = Success(201, {"token": _TEXT})
REMOVED = Success(204, None)
RUNNER = Success(200, _RUNNER)
RUNNERS = Success(200, {"total_count": int, "runners": [_RUNNER]})
DOWNLOADS = Success(200, [_DOWNLOAD])
RELEASE = Success(200, {"assets": [_ASSET], "body": (str, None)})
GROUP = Success(200, {"name": str, "visibility": str, "allows_public_repositories": bool})
REPOSITORY = Success(200, _REPOSITORY)
REPOSITORIES = Success(200, {"repositories": [_REPOSITORY]})
JOBS = Success(200, {"jobs": [_JOB]})
RUN = Success(200, _RUN)
RUNS = Success(200, {"workflow_runs": [_RUN]})
CANCELLING = Success(202, _NOTHING)
RERUNNING = Success(201, _NOTHING)
STATUS = Success(201, {"state": str})
INSTALLATION = Success(200, {"id": int, "permissions": ({}, None)})
IDENTITY = Success(200, {"value": _TEXT})
# A path that is a folder gives a list, and one that is a link gives no content.
CONTENTS = Success(200, ({"type": str, "content": (str, None)}, [{"type": str}]))
WORKFLOWS = Success(200, {"workflows": [{"id": int, "name": str, "path": str}]})
DISPATCHED = Success(204, _NOTHING, also=200)
_LISTED = {**_REPOSITORY, "id": int, "owner": {"id": int}, "permissions": ({"admin": bool}, None)}
SETTINGS = Success(200, {**_LISTED, "default_branch": str})
OWNED = Success(200, [_LISTED])
INSTALLED = Success(200, {"repositories": [_LISTED]})
SUBJECT = Success(
    200,
    {
        "use_default": bool,
        "include_claim_keys": ([str], None),
        "use_immutable_subject": (bool, None),
        "sub_claim_prefix": (str, None),
    },
)
CLAIM_KEYS = Success(200, {"include_claim_keys": [str]})
VARIABLE = Success(200, {"value": str})
SECRET = Success(200, {"name": str})
CREATED = Success(201, _NOTHING)
CHANGED = Success(204, None)
RULESETS = Success(200, [{"id": int}])
ENVIRONMENT = Success(
    200, {"name": str, "deployment_branch_policy": ({"custom_branch_policies": bool}, None)}
)
ENVIRONMENTS = Success(
    200, {"environments": ([{"protection_rules": ([{"type": str}], None)}], None)}
)
BRANCH_RULE = Success(200, {"name": str})
BRANCH_RULES = Success(200, {"branch_policies": [{"name": str}]})
HOOK = Success(201, {"id": int})
HOOKS = Success(200, [{"id": int, "active": bool, "events": [str], "config": {"url": (str, None)}}])
DELIVERIES = Success(200, [{"status_code": int}])
