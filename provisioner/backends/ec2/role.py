"""Credentials from a role that the job assumes with its OIDC token. botocore renews them."""

from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import Any

from botocore.credentials import CredentialProvider, DeferredRefreshableCredentials

from provisioner.errors import Denied, Rejected, Transient, Unreachable
from provisioner.github.oidc import identity_token
from provisioner.model.settings import RoleSettings
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log


class RoleRefused(Denied):
    """The role could not be assumed, so no call was sent."""


class RoleProvider(CredentialProvider):
    METHOD = "provisioner-role"

    def __init__(
        self,
        role: RoleSettings,
        clock: Clock,
        log: Log,
        regions: Callable[[], Sequence[str]],
        assume: Callable[[str, dict[str, str]], Any],
    ) -> None:
        """Assume makes the call to STS in one of the regions, which are those in use."""
        self._role = role
        self._clock = clock
        self._log = log
        self._regions = regions
        self._assume = assume

    def load(self) -> DeferredRefreshableCredentials:
        return DeferredRefreshableCredentials(
            self._fetch,
            self.METHOD,
            time_fetcher=lambda: datetime.fromtimestamp(self._clock.now(), timezone.utc),
        )

    def _fetch(self) -> dict[str, str]:
        role = self._role
        audience = "sts.amazonaws.com" + (".cn" if role.arn.startswith("arn:aws-cn:") else "")
        try:
            token = identity_token(
                role.token_url, role.request_token, audience, self._clock, self._log
            )
        except Denied as error:
            raise RoleRefused(error.cause, error.remedy) from None
        asked = {"RoleArn": role.arn, "RoleSessionName": role.session_name}
        given = self._ask_any_region(asked | {"WebIdentityToken": token})["Credentials"]
        for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"):
            self._log.hide(given[name])
        return {
            "access_key": given["AccessKeyId"],
            "secret_key": given["SecretAccessKey"],
            "token": given["SessionToken"],
            "expiry_time": given["Expiration"].isoformat(),
        }

    def _ask_any_region(self, asked: dict[str, str]) -> Any:
        """The credentials serve every region, so one that is down must not keep them from us."""
        errors: list[Rejected | Transient] = []
        for region in self._regions():
            try:
                return self._assume(region, asked)
            except (Rejected, Transient) as error:
                errors.append(error)
        # STS gives these codes when it could not reach GitHub, or the token was slow to arrive.
        passing = ("IDPCommunicationError", "ExpiredTokenException")
        for failure in errors:
            if isinstance(failure, Rejected) and failure.code not in passing:
                raise RoleRefused(
                    f"The role {self._role.arn} could not be assumed ({failure.cause}).",
                    "Check 'aws-role', and that the role trusts this job's OIDC subject.",
                )
        raise Unreachable(f"The role could not be assumed just now: {errors[0].cause}")
