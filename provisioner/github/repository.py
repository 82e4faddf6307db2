"""The calls about a repository, for which the workflow's own token is tried before the other."""

import base64
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from provisioner.errors import Denied, ProvisionerError
from provisioner.github import replies
from provisioner.github.transport import DENIAL_STATUSES, Reply, RetryPolicy, Transport
from provisioner.model.settings import Settings


class RepositoryCalls:
    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._settings = settings
        self._transport = transport
        self._repository = f"/repos/{settings.repository}"

    def read_file(
        self, repository: str, path: str, ref: str, patience: RetryPolicy
    ) -> bytes | None:
        """Returns a file of any repository, or None if the path is something else."""
        get = partial(self._transport.request, "GET", f"/repos/{repository}/contents/{quote(path)}")
        query = {"ref": ref} if ref else {}
        [found] = self._with_a_token(
            lambda token: [
                get(token=token, patience=patience, query=query, success=replies.CONTENTS)
            ],
            (200,),
            lambda message: (
                f"GitHub would not show it ({message}).",
                "Check the path, and that the job has 'contents: read' or the token may read it.",
            ),
        )
        is_file = isinstance(found, dict) and found["type"] == "file" and found.get("content")
        return base64.b64decode(found["content"]) if is_file else None

    def _read(
        self,
        rest: str,
        success: replies.Success,
        patience: RetryPolicy,
        query: Mapping[str, str],
        *,
        paged: bool = False,
    ) -> list[Any]:
        path, transport = f"{self._repository}/actions{rest}", self._transport

        def read(token: str) -> list[Reply]:
            asked: dict[str, Any] = {"patience": patience, "query": query, "success": success}
            if paged:
                return list(transport.pages(path, token=token, **asked))
            return [transport.request("GET", path, token=token, **asked)]

        return self._with_a_token(
            read,
            (200,),
            lambda message: (
                f"GitHub would not show a run of {self._settings.repository} ({message}).",
                "Unless the run was deleted, add 'actions: read' to the job's permissions, or "
                "Actions (read) to the token.",
            ),
        )

    def _write(
        self,
        rest: str,
        body: object,
        patience: RetryPolicy,
        permission: str,
        success: replies.Success,
        *,
        harmless: tuple[int, ...] = (),
        workflow_token_last: bool = False,
    ) -> None:
        post = partial(self._transport.request, "POST", self._repository + rest, success=success)
        self._with_a_token(
            lambda token: [post(token=token, patience=patience, body=body)],
            (success.status, *harmless),
            lambda message: (
                f"GitHub refused to change {self._settings.repository} ({message}).",
                f"Add '{permission}: write' to the job's permissions; a fork's run cannot have it.",
            ),
            workflow_token_last=workflow_token_last,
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
        if workflow_token_last:
            tokens.reverse()
        for token in dict.fromkeys(filter(None, tokens)):
            pages = call(token)
            message = pages[-1].message
            if pages[-1].status in good:
                return [page.body for page in pages]
            if pages[-1].status not in DENIAL_STATUSES:
                raise ProvisionerError(f"GitHub rejected a request: {message}.")
        raise Denied(*denial(message))
