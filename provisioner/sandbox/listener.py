"""A stand-in for the runner program's "configure" command, which makes the real one's calls.

It is run as a script from the sandbox's archive, so it uses the standard library only.
"""

import base64
import json
import os
import sys
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_KEY_BYTES = {"d": 256, "modulus": 256, **dict.fromkeys(("dp", "dq", "inverseQ", "p", "q"), 128)}


def _given(name: str) -> str:
    return os.environ.get(f"ACTIONS_RUNNER_INPUT_{name}", "")


def _call(path: str, body: object = None) -> Any:
    # The real program drops the port, which here is what tells one sandbox from another.
    connection = HTTPConnection(urlsplit(_given("URL")).netloc)
    headers = {"Authorization": f"RemoteAuth {_given('TOKEN')}"}
    sent = None if body is None else json.dumps(body)
    connection.request("POST" if sent else "GET", f"/api/v3{path}", sent, headers)
    reply = connection.getresponse()
    if reply.status >= 300:
        sys.exit(f"Http response code: {reply.reason.replace(' ', '')} from '{path}'")
    return json.load(reply)


def configure(folder: Path) -> None:
    url, owner = _given("URL"), urlsplit(_given("URL")).path
    _call("/actions/runner-registration", {"url": url, "runner_event": "register"})
    scope = f"/{'repos' if owner.count('/') == 2 else 'orgs'}{owner}"
    groups = _call(f"{scope}/actions/runner-groups")["runner_groups"]
    wanted = _given("RUNNERGROUP")
    group = next(g for g in groups if (g["name"] == wanted if wanted else g["default"]))
    labels = _given("LABELS").split(",")
    if "--no-default-labels" not in sys.argv:
        labels += ["self-hosted", "Linux", "X64"]
    asked = {"url": url, "group_id": group["id"], "name": _given("NAME"), "ephemeral": False}
    made = _call("/actions/runners/register", asked | {"labels": [{"name": x} for x in labels]})
    key = {name: base64.b64encode(os.urandom(size)).decode() for name, size in _KEY_BYTES.items()}
    files = {
        ".runner": {"agentId": made["id"], "agentName": made["name"], "gitHubUrl": url},
        ".credentials": {"scheme": "OAuth", "data": made["authorization"]},
        ".credentials_rsaparams": key,
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2), "utf-8-sig")


if __name__ == "__main__":
    configure(Path(sys.argv[1]).parent.parent)
