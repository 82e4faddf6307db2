"""The calls about the webhooks of a repository or of an organization."""

from dataclasses import dataclass
from typing import Any

from provisioner.errors import Denied, ProvisionerError
from provisioner.github import replies
from provisioner.github.transport import DENIAL_STATUSES, FEW_TRIES, ONE_TRY, Transport

EVENT = "workflow_job"


@dataclass(frozen=True)
class Hook:
    id: int
    url: str
    is_active: bool


class Hooks:
    def __init__(self, transport: Transport, token: str, owner: str) -> None:
        """The owner is an organization, or a repository as owner/name."""
        self._transport = transport
        self._token = token
        self._owner = owner
        self._is_a_repository = "/" in owner

    def for_jobs(self) -> list[Hook]:
        return [
            Hook(item["id"], item["config"].get("url") or "", item["active"])
            for item in self._call("GET", "?per_page=100", replies.HOOKS)
            if EVENT in item["events"]
        ]

    def add(self, url: str, secret: str) -> None:
        config = {"url": url, "content_type": "json", "secret": secret}
        self._call("POST", "", replies.HOOK, {"name": "web", "events": [EVENT], "config": config})

    def remove(self, hook: Hook) -> None:
        self._call("DELETE", f"/{hook.id}", replies.REMOVED)

    def last_statuses(self, hook: Hook) -> list[int]:
        """Returns how its latest deliveries were answered, the newest first."""
        found = self._call("GET", f"/{hook.id}/deliveries?per_page=30", replies.DELIVERIES)
        return [item["status_code"] for item in found]

    def _call(self, method: str, rest: str, success: replies.Success, body: object = None) -> Any:
        reply = self._transport.request(
            method,
            f"/{'repos' if self._is_a_repository else 'orgs'}/{self._owner}/hooks{rest}",
            token=self._token,
            retries=FEW_TRIES if method == "GET" else ONE_TRY,
            success=success,
            body=body,
        )
        if reply.status == success.status:
            return reply.body
        cause = f"GitHub refused a call about the webhooks of {self._owner} ({reply.message})."
        if reply.status in DENIAL_STATUSES:
            remedy = "Log in as an admin of it. A token needs the Webhooks permission."
            if not self._is_a_repository:
                remedy += " For gh's login, run: gh auth refresh --scopes admin:org_hook"
            raise Denied(cause, remedy)
        raise ProvisionerError(cause)
