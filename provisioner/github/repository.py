"""The calls about a repository, for which the workflow's own token is tried before the other."""

import base64
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from provisioner.errors import Denied, NotFound, ProvisionerError
from provisioner.github import replies
from provisioner.github.transport import DENIAL_STATUSES, Reply, RetryPolicy, Transport
from provisioner.model.settings import Settings


class RepositoryCalls:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._settings = settings
        self._transport = transport
        self._repository = f"/repos/{settings.repository}"

    def read_file(self, repository: str, path: str, ref: str, retries: RetryPolicy) -> bytes | None:
        """Returns a file of any repository, or None if the path is something else."""
        get = partial(self._transport.request, "GET", f"/repos/{repository}/contents/{quote(path)}")
        query = {"ref": ref} if ref else {}
        [found] = self._with_a_token(
            lambda token: [
                get(token=token, retries=retries, query=query, success=replies.CONTENTS)
            ],
            (200,),
            lambda message: (
                f"GitHub would not show it ({message}).",
                f"Check the path. {self._how_to_allow('contents', 'read')}",
            ),
        )
        is_file = isinstance(found, dict) and found["type"] == "file" and found.get("content")
        return base64.b64decode(found["content"]) if is_file else None

    def _read(
        self,
        rest: str,
        success: replies.Success,
        retries: RetryPolicy,
        query: Mapping[str, str],
        *,
        paged: bool = False,
        under: str = "/actions",
    ) -> list[Any]:
        path, transport = self._repository + under + rest, self._transport

        def read(token: str) -> list[Reply]:
            asked: dict[str, Any] = {"retries": retries, "query": query, "success": success}
            if paged:
                return list(transport.pages(path, token=token, **asked))
            return [transport.request("GET", path, token=token, **asked)]

        return self._with_a_token(
            read,
            (200,),
            lambda message: (
                f"GitHub would not show a run of {self._settings.repository} ({message}).",
                f"{self._how_to_allow('actions', 'read')} A deleted run gets the same answer.",
            ),
        )

    def _write(
        self,
        rest: str,
        body: object,
        retries: RetryPolicy,
        permission: str,
        success: replies.Success,
        *,
        harmless: tuple[int, ...] = (),
        workflow_token_last: bool = False,
    ) -> None:
        post = partial(self._transport.request, "POST", self._repository + rest, success=success)
        self._with_a_token(
            lambda token: [post(token=token, retries=retries, body=body)],
            (success.status, success.also or success.status, *harmless),
            lambda message: (
                f"GitHub refused to change {self._settings.repository} ({message}).",
                self._how_to_allow(permission, "write"),
            ),
            workflow_token_last=workflow_token_last,
        )

    def _how_to_allow(self, permission: str, level: str) -> str:
        for_a_token = f"{permission.capitalize()} ({level})"
        rest = "; a fork's run cannot have it"
        if level == "read":
            rest = f", or {for_a_token} to the token"
        if self._settings.run_repository:  # A workflow's own token reaches no other repository.
            return f"Give the token, or the app, the {for_a_token} permission there."
        return self._settings.front_end.choose(
            action=f"Add '{permission}: {level}' to the job's permissions{rest}.",
            command=f"Give GH_TOKEN, or the app, the {for_a_token} permission.",
        )

    def _with_a_token(
        self,
        call: Callable[[str], list[Reply]],
        good: tuple[int, ...],
        denial: Callable[[str], tuple[str, str]],
        *,
        workflow_token_last: bool = False,
    ) -> list[Any]:
        tokens, message = [self._settings.workflow_token, self._settings.token], "no token"
        kind = Denied
        if workflow_token_last:
            tokens.reverse()
        for token in dict.fromkeys(filter(None, tokens)):
            pages = call(token)
            message = pages[-1].message
            if pages[-1].status in good:
                return [page.body for page in pages]
            if pages[-1].status not in DENIAL_STATUSES:
                raise ProvisionerError(f"GitHub rejected a request: {message}.")
            kind = NotFound if pages[-1].status == 404 else kind
        raise kind(*denial(message))
