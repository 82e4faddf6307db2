"""The calls about the runners of a repository or of its organization."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from provisioner.errors import Denied, ProvisionerError
from provisioner.github import replies
from provisioner.github.hooks import Hooks
from provisioner.github.limiter import Meter
from provisioner.github.records import Runner
from provisioner.github.runner_files import files_in
from provisioner.github.runs import Runs
from provisioner.github.transport import (
    DENIAL_STATUSES,
    FEW_TRIES,
    MANY_TRIES,
    PAGE_SIZE,
    Reply,
    RetryPolicy,
    Transport,
)
from provisioner.github.workflows import Workflows
from provisioner.model import Download, RunnerFiles
from provisioner.model.settings import Settings
from provisioner.runtime.threads import gather


class NameTaken(ProvisionerError):
    pass


class LabelsRefused(ProvisionerError):
    pass


class RunnerBusy(ProvisionerError):
    pass


class GitHub:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self.settings = settings
        self.runs = Runs(settings, transport)
        self.workflows = Workflows(settings, transport)
        self._transport = transport
        self.scope = (
            f"/orgs/{settings.organization}"
            if settings.organization
            else f"/repos/{settings.repository}"
        )
        self._runners = f"{self.scope}/actions/runners"
        self._pages: int | None = None

    def of(self, repository: str, repository_id: str = "") -> "GitHub":
        """Returns a client for another repository, which shares this one's rate limits."""
        settings = self.settings
        is_this = repository.lower() == settings.repository.lower()
        if is_this and repository_id in ("", settings.repository_id):
            return self
        inside = repository.partition("/")[0].lower() == (settings.organization or "").lower()
        organization = settings.organization if inside else None
        other = replace(
            settings,
            repository=repository,
            repository_id=repository_id,
            run_repository=settings.run_repository or settings.repository,
            organization=organization,
            workflow_token=settings.workflow_token if is_this else None,
        )
        return GitHub(other, self._transport)

    def hooks(self, owner: str) -> Hooks:
        return Hooks(self._transport, self._token(), owner)

    def runs_with(self, token: str) -> tuple[Runs, Meter]:
        """Returns the calls about runs that use only this token, and the meter of its limit."""
        settings = replace(self.settings, token=token, workflow_token=None)
        return Runs(settings, self._transport), self._transport.meters[token]

    def doubt_rejections(self, for_s: float) -> None:
        """Makes a 401 count as a passing fault until it has lasted so long."""
        tokens = filter(None, (self.settings.token, self.settings.workflow_token))
        self._transport.rejections.doubted_for_s = dict.fromkeys(tokens, for_s)

    @property
    def expiry_notice(self) -> str:
        """Returns a warning if a reply has shown that the token expires soon."""
        return self._transport.expiry.notice

    @property
    def registration_url(self) -> str:
        settings = self.settings
        return f"{settings.server_url}/{settings.organization or settings.repository}"

    def mint(self, name: str, labels: Sequence[str]) -> tuple[int, RunnerFiles]:
        """Registers a just-in-time runner, and returns its id and its files.

        After NoAnswer the runner may exist, but it is of no use without its files.
        """
        group = self.settings.runner_group_id
        body = {"name": name, "runner_group_id": group, "labels": list(labels)}
        path = f"{self._runners}/generate-jitconfig"
        reply = self._call(
            "POST", path, MANY_TRIES, body=body, repeatable=False, success=replies.MINTED
        )
        if reply.status == 409:
            raise NameTaken(
                f"GitHub refused the runner name {name} ({reply.message}).", "Run again."
            )
        if reply.status == 422:
            raise LabelsRefused(
                f"GitHub refused a runner with the labels {', '.join(labels)} ({reply.message}).",
                "Use fewer, shorter or plainer labels.",
            )
        if reply.status in (403, 404) and (self.settings.organization or group != 1):
            denied = self._denied(reply)
            setting = self.settings.front_end.name_of("runner-group-id")
            also = f"Also check that runner group {group} exists ({setting})."
            raise Denied(denied.cause, f"{denied.remedy} {also}")
        data = self._expect(reply, 201)
        return data["runner"]["id"], files_in(data["encoded_jit_config"])

    def registration_token(self, retries: RetryPolicy) -> str:
        reply = self._call(
            "POST", f"{self._runners}/registration-token", retries, success=replies.TOKEN
        )
        token = str(self._expect(reply, 201)["token"])
        self._transport.log.hide(token)
        return token

    def download(self, download: Download) -> bytes:
        return self._transport.download(download.url, download.token, download.sha256)

    def remove(self, runner_id: int, retries: RetryPolicy) -> None:
        """Removes the registration. A runner that is already gone is no error."""
        reply = self._call(
            "DELETE", f"{self._runners}/{runner_id}", retries, success=replies.REMOVED
        )
        if reply.status == 422:
            raise RunnerBusy(f"GitHub still counts it as busy ({reply.message})")
        if reply.status != 404:
            self._expect(reply, 204)

    def runner(self, name: str, runner_id: int | None, retries: RetryPolicy) -> Runner | None:
        if runner_id is None:
            named = self._list_runners(retries, {"name": name})
            return next((runner for runner in named if runner.name == name), None)
        reply = self._call("GET", f"{self._runners}/{runner_id}", retries, success=replies.RUNNER)
        return None if reply.status == 404 else Runner.read(self._expect(reply, 200))

    def all_runners(self, retries: RetryPolicy) -> list[Runner]:
        return list(self._list_runners(retries, {}))

    def look_up(self, wanted: Mapping[str, int | None], retries: RetryPolicy) -> dict[str, Runner]:
        """Returns those of the wanted runners that exist, using as few requests as it can.

        Wanted maps each name to the runner's id, where that is known.
        """
        found: dict[str, Runner] = {}
        if self.cost_of(len(wanted)) < len(wanted):
            for runner in self._list_runners(retries, {}):
                if runner.name in wanted:
                    found[runner.name] = runner
                # The first page tells the list's length, which may show that direct look-ups are
                # cheaper.
                if len(found) == len(wanted) or self.cost_of(len(wanted)) == len(wanted):
                    break
        # Pages shift while they are read, so only a direct look-up shows that a runner is gone.
        rest = [name for name in wanted if name not in found]
        direct = gather(lambda name: self.runner(name, wanted[name], retries), rest)
        return found | {runner.name: runner for runner in direct if runner}

    def default_branch(self) -> str | None:
        """Returns None if it cannot be read."""
        with suppress(ProvisionerError):
            found = self.get_optional(
                f"/repos/{self.settings.repository}", FEW_TRIES, replies.SETTINGS
            )
            return str(found["default_branch"]) if found else None
        return None

    @property
    def is_paged(self) -> bool:
        """Returns whether the last list of runners took more than one request."""
        return self._pages != 1

    def cost_of(self, runners: int) -> int:
        """Returns how many requests one look-up of so many runners takes."""
        return min(runners, self._pages or 2)

    def get_optional(
        self, path: str, retries: RetryPolicy, success: replies.Success | None = None
    ) -> Any:
        """Reads a fact that start can do without.

        Returns None if it is withheld; a bad token raises.
        """
        reply = self._call("GET", path, retries, success=success)
        return None if reply.status in (403, 404) else self._expect(reply, 200)

    def pages(
        self,
        path: str,
        retries: RetryPolicy,
        query: Mapping[str, str],
        success: replies.Success | None = None,
    ) -> Iterator[Reply]:
        return self._transport.pages(
            path, token=self._token(), retries=retries, query=query, success=success
        )

    def _list_runners(self, retries: RetryPolicy, query: Mapping[str, str]) -> Iterator[Runner]:
        for page, reply in enumerate(self.pages(self._runners, retries, query, replies.RUNNERS), 1):
            data = self._expect(reply, 200)
            if not query:
                self._pages = max(page, math.ceil(data["total_count"] / PAGE_SIZE))
            yield from map(Runner.read, data["runners"])

    def _call(self, method: str, path: str, retries: RetryPolicy, **options: Any) -> Reply:
        token = self._token()
        return self._transport.request(method, path, token=token, retries=retries, **options)

    @property
    def _token_name(self) -> str:
        return self.settings.front_end.name_of("github-token")

    def _token(self) -> str:
        if self.settings.token is None:
            if self.settings.why_no_token:
                raise Denied(self.settings.why_no_token)
            raise Denied("No GitHub token was given.", f"Set {self._token_name}.")
        return self.settings.token

    def _expect(self, reply: Reply, status: int) -> Any:
        if reply.status in DENIAL_STATUSES:
            raise self._denied(reply)
        if reply.status != status:
            raise ProvisionerError(f"GitHub rejected a request: {reply.message}.")
        return reply.body

    def _denied(self, reply: Reply) -> Denied:
        if reply.status == 401:
            return Denied(
                f"GitHub rejected the token ({reply.message}): it is wrong, expired or revoked.",
                self.settings.front_end.choose(
                    action="Create a new one and update the secret behind 'github-token' "
                    "(GH_PERSONAL_ACCESS_TOKEN).",
                    command="Create a new one, and put it in GH_TOKEN.",
                ),
            )
        if self.settings.app:
            permission = "Self-hosted runners" if self.settings.organization else "Administration"
            return Denied(
                f"The GitHub App may not manage the runners of {self.registration_url} "
                f"({reply.message}).",
                f"Give the app the {permission} permission (write), and accept the change.",
            )
        if self.settings.organization:
            needed = "the 'admin:org' scope, or the organization's Self-hosted runners permission"
        else:
            needed = "the 'repo' scope, or the repository's Administration permission"
        return Denied(
            "The token may not manage the runners of "
            f"{self.settings.organization or self.settings.repository} ({reply.message}).",
            f"{self._token_name} must be an administrator's token with {needed} (write); a "
            "workflow's own GITHUB_TOKEN cannot do this.",
        )
