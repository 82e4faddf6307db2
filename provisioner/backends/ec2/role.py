"""Credentials from a role that the job assumes with its OIDC token. botocore renews them."""

from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import Any

from botocore.credentials import CredentialProvider, DeferredRefreshableCredentials

from provisioner.backends.ec2.login import RoleSettings
from provisioner.errors import Denied, Rejected, Throttled, Transient, Unreachable
from provisioner.github.oidc import identity_token
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log

# With these words, InvalidIdentityToken is a fault of the account's set-up.
_OF_THE_PROVIDER = ("No OpenIDConnect provider", "Incorrect token audience")


class RoleRefused(Denied):
    """The role could not be assumed, so no call was sent."""


class SessionTooLong(RoleRefused):
    """The role allows no session of the length that was asked for."""


class LoginFailedForNow(Unreachable):
    """The login failed in a way that may pass, so the call that needed it was not sent."""


def is_passing(code: str, detail: str) -> bool:
    """STS gives these codes when it could not reach GitHub, or the token was slow to arrive."""
    if code == "InvalidIdentityToken":
        return not any(words in detail for words in _OF_THE_PROVIDER)
    return code in ("IDPCommunicationError", "ExpiredTokenException")


class RoleProvider(CredentialProvider):
    METHOD = "provisioner-role"

    def __init__(
        self,
        role: RoleSettings,
        clock: Clock,
        log: Log,
        regions: Callable[[], Sequence[str]],
        assume: Callable[[str, dict[str, object]], Any],
    ) -> None:
        """Assume makes the call to STS in one of the regions, which are those in use."""
        self._role = role
        self._clock = clock
        self._log = log
        self._regions = regions
        self._assume = assume

    def load(self) -> DeferredRefreshableCredentials:
        return DeferredRefreshableCredentials(
            self.fetch,
            self.METHOD,
            time_fetcher=lambda: datetime.fromtimestamp(self._clock.now(), timezone.utc),
        )

    def fetch(self, **narrowing: object) -> dict[str, str]:
        """Returns a new session's credentials. The arguments are more of STS's own parameters."""
        role = self._role
        audience = "sts.amazonaws.com" + (".cn" if role.arn.startswith("arn:aws-cn:") else "")
        try:
            token = identity_token(
                role.token_url, role.request_token, audience, self._clock, self._log
            )
        except Denied as error:
            raise RoleRefused(error.cause, error.remedy) from None
        asked = {"RoleArn": role.arn, "RoleSessionName": role.session_name, **narrowing}
        given = self._ask_any_region(asked | {"WebIdentityToken": token})["Credentials"]
        for name in ("AccessKeyId", "SecretAccessKey", "SessionToken"):
            self._log.hide(given[name])
        return {
            "access_key": given["AccessKeyId"],
            "secret_key": given["SecretAccessKey"],
            "token": given["SessionToken"],
            "expiry_time": given["Expiration"].isoformat(),
        }

    def _ask_any_region(self, asked: dict[str, object]) -> Any:
        """The credentials serve every region, so one that is down must not keep them from us."""
        errors: list[Rejected | Transient] = []
        for region in self._regions():
            try:
                return self._assume(region, asked)
            except LoginFailedForNow:  # Every region would have the same trouble with GitHub.
                raise
            except (Rejected, Transient) as error:
                errors.append(error)
        for failure in errors:
            if isinstance(failure, Rejected) and "DurationSeconds" in failure.detail:
                raise SessionTooLong(failure.cause)
            if isinstance(failure, Rejected):
                remedy = "Check 'aws-role', and that the role trusts this job's OIDC subject."
                if failure.code == "InvalidIdentityToken":
                    remedy = (
                        "Give the AWS account an OIDC provider for GitHub, with the audience "
                        "sts.amazonaws.com. 'provisioner init' does that."
                    )
                raise RoleRefused(
                    f"The role {self._role.arn} could not be assumed ({failure.cause}).", remedy
                )
        first = errors[0]
        kind = LoginFailedForNow if isinstance(first, Throttled) else Unreachable
        raise kind(f"The role could not be assumed just now: {first.cause}", first.remedy)
