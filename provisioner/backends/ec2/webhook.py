"""Takes GitHub's word that a job is queued, leaves a note in the store, and wakes the dispatcher.

It runs alone in Lambda, so it imports nothing of provisioner's. It launches nothing.
"""

import base64
import functools
import hmac
import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Any

import boto3
from botocore.exceptions import ClientError

STATE, NOTES = "dispatcher.json", "notes"
LONGEST_BODY = 400_000  # A job with a thousand steps has half of this.
STARTS_WITHIN_S = 120  # No other dispatcher is started while one has this long to begin.
HEARD_EVERY_S, SECRETS_LAST_S = 300, 300
CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict")
SERVED_RUNNER = re.compile(r"provisioner-[0-9]+-[0-9]+-5e7")

State = dict[str, Any]


def handler(request: dict[str, Any], context: object) -> dict[str, object]:
    status, said = answer(request)
    print(status, said)
    return {"statusCode": status, "body": said}


def answer(request: dict[str, Any]) -> tuple[int, str]:
    headers, text = request.get("headers") or {}, request.get("body") or ""
    if len(text) > LONGEST_BODY:
        return 413, "The body is too long."
    body = base64.b64decode(text) if request.get("isBase64Encoded") else text.encode()
    if not is_signed(body, headers.get("x-hub-signature-256", "")):
        return 401, "The signature is wrong."
    try:
        event = json.loads(body)
        job = event["workflow_job"] if headers.get("x-github-event") == "workflow_job" else {}
        note = job and note_for(event["action"], event["repository"]["full_name"], job)
    except (ValueError, KeyError, TypeError, AttributeError):
        return 400, "The body is not GitHub's JSON. Set the hook's content type to JSON."
    state = change_state(with_the_time_heard)
    if not (note and is_ours(job["labels"], state.get("labels"))):
        return 200, "This is not for the dispatcher."
    # The note comes first. A dispatcher that is leaving gives up its marker, and then looks again.
    client("s3").put_object(Bucket=os.environ["BUCKET"], Key=note, Body=b'{"schema": 1}')
    return wake()


def is_signed(body: bytes, given: str) -> bool:
    if not re.fullmatch("sha256=[0-9a-f]{64}", given):
        return False
    digest = hmac.new(secret("SECRET").encode(), body, "sha256").hexdigest()
    return hmac.compare_digest(given, f"sha256={digest}")


def note_for(action: str, repository: str, job: dict[str, Any]) -> str | None:
    """A job's end matters too, since a dispatcher does not stay for it."""
    is_over = action == "completed" and SERVED_RUNNER.match(job.get("runner_name") or "")
    if action != "queued" and not is_over:
        return None
    # A repository's own hook is for that one alone, whatever it is called by now.
    name = (repository if os.environ["ORGANIZATION"] else os.environ["REPOSITORY"]).lower()
    return f"{NOTES}/{name}/{int(job['run_id'])}/{int(job['id'])}-{action}"


def is_ours(labels: list[str], served: list[str] | None) -> bool:
    """Until a dispatcher has said which labels it serves, any but GitHub's own may be."""
    asked = [label.lower() for label in labels]
    if served is None:
        return not all(label.startswith(("ubuntu-", "windows-", "macos-")) for label in asked)
    beginnings = tuple(label[:-1] for label in served if label.endswith("*"))
    return any(label in served or label.startswith(beginnings) for label in asked)


def with_the_time_heard(state: State) -> State | None:
    """A dispatcher leaves early only if deliveries are known to arrive."""
    own = {"schema": 1, "workflow": f"{os.environ['REPOSITORY'].lower()}/{os.environ['WORKFLOW']}"}
    own["organization"] = os.environ["ORGANIZATION"]
    if state | own == state and time.time() < state.get("heard-at", 0) + HEARD_EVERY_S:
        return None
    return state | own | {"heard-at": time.time()}


def wake() -> tuple[int, str]:
    """Of any number of deliveries, only the one that sets the marker starts a dispatcher."""
    mine = time.time() + STARTS_WITHIN_S
    name = os.urandom(8).hex()

    def with_the_marker(state: State) -> State | None:
        is_held = time.time() < state.get("awake-until", 0)
        return None if is_held else state | {"awake-until": mine, "woken-by": name, "error": ""}

    if change_state(with_the_marker).get("woken-by") != name:
        return 202, "The dispatcher is awake."
    if error := dispatch():
        change_state(lambda state: state | {"awake-until": 0, "error": error})
        return 502, f"The dispatcher could not be started: {error}."
    return 202, "The dispatcher is started."


def dispatch() -> str:
    """Returns what went wrong, if anything did."""
    given = os.environ
    path = f"/repos/{given['REPOSITORY']}/actions/workflows/{given['WORKFLOW']}/dispatches"
    try:
        headers = {"Authorization": f"Bearer {secret('TOKEN')}", "Content-Type": "application/json"}
    except ClientError:
        return "its token cannot be read"
    asked = json.dumps({"ref": given["BRANCH"]}).encode()
    for pause_s in (0, 1, 2):
        time.sleep(pause_s)
        try:
            urllib.request.urlopen(
                urllib.request.Request(given["API"] + path, asked, headers), timeout=5
            ).close()
        except urllib.error.HTTPError as failure:
            error = f"GitHub answered {failure.code}"
        except (OSError, ValueError):  # The text of the second could hold the token.
            error = "GitHub gave no answer"
        else:
            return ""
    return error


def change_state(change: Callable[[State], State | None]) -> State:
    """Returns the state as it then is. The change returns None to leave it."""
    s3, where = client("s3"), {"Bucket": os.environ["BUCKET"], "Key": STATE}
    for _ in range(20):
        state, condition = {}, {"IfNoneMatch": "*"}
        try:
            found = s3.get_object(**where)
            condition = {"IfMatch": found["ETag"]}
            state = dict(json.load(found["Body"]))
        except (s3.exceptions.NoSuchKey, ValueError, TypeError):
            pass  # One that is damaged is begun anew.
        if (changed := change(state)) is None:
            return state
        try:
            s3.put_object(**where, **condition, Body=json.dumps(changed).encode())
        except ClientError as error:
            if error.response["Error"]["Code"] not in CONFLICTS:
                raise
        else:
            return changed
    raise RuntimeError(f"Others keep changing {STATE}.")


def secret(variable: str) -> str:
    return secret_of(os.environ[variable], int(time.time() // SECRETS_LAST_S))


@functools.lru_cache(maxsize=4)
def secret_of(arn: str, period: int) -> str:
    return str(client("secretsmanager").get_secret_value(SecretId=arn)["SecretString"]).strip()


@functools.cache
def client(service: Any) -> Any:
    return boto3.client(service)
