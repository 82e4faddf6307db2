"""A stand-in for the part of GitHub's REST API that provisioner uses."""

import base64
import hashlib
import itertools
import json
import re
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from provisioner.runtime.clock import Clock
from provisioner.sandbox import github_organization, github_registration, github_settings, shapes
from provisioner.sandbox.github_app import App
from provisioner.sandbox.github_organization import OrganizationCalls
from provisioner.sandbox.github_runs import error
from provisioner.sandbox.github_state import Group, Job, Runner
from provisioner.sandbox.service import Answer, Call, Effect, reply
from provisioner.sandbox.shapes import Json

_RUNNERS = r"/(repos/[^/]+/[^/]+|orgs/[^/]+)/actions/runners"
_GROUP = r"/orgs/[^/]+/actions/runner-groups/(\d+)"
_ROUTES = {
    "mint": ("POST", _RUNNERS + "/generate-jitconfig"),
    "registration_token": ("POST", _RUNNERS + "/registration-token"),
    "downloads": ("GET", _RUNNERS + "/downloads"),
    "list_runners": ("GET", _RUNNERS),
    "get_runner": ("GET", _RUNNERS + r"/(\d+)"),
    "delete_runner": ("DELETE", _RUNNERS + r"/(\d+)"),
    "group": ("GET", _GROUP),
    "group_repositories": ("GET", _GROUP + "/repositories"),
    "jobs": ("GET", r"/repos/[^/]+/[^/]+/actions/runs/(\d+)/jobs"),
    "run": ("GET", r"/repos/([^/]+/[^/]+)/actions/runs/(\d+)"),
    "attempt": ("GET", r"/repos/[^/]+/[^/]+/actions/runs/(\d+)/attempts/(\d+)"),
    "runs": ("GET", "/repos/([^/]+/[^/]+)/actions/runs"),
    "cancel": ("POST", r"/repos/[^/]+/[^/]+/actions/runs/(\d+)/cancel"),
    "force_cancel": ("POST", r"/repos/[^/]+/[^/]+/actions/runs/(\d+)/force-cancel"),
    "rerun": ("POST", r"/repos/[^/]+/[^/]+/actions/runs/(\d+)/rerun"),
    "rerun_failed": ("POST", r"/repos/[^/]+/[^/]+/actions/runs/(\d+)/rerun-failed-jobs"),
    "workflows": ("GET", "/repos/[^/]+/[^/]+/actions/workflows"),
    "workflow_runs": ("GET", r"/repos/([^/]+/[^/]+)/actions/workflows/(\d+)/runs"),
    "dispatch": ("POST", r"/repos/[^/]+/[^/]+/actions/workflows/(\d+)(?:\.yml)?/dispatches"),
    "status": ("POST", "/repos/[^/]+/[^/]+/statuses/([0-9a-f]+)"),
    "contents": ("GET", "/repos/([^/]+/[^/]+)/contents/(.+)"),
    "installation": ("GET", "/repos/([^/]+/[^/]+)/installation"),
    "app_token": ("POST", r"/app/installations/(\d+)/access_tokens"),
    "environments": ("GET", "/repos/[^/]+/[^/]+/environments"),
    "release": ("GET", "/repos/actions/runner/releases/latest"),
    **github_organization.ROUTES,
    **github_settings.ROUTES,
}
_OPEN_TO_WORKFLOWS = (
    *("jobs", "run", "attempt", "runs", "release", "repository", "contents"),
    *("cancel", "force_cancel", "rerun", "rerun_failed", "status"),
    *("workflows", "workflow_runs", "dispatch", "environments"),
)


def refuse(status: int, message: str, headers: Mapping[str, str] | None = None) -> Effect:
    return reply(error(status, message, headers))


