"""Runners and jobs, of a repository or its organization."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.records import Job, Runner, RunState
from provisioner.github.transport import PATIENT, Patience, Reply, Transport
from provisioner.lease import MANUAL, Run
from provisioner.settings import Settings
from provisioner.threads import gather

_PAGE = 100
_REFUSED = (401, 403, 404)


class NameTaken(ProvisionerError):
    pass


class RunnerBusy(ProvisionerError):
    pass


class GitHub:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self.settings = settings
        self._transport = transport
        self.scope = (
            f"/orgs/{settings.organization}"
            if settings.organization
            else f"/repos/{settings.repository}"
        )
        self._runners = f"{self.scope}/actions/runners"
        self._pages: int | None = None

    def of(self, repository: str) -> "GitHub":
        """The client for another repository, sharing this one's limits."""
        settings = self.settings
        if repository.lower() == settings.repository.lower():
            return self
        inside = repository.partition("/")[0].lower() == (settings.organization or "").lower()
        organization = settings.organization if inside else None
        other = replace(
            settings, repository=repository, organization=organization, workflow_token=None
        )
        return GitHub(other, self._transport)

    @property
    def registration_url(self) -> str:
        settings = self.settings
        return f"{settings.server_url}/{settings.organization or settings.repository}"

    def mint(self, name: str, labels: Sequence[str]) -> tuple[Runner, str]:
        """A just-in-time runner and its config. After NoAnswer it may exist, and is of no use."""
        group = self.settings.runner_group_id
        body = {"name": name, "runner_group_id": group, "labels": list(labels)}
        path = f"{self._runners}/generate-jitconfig"
        reply = self._call("POST", path, PATIENT, body=body, repeatable=False)
        if reply.status == 409:
            raise NameTaken(f"GitHub refused the runner name {name} ({reply.message}). Run again.")
        if reply.status in (403, 404) and (self.settings.organization or group != 1):
            raise Denied(
                f"{self._denied(reply)} Also check that runner group {group} exists "
                "('runner-group-id')."
            )
        data = self._expect(reply, 201)
        return Runner.read(data["runner"]), data["encoded_jit_config"]

    def registration_token(self, patience: Patience) -> str:
        reply = self._call("POST", f"{self._runners}/registration-token", patience)
        return str(self._expect(reply, 201)["token"])

    def remove(self, runner_id: int, patience: Patience) -> None:
        """A runner that is already gone is no error."""
        reply = self._call("DELETE", f"{self._runners}/{runner_id}", patience)
        if reply.status == 422:
            raise RunnerBusy(f"GitHub still counts it as busy ({reply.message})")
        if reply.status != 404:
            self._expect(reply, 204)

    def runner(self, name: str, runner_id: int | None, patience: Patience) -> Runner | None:
        if runner_id is None:
            named = self._list_runners(patience, {"name": name})
            return next((runner for runner in named if runner.name == name), None)
        reply = self._call("GET", f"{self._runners}/{runner_id}", patience)
        return None if reply.status == 404 else Runner.read(self._expect(reply, 200))

    def all_runners(self, patience: Patience) -> list[Runner]:
        return list(self._list_runners(patience, {}))

    def look_up(self, wanted: Mapping[str, int | None], patience: Patience) -> dict[str, Runner]:
        """Those of the runners (name to id, if known) that exist, read the cheapest way."""
        found: dict[str, Runner] = {}
        if self.cost_of(len(wanted)) < len(wanted):
            for runner in self._list_runners(patience, {}):
                if runner.name in wanted:
                    found[runner.name] = runner
                # The first page tells the list's length, which may make it the dearer way.
                if len(found) == len(wanted) or self.cost_of(len(wanted)) == len(wanted):
                    break
        # Pages shift while they are read, so only a direct look-up shows that a runner is gone.
        rest = [name for name in wanted if name not in found]
        direct = gather(lambda name: self.runner(name, wanted[name], patience), rest)
        return found | {runner.name: runner for runner in direct if runner}

    @property
    def is_paged(self) -> bool:
        """Whether the last list of runners took more than one request."""
        return self._pages != 1

    def cost_of(self, runners: int) -> int:
        """The requests that one look-up of so many runners takes."""
        return min(runners, self._pages or 2)

    def jobs(self, run: Run, patience: Patience) -> list[Job]:
        """In every attempt."""
        if run.id == MANUAL:
            return []
        bodies = self._read_runs(
            f"/{run.id}/jobs",
            lambda path, token: list(self.pages(path, patience, {"filter": "all"}, token)),
        )
        return [Job.read(job) for body in bodies for job in body["jobs"]]

    def run_state(self, run_id: str, patience: Patience) -> RunState:
        [body] = self._read_runs(
            f"/{run_id}", lambda path, token: [self._call("GET", path, patience, token)]
        )
        return RunState(attempt=body.get("run_attempt", 1), status=body["status"] or "unknown")

    def check_runs_readable(self, patience: Patience) -> None:
        self._read_runs(
            "",
            lambda path, token: [self._call("GET", path, patience, token, query={"per_page": 1})],
        )

    def _read_runs(self, rest: str, read: Callable[[str, str], list[Reply]]) -> list[Any]:
        """With the workflow's token, or else with the other."""
        settings, said = self.settings, "no token"
        for token in dict.fromkeys(filter(None, (settings.workflow_token, settings.token))):
            replies = read(f"/repos/{settings.repository}/actions/runs{rest}", token)
            if replies[-1].status not in _REFUSED:
                return [self._expect(reply, 200) for reply in replies]
            said = replies[-1].message
        raise Denied(
            f"GitHub would not show a run of {settings.repository} ({said}). Unless the run was "
            "deleted, add 'actions: read' to the job's permissions, or Actions (read) to the token."
        )

    def get_optional(self, path: str, patience: Patience) -> Any:
        """For facts that start can do without: None if withheld, though a bad token raises."""
        reply = self._call("GET", path, patience)
        return None if reply.status in (403, 404) else self._expect(reply, 200)

    def pages(
        self, path: str, patience: Patience, query: Mapping[str, str], token: str | None = None
    ) -> Iterator[Reply]:
        # Pages are counted, not followed by URL, so that the token only ever goes to the API.
        page, more = 1, True
        while more:
            paged = {**query, "per_page": _PAGE, "page": page}
            reply = self._call("GET", path, patience, token, query=paged)
            yield reply
            page, more = page + 1, reply.has_more

    def _list_runners(self, patience: Patience, query: Mapping[str, str]) -> Iterator[Runner]:
        for page, reply in enumerate(self.pages(self._runners, patience, query), 1):
            data = self._expect(reply, 200)
            if not query:
                self._pages = max(page, math.ceil(data["total_count"] / _PAGE))
            yield from map(Runner.read, data["runners"])

    def _call(
        self, method: str, path: str, patience: Patience, token: str | None = None, **options: Any
    ) -> Reply:
        token = token or self.settings.token
        if token is None:
            raise Denied("No GitHub token was given. Set 'github-token'.")
        return self._transport.request(method, path, token=token, patience=patience, **options)

    def _expect(self, reply: Reply, status: int) -> Any:
        if reply.status in _REFUSED:
            raise self._denied(reply)
        if reply.status != status:
            raise ProvisionerError(f"GitHub rejected a request: {reply.message}.")
        return reply.body

    def _denied(self, reply: Reply) -> Denied:
        if reply.status == 401:
            return Denied(
                f"GitHub rejected the token ({reply.message}): it is wrong, expired or revoked. "
                "Create a new one and update the secret behind 'github-token' "
                "(GH_PERSONAL_ACCESS_TOKEN)."
            )
        if self.settings.organization:
            needed = "the 'admin:org' scope, or the organization's Self-hosted runners permission"
        else:
            needed = "the 'repo' scope, or the repository's Administration permission"
        return Denied(
            f"The token may not manage the runners of "
            f"{self.settings.organization or self.settings.repository} ({reply.message}). "
            f"'github-token' must be an administrator's token with {needed} (write); "
            "a workflow's own GITHUB_TOKEN cannot do this."
        )
