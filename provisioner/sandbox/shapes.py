"""The parts of GitHub's replies that are only there to be complete, and just-in-time configs."""

import base64
import json
import re
import uuid
from datetime import datetime, timezone
from functools import cache

from cryptography.hazmat.primitives.asymmetric import rsa

Json = dict[str, object]

_USER_LINKS = (
    "avatar events followers following gists html organizations received_events repos starred "
    "subscriptions"
)
_REPOSITORY_LINKS = (
    "archive assignees blobs branches clone collaborators comments commits compare contents "
    "contributors deployments downloads events forks git git_commits git_refs git_tags hooks html "
    "issue_comment issue_events issues keys labels languages merges milestones mirror "
    "notifications pulls releases ssh stargazers statuses subscribers subscription svn tags teams "
    "trees"
)
_REPOSITORY_COUNTS = (
    "forks forks_count network_count open_issues open_issues_count size stargazers_count "
    "subscribers_count watchers watchers_count"
)
_REPOSITORY_FLAGS = (
    "archived disabled fork has_discussions has_downloads has_issues has_pages "
    "has_projects has_wiki"
)
EPOCH = "2020-01-01T00:00:00Z"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def resource(url: str, links: str = "", number: int = 1) -> Json:
    named = {f"{name}_url": f"{url}/{name}" for name in links.split()}
    return {"id": number, "node_id": f"node-{number}", "url": url, **named}


def user(url: str, login: str) -> Json:
    details = {"login": login, "type": "Organization", "site_admin": False, "gravatar_id": None}
    return resource(f"{url}/users/{login}", _USER_LINKS) | details


def repository(url: str, full_name: str, private: bool) -> Json:
    owner, _, name = full_name.partition("/")
    return {
        **resource(f"{url}/repos/{full_name}", _REPOSITORY_LINKS),
        **dict.fromkeys(_REPOSITORY_COUNTS.split(), 0),
        **dict.fromkeys(_REPOSITORY_FLAGS.split(), False),
        **dict.fromkeys(("description", "homepage", "language", "license"), None),
        **dict.fromkeys(("created_at", "updated_at", "pushed_at"), EPOCH),
        "name": name,
        "full_name": full_name,
        "private": private,
        "owner": user(url, owner),
        "default_branch": "main",
    }


def file(url: str, path: str, data: bytes) -> Json:
    links = dict.fromkeys(("git", "html", "self"), url)
    return {
        **dict.fromkeys(("url", "git_url", "html_url", "download_url"), url),
        "type": "file",
        "encoding": "base64",
        "size": len(data),
        "name": path.rpartition("/")[2],
        "path": path,
        "content": base64.encodebytes(data).decode(),
        "sha": "0" * 40,
        "_links": links,
    }


def workflow(url: str, name: str, number: int) -> Json:
    return {
        **resource(f"{url}/workflows/{number}", "html badge", number),
        **dict.fromkeys(("created_at", "updated_at"), EPOCH),
        "name": name,
        "path": f".github/workflows/{name.lower().replace(' ', '-')}.yml",
        "state": "active",
    }


def status(url: str) -> Json:
    unset = dict.fromkeys(("avatar_url", "creator", "target_url"), None)
    return {**resource(f"{url}/status"), **unset, "created_at": EPOCH, "updated_at": EPOCH}


def release(url: str, notes: str, assets: list[Json]) -> Json:
    common: Json = {
        **resource(f"{url}/asset"),
        "content_type": "application/gzip",
        "size": 1,
        "state": "uploaded",
        "label": None,
        "download_count": 0,
        "uploader": None,
        "created_at": EPOCH,
        "updated_at": EPOCH,
    }
    return {
        **resource(f"{url}/release", "assets upload tarball zipball html"),
        "created_at": EPOCH,
        "published_at": EPOCH,
        "draft": False,
        "prerelease": False,
        "name": "latest",
        "tag_name": "latest",
        "target_commitish": "main",
        "author": user(url, "actions"),
        **({"body": notes} if notes else {}),
        "assets": [common | asset for asset in assets],
    }


def jit_config(url: str, runner_id: int, name: str) -> str:
    """Returns a config that is complete enough for the real runner program to start from."""
    files = {
        ".runner": {
            "agentId": runner_id,
            "agentName": name,
            "poolId": 1,
            "workFolder": "_work",
            "ephemeral": True,
            "disableUpdate": True,
            "useV2Flow": True,
            "serverUrl": f"{url}/_runner/{runner_id}/",
            "serverUrlV2": f"{url}/_runner/{runner_id}/",
            "gitHubUrl": url,
        },
        ".credentials": {
            "scheme": "OAuth",
            "data": {
                "clientId": str(uuid.uuid4()),
                "authorizationUrl": f"{url}/_runner/{runner_id}/token",
            },
        },
        ".credentials_rsaparams": _key(),
    }
    return _encode({name: _encode(content) for name, content in files.items()})


def runner_id_in(text: str) -> int:
    """Returns the id in a runner's file .runner, which the text is or quotes."""
    found = re.search(r'"agentId": ?([0-9]+)', text)
    return int(found[1]) if found else 0


def _encode(data: object) -> str:
    return base64.b64encode(json.dumps(data, separators=(",", ":")).encode()).decode()


@cache
def _key() -> dict[str, str]:
    key = rsa.generate_private_key(65537, 2048).private_numbers()
    parts = {
        "d": (key.d, 256),
        "dp": (key.dmp1, 128),
        "dq": (key.dmq1, 128),
        "exponent": (key.public_numbers.e, 3),
        "inverseQ": (key.iqmp, 128),
        "modulus": (key.public_numbers.n, 256),
        "p": (key.p, 128),
        "q": (key.q, 128),
    }
    return {
        name: base64.b64encode(number.to_bytes(length, "big")).decode()
        for name, (number, length) in parts.items()
    }