class GitHub(OrganizationCalls):
    def __init__(self, clock: Clock, lock: "threading.RLock", tick: Callable[[], None]) -> None:
        super().__init__(clock, lock, tick)
        self.token = f"ghp_{secrets.token_hex(18)}"
        self.token_expires_at: float | None = None
        self.login = f"gho_{secrets.token_hex(18)}"  # This is an admin's own token, as gh has.
        self.settings = github_settings.RepositorySettings()
        self.prefix = ""  # This is /api/v3 on Enterprise Server.
        # One read in so many gets a 401 or a 502 for no reason, in turn. With None, none does.
        self.strays_every: int | None = 97
        self._reads = 0
        self.statuses: list[tuple[str, Json]] = []  # Each status is kept with its commit.
        self.groups = {1: Group()}
        self.registration_tokens: dict[str, str] = {}  # This maps each token to its scope.
        self.archives = dict.fromkeys(("x64", "arm64"), github_registration.stand_in_archive())
        self.hourly_limit: int | None = None  # If this is set, each token is held to it.
        self._hours: dict[str, tuple[float, int]] = {}  # This has each token's reset and its use.
        self.checksums_in = {"digest"}  # The others, "downloads" and "notes", are optional.
        self.download_token = ""
        self.app = App(clock)
        self.oidc_request_token = secrets.token_hex(20)
        self.files: dict[tuple[str, str, str], bytes] = {}  # The key is repository, path and ref.
        self._ids = itertools.count(1)

    def add_runner(self, name: str, scope: str, labels: Sequence[str], **state: Any) -> Runner:
        runner = Runner(id=next(self._ids), name=name, scope=scope, labels=list(labels), **state)
        self.runners[runner.id] = runner
        return runner

    def begin_job(self, runner: Runner, run_id: int) -> Job:
        runner.busy = True
        job = Job(
            run_id=run_id, status="in_progress", runner_name=runner.name, labels=runner.labels
        )
        self.jobs.append(job)
        return job

    def finish_job(self, runner: Runner, job: Job) -> None:
        job.status, job.completed_at, runner.busy = "completed", self.clock.now(), False
        if runner.ephemeral:
            self.runners.pop(runner.id, None)

    def identify(self, call: Call) -> str:
        if call.path.startswith("/_archive/"):
            return "archive"
        if call.path == "/_oidc":
            return "oidc"
        if of_the_program := github_registration.operation_of(call):
            return of_the_program
        return next((name for name in _ROUTES if self._match(name, call)), "unknown")

    def serve(self, call: Call) -> Answer:
        token = re.sub("^(Bearer|token) ", "", call.headers.get("authorization", ""))
        if call.operation == "archive":
            allowed = token == self.download_token
            return Answer(200, self.archives[call.path.split("/")[2]]) if allowed else Answer(403)
        if call.operation == "oidc":
            return self._oidc(call, token)
        if call.operation.startswith("program_"):
            return github_registration.serve(self, call)
        known = (self.token, self.login, self.workflow_token)
        if call.operation in ("installation", "app_token"):
            if not self.app.has_signed(token):
                return error(401, "A JSON web token could not be decoded")
        elif token not in known and not self.app.accepts(token):
            return error(401, "Bad credentials")
        match = self._match(call.operation, call)
        if match is None or self._is_anothers_run(call.path):
            return error(404, "Not Found")
        if token == self.workflow_token and call.operation not in _OPEN_TO_WORKFLOWS:
            return error(403, "Resource not accessible by integration")
        if stray := self._stray(call):
            return stray
        answer = self._within_the_limit(token, lambda: self._answer(call, match))
        if token == self.token and self.token_expires_at:
            stamp = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self.token_expires_at))
            expiry = {"github-authentication-token-expiration": stamp}
            return replace(answer, headers={**answer.headers, **expiry})
        return answer

    def _stray(self, call: Call) -> Answer | None:
        self._reads += call.method == "GET"
        if call.method != "GET" or not self.strays_every or self._reads % self.strays_every:
            return None
        call.faulted, is_even = True, self._reads // self.strays_every % 2 == 0
        return error(502, "Server Error") if is_even else error(401, "Bad credentials")

    def _environments(self, call: Call) -> Answer:
        known = dict(self.settings.environments)
        if self.queue.has_approvals:
            known["approved"] = github_settings.Environment({"wait_timer": 1})
        return self._page(call, "environments", [each.json(name) for name, each in known.items()])

    def _within_the_limit(self, token: str, answer: Callable[[], Answer]) -> Answer:
        if self.hourly_limit is None:
            return answer()
        now, (resets_at, used) = self.clock.now(), self._hours.get(token, (0, 0))
        if now >= resets_at:
            resets_at, used = now + 3600, 0
        given = answer() if used < self.hourly_limit else error(403, "API rate limit exceeded")
        used += given.status != 304
        self._hours[token] = resets_at, used
        figures = {
            "Limit": self.hourly_limit,
            "Remaining": self.hourly_limit - used,
            "Reset": resets_at,
        }
        headers = {f"X-RateLimit-{name}": str(max(0, int(n))) for name, n in figures.items()}
        return replace(given, headers={**given.headers, **headers})

    def _answer(self, call: Call, match: re.Match[str]) -> Answer:
        owner = self.settings if call.operation in github_settings.ROUTES else self
        answer: Answer = getattr(owner, f"_{call.operation}")(call, *match.groups())
        if answer.status != 200:
            return answer
        tag = f'"{hashlib.sha256(answer.body).hexdigest()}"'
        if call.headers.get("if-none-match") == tag:
            return Answer(304, headers={"ETag": tag})
        return Answer(200, answer.body, {**answer.headers, "ETag": tag})

    def _match(self, name: str, call: Call) -> re.Match[str] | None:
        method, pattern = _ROUTES.get(name, ("", ""))
        if method != call.method or not re.fullmatch(self.prefix + pattern, call.path):
            return None
        return re.fullmatch(self.prefix + pattern, self._redirected(call.path))

    def _oidc(self, call: Call, token: str) -> Answer:
        if token != self.oidc_request_token:
            return error(401, "Bad credentials")
        # The sandbox's STS reads these claims, and checks no signature.
        claims = {"aud": call.parameters.get("audience"), "exp": self.clock.now() + 300}
        claims["sub"] = self.settings.job_subject
        return Answer.json(200, {"value": base64.b64encode(json.dumps(claims).encode()).decode()})

    def _installation(self, call: Call, repository: str) -> Answer:
        if repository not in self.app.repositories:
            return error(404, "Not Found")
        return Answer.json(200, self.app.json(self.url))

    def _app_token(self, call: Call, installation: str) -> Answer:
        if int(installation) != self.app.installation:
            return error(404, "Not Found")
        return Answer.json(201, self.app.new_token())

    def _contents(self, call: Call, repository: str, path: str) -> Answer:
        data = self.files.get((repository, unquote(path), call.parameters.get("ref", "")))
        if data is None:
            return error(404, "Not Found")
        return Answer.json(200, shapes.file(self.url, unquote(path), data))

    def _mint(self, call: Call, scope: str) -> Answer:
        asked = json.loads(call.body)
        name, labels, group_id = asked["name"], asked["labels"], asked["runner_group_id"]
        if not 1 <= len(labels) <= 100 or len(name) > 64 or max(map(len, labels)) > 256:
            return error(422, "Validation Failed")
        if group_id not in self.groups:
            return error(404, "Not Found")
        if any(runner.name == name for runner in self._in(scope)):
            return error(409, "A runner with the name already exists.")
        runner = self.add_runner(name, scope, labels, group_id=group_id)
        config = shapes.jit_config(self.url, runner.id, name)
        return Answer.json(201, {"runner": self._runner_json(runner), "encoded_jit_config": config})

    def _registration_token(self, call: Call, scope: str) -> Answer:
        token = secrets.token_hex(15).upper()
        self.registration_tokens[token] = scope
        expires = shapes.timestamp(self.clock.now() + 3600)
        return Answer.json(201, {"token": token, "expires_at": expires})

    def _list_runners(self, call: Call, scope: str) -> Answer:
        found = [r for r in self._in(scope) if call.parameters.get("name", r.name) == r.name]
        return self._page(call, "runners", [self._runner_json(runner) for runner in found])

    def _get_runner(self, call: Call, scope: str, number: str) -> Answer:
        runner = next((r for r in self._in(scope) if r.id == int(number)), None)
        return Answer.json(200, self._runner_json(runner)) if runner else error(404, "Not Found")

    def _delete_runner(self, call: Call, scope: str, number: str) -> Answer:
        runner = next((r for r in self._in(scope) if r.id == int(number)), None)
        if runner is None:
            return error(404, "Not Found")
        if runner.busy:
            return error(422, f"Runner {runner.name} is still running a job")
        del self.runners[runner.id]
        return Answer(204)

    def _downloads(self, call: Call, scope: str) -> Answer:
        items = []
        for architecture in self.archives:
            name, url, checksum = self._archive(architecture)
            item = {"os": "linux", "architecture": architecture, "filename": name}
            item["download_url"] = url
            if "downloads" in self.checksums_in:
                item["sha256_checksum"] = checksum
            if self.download_token:
                item["temp_download_token"] = self.download_token
            items.append(item)
        return Answer.json(200, items)

    def _release(self, call: Call) -> Answer:
        notes = ""
        assets: list[Json] = []
        for architecture in self.archives:
            name, url, checksum = self._archive(architecture)
            digest = f"sha256:{checksum}" if "digest" in self.checksums_in else None
            assets.append({"name": name, "browser_download_url": url, "digest": digest})
            if "notes" in self.checksums_in:
                notes += f"- {name} <!-- BEGIN SHA linux-{architecture} -->{checksum}\n"
        return Answer.json(200, shapes.release(self.url, notes, assets))

    def _group(self, call: Call, number: str) -> Answer:
        group = self.groups.get(int(number))
        if group is None:
            return error(404, "Not Found")
        return Answer.json(200, group.json(self.url, int(number)))

    def _group_repositories(self, call: Call, number: str) -> Answer:
        names = self.groups[int(number)].repositories or []
        found = [shapes.repository(self.url, name, self.private) for name in names]
        return self._page(call, "repositories", found)

    def _status(self, call: Call, sha: str) -> Answer:
        asked = json.loads(call.body)
        if len(asked["description"]) > 140:
            return error(422, "Validation Failed")
        self.statuses.append((sha, asked))
        return Answer.json(201, shapes.status(self.url) | asked)

    def _runner_json(self, runner: Runner) -> Json:
        return self._without(runner.json(), "ephemeral", "runner_group_id")

    def _in(self, scope: str) -> list[Runner]:
        return [r for r in list(self.runners.values()) if r.scope.lower() == scope.lower()]

    def _archive(self, architecture: str) -> tuple[str, str, str]:
        name = f"actions-runner-linux-{architecture}-2.999.0.tar.gz"
        checksum = hashlib.sha256(self.archives[architecture]).hexdigest()
        return name, f"{self.url}/_archive/{architecture}/{name}", checksum
