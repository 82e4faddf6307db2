"""The calls with which GitHub's runner program registers itself, and a stand-in for its archive.

These calls are not in GitHub's published description. They follow the program's source, in
ConfigurationManager.cs and RunnerDotcomServer.cs.
"""

import io
import json
import re
import shlex
import sys
import tarfile
import uuid
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from provisioner.sandbox.github_runs import error
from provisioner.sandbox.service import Answer, Call

if TYPE_CHECKING:
    from provisioner.sandbox.github import GitHub

_SCHEME = "RemoteAuth "
# With this id, from Sdk/WebApi/WebApi/Constants.cs, the program looks for no other server.
_OWNS_EVERY_SERVICE = "87966eaa-cb2a-443f-be3c-47bd3b5bf3cb"
_OPERATIONS = {
    "program_login": "/actions/runner-registration",
    "program_groups": "/actions/runner-groups",
    "program_runners": "/actions/runners",
    "program_register": "/actions/runners/register",
}
# This file stands for the program, and is told where in the archive it lies.
_LISTENER = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("listener.py"))])
STAND_IN = {"bin/Runner.Listener": f'#!/bin/sh\nexec {_LISTENER} "$0" "$@"\n'}


def archive_of(scripts: Mapping[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in scripts.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@cache
def stand_in_archive() -> bytes:
    return archive_of(STAND_IN)


def operation_of(call: Call) -> str | None:
    """Returns None for a call that is not the program's."""
    if call.path.endswith("/_apis/connectionData"):
        return "program_connect"
    if not call.headers.get("authorization", "").startswith(_SCHEME):
        return None
    return next((name for name, end in _OPERATIONS.items() if call.path.endswith(end)), None)


def serve(github: "GitHub", call: Call) -> Answer:
    if call.operation == "program_connect":  # Anyone may make this test of the connection.
        located = {"serviceOwner": _OWNS_EVERY_SERVICE, "serviceDefinitions": []}
        return Answer.json(200, {"instanceId": str(uuid.uuid4()), "locationServiceData": located})
    scope = github.registration_tokens.get(call.headers["authorization"].removeprefix(_SCHEME))
    if scope is None:
        return error(401, "Bad credentials")
    if call.operation == "program_login":
        # The program insists that this is on the host that it was given, and has a path.
        url = re.sub("(?<=[^/])/[^/].*", "/_services/pipelines/", json.loads(call.body)["url"])
        flow = {"use_v2_flow": True, "use_runner_admin_flow": True}
        return Answer.json(
            200, {"url": url, "token_schema": "OAuthAccessToken", "token": "-"} | flow
        )
    if call.operation == "program_groups":
        groups = [group.json(github.url, number) for number, group in github.groups.items()]
        return Answer.json(200, {"total_count": len(groups), "runner_groups": groups})
    if call.operation == "program_runners":
        known = [r.json() for r in github.runners.values() if r.name == call.parameters.get("name")]
        return Answer.json(200, {"total_count": len(known), "runners": known})
    asked = json.loads(call.body)
    labels = [label["name"] for label in asked["labels"]]
    runner = github.add_runner(
        asked["name"], scope, labels, group_id=asked["group_id"], ephemeral=asked["ephemeral"]
    )
    own_url = f"{github.url}/_runner/{runner.id}/"
    login = {"authorization_url": f"{own_url}token", "client_id": str(uuid.uuid4())}
    made = {"id": runner.id, "name": runner.name, "authorization": login | {"server_url": own_url}}
    return Answer.json(200, made)
