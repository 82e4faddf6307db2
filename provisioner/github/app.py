"""A GitHub App's token, which lasts an hour and is made again whenever it is about to run out."""

import threading
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any

from provisioner.errors import Denied, InputError
from provisioner.github import replies
from provisioner.github.transport import Reply, RetryPolicy, Transport
from provisioner.model.settings import AppSettings
from provisioner.runtime import extras
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log

# A token lasts an hour. Counting from when we got it needs no agreement between clocks.
_RENEW_AFTER_S = 50 * 60
_LATER_JWT_S, _EARLIER_JWT_S = 8 * 60, 60  # GitHub allows ten minutes, and its clock may differ.
_KEY_REMEDY = "Generate a private key in the app's settings, and store the whole .pem file."


class AppToken:
    def __init__(
        self, app: AppSettings, repository: str, transport: Transport, clock: Clock, log: Log
    ) -> None:
        """Raises InputError if the key cannot sign."""
        self._app = app
        self._repository = repository
        self._transport = transport
        self._clock = clock
        self._log = log
        self._lock = threading.Lock()
        self._installation: int | None = None
        self._token, self._made_at = "", 0.0
        self._behind_s = 0.0  # Our clock is this far behind GitHub's.
        extras.install("app")
        self._sign()

    def current(self, retries: RetryPolicy, rejected: str = "") -> str:
        """Returns a token that is fresh, and is not the one that GitHub has just rejected."""
        with self._lock:
            if self._token in ("", rejected) or self._clock.now() > self._made_at + _RENEW_AFTER_S:
                self._made_at, self._token = self._clock.now(), ""
                self._token = self._make(retries)
                self._log.hide(self._token)
            return self._token

    def permissions(self, retries: RetryPolicy) -> dict[str, str]:
        """Returns what the app has been allowed where it is installed."""
        return dict(self._read_installation(retries).get("permissions") or {})

    def _make(self, retries: RetryPolicy) -> str:
        if self._installation is None:
            self._installation = self._read_installation(retries)["id"]
        path = f"/app/installations/{self._installation}/access_tokens"
        return str(self._ask("POST", path, replies.TOKEN, retries)["token"])

    def _read_installation(self, retries: RetryPolicy) -> Any:
        path = f"/repos/{self._repository}/installation"
        return self._ask("GET", path, replies.INSTALLATION, retries)

    def _ask(self, method: str, path: str, success: replies.Success, retries: RetryPolicy) -> Any:
        send = partial(self._transport.request, method, path, retries=retries, success=success)
        reply = send(token=self._sign())
        if reply.status == 401 and self._adopt_githubs_time(reply):
            reply = send(token=self._sign())
        if reply.status != success.status:
            raise self._denied(reply)
        return reply.body

    def _adopt_githubs_time(self, reply: Reply) -> bool:
        """GitHub judges a signature's times by its own clock. Returns whether ours was far off."""
        if (parts := parsedate_tz(reply.date)) is None:
            return False
        before_s, self._behind_s = self._behind_s, mktime_tz(parts) - self._clock.now()
        return abs(self._behind_s - before_s) > _EARLIER_JWT_S / 2

    def _sign(self) -> str:
        key_name = self._app.front_end.name_of("github-app-key")
        try:
            import jwt
        except ImportError:
            raise InputError(
                f"{key_name} needs PyJWT, which is missing.",
                "In a clone of the project, run: pip install '.[app]'",
            ) from None
        now = int(self._clock.now() + self._behind_s)
        claims = {"iss": self._app.id, "iat": now - _EARLIER_JWT_S, "exp": now + _LATER_JWT_S}
        try:
            return jwt.encode(claims, self._app.key, algorithm="RS256")
        except (jwt.PyJWTError, ValueError, TypeError):
            raise InputError(f"{key_name} is not an RSA private key.", _KEY_REMEDY) from None

    def _denied(self, reply: Reply) -> Denied:
        if reply.status == 401:
            id_name = self._app.front_end.name_of("github-app-id")
            return Denied(
                f"GitHub rejected the app's key ({reply.message}).",
                f"Check that {id_name} is the id of the key's own app. {_KEY_REMEDY}",
            )
        return Denied(
            f"The GitHub App {self._app.id} cannot act on {self._repository} ({reply.message}).",
            "Install the app on this repository, and check that it is not suspended.",
        )
