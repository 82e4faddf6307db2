"""Makes the clients of AWS's services, and turns their errors into ours."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import botocore.session
from botocore import exceptions as boto
from botocore.config import Config
from botocore.credentials import CredentialResolver
from botocore.parsers import ResponseParserError

from provisioner.backends.ec2.login import AwsSettings
from provisioner.backends.ec2.replies import check_replies_of, unusable
from provisioner.backends.ec2.role import LoginFailedForNow, RoleProvider, RoleRefused, is_passing
from provisioner.backends.ec2.sdk_models import ModelLoader
from provisioner.errors import (
    Denied,
    Forbidden,
    InputError,
    NoAnswer,
    NoLogin,
    ProvisionerError,
    Rejected,
    Throttled,
    Unreachable,
)
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log
from provisioner.runtime.retry import retrying
from provisioner.runtime.threads import MAX_THREADS

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client

T = TypeVar("T")

# A shortage is an HTTP 500, which botocore would retry; so it retries nothing, and we do.
_CONFIG = Config(
    retries={"total_max_attempts": 1},
    connect_timeout=5,
    read_timeout=20,
    max_pool_connections=MAX_THREADS,
)
# Not every service that speaks S3 takes the newer checksums.
_S3_CONFIG = _CONFIG.merge(
    Config(signature_version="s3v4", request_checksum_calculation="when_required")
)
_THROTTLES = (
    *("RequestLimitExceeded", "Throttling", "ThrottlingException", "RequestThrottled"),
    *("TooManyRequestsException", "SlowDown"),
)
# With these pauses, a login's passing fault is outlasted for about a quarter of a minute.
_LOGIN_ATTEMPTS = 6
_BAD_CREDENTIALS = (
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "RequestExpired",
    "SignatureDoesNotMatch",
)
SHORTAGES = (
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "InsufficientHostCapacity",
    "UnfulfillableCapacity",
    "SpotMaxPriceTooLow",
    "ReservationCapacityExceeded",
)
CREDENTIALS_REMEDY = (
    "Set 'aws-role', or AWS_ACCESS_KEY and AWS_SECRET_KEY, or provide credentials that boto3 finds "
    "(variables, a profile); check that they have not expired and that the region is enabled."
)
_COMMANDS_CREDENTIALS_REMEDY = (
    "Log in to AWS: give --profile, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Check that "
    "the login has not expired and that the region is enabled."
)
_LOGIN_REMEDY = "Check the status of GitHub Actions and of AWS, then run again."


class Ec2Error(Rejected):
    pass


class Ec2Denied(Ec2Error, Denied):
    pass


class NotPermitted(Ec2Denied, Forbidden):
    """The credentials are valid, but they lack a permission."""


class _NoLogin(Ec2Denied, NoLogin):
    pass


class _RegionClosed(Ec2Denied, Forbidden):
    """The region is not enabled, or it does not accept this kind of credentials."""


class Ec2Api:
    def __init__(self, settings: AwsSettings, clock: Clock, log: Log) -> None:
        self._log = log
        self._settings = settings
        self._clock = clock
        self._lock = threading.Lock()
        self._session: botocore.session.Session | None = None
        self._clients: dict[tuple[str, str], Any] = {}
        self._role = (
            RoleProvider(settings.role, clock, log, self._regions, self._assume_role)
            if settings.role
            else None
        )
        self.credentials_remedy = settings.front_end.choose(
            action=CREDENTIALS_REMEDY, command=_COMMANDS_CREDENTIALS_REMEDY
        )

    def call(self, region: str, operation: Callable[[EC2Client], T], *, attempts: int = 6) -> T:
        return self.call_service("ec2", region, operation, attempts=attempts)

    def call_service(
        self, service: str, region: str, operation: Callable[[Any], T], *, attempts: int = 3
    ) -> T:
        retry = retrying(self._clock, attempts=attempts)
        # A call that may be sent only once can still wait for its login.
        log_in = retrying(self._clock, attempts=_LOGIN_ATTEMPTS, on=LoginFailedForNow)
        send = partial(self._call_once, service, region, operation)
        reply: T = retry(log_in, send)
        return reply

    def narrowed_login(self, policy: str, lasts_s: int) -> dict[str, str]:
        """Returns a session of the role that may do only what the policy allows too."""
        assert self._role is not None
        retry = retrying(self._clock, attempts=_LOGIN_ATTEMPTS)
        return retry(self._role.fetch, Policy=policy, DurationSeconds=lasts_s)

    def own_login(self) -> dict[str, str]:
        """Returns the credentials with which calls are made."""
        with self._lock:
            self._session = self._session or self._new_session()
            credentials: Any = self._session.get_credentials()
        login: dict[str, str] = credentials.get_frozen_credentials()._asdict()
        if expires := getattr(credentials, "_expiry_time", None):
            login["expiry_time"] = expires.isoformat()
        return login

    def s3_url(self, region: str) -> str:
        return str(self._client("s3", region).meta.endpoint_url).rstrip("/")

    def sign_link(self, region: str, login: dict[str, str], lasts_s: int, **where: str) -> str:
        """Returns a link to an object in S3. This makes no call."""
        # For AWS itself, botocore would name the global host, which redirects for a new bucket.
        is_aws = ".amazonaws." in self.s3_url(region)
        style = Config(s3={"addressing_style": "virtual" if is_aws else "path"})
        with self._lock:
            assert self._session is not None
            client: Any = self._session.create_client(
                "s3",
                region,
                aws_access_key_id=login["access_key"],
                aws_secret_access_key=login["secret_key"],
                aws_session_token=login["token"],
                config=_S3_CONFIG.merge(style),
            )
        return str(client.generate_presigned_url("get_object", where, lasts_s))

    def _call_once(self, service: str, region: str, operation: Callable[[Any], T]) -> T:
        try:
            return operation(self._client(service, region))
        except boto.ClientError as error:
            raise _sort(error, service, region, self.credentials_remedy) from None
        except (boto.EndpointConnectionError, boto.ConnectTimeoutError, boto.ProxyConnectionError):
            raise Unreachable(f"AWS in {region} cannot be reached.") from None
        except (
            boto.HTTPClientError,
            boto.ConnectionError,
            boto.IncompleteReadError,
            ResponseParserError,
        ) as error:
            raise NoAnswer(f"AWS in {region} did not answer ({error}).") from None
        except RoleRefused as error:
            raise Ec2Denied("NoCredentials", error.cause, error.remedy) from None
        except boto.ParamValidationError:
            raise
        except boto.NoCredentialsError as error:
            raise _NoLogin("NoCredentials", f"{error}.", self.credentials_remedy) from None
        except boto.BotoCoreError as error:
            raise Ec2Denied("NoCredentials", f"{error}.", self.credentials_remedy) from None

    def _regions(self) -> list[str]:
        return list(dict.fromkeys(region for _, region in list(self._clients)))

    def _assume_role(self, region: str, asked: dict[str, object]) -> Any:
        # botocore sends this call unsigned, so it needs no credentials of its own.
        return self._call_once(
            "sts", region, lambda sts: sts.assume_role_with_web_identity(**asked)
        )

    def _client(self, service: str, region: str) -> Any:
        # Clients are safe to share between threads; the session that makes them is not.
        with self._lock:
            self._session = self._session or self._new_session()
            if (service, region) not in self._clients:
                url = self._settings.endpoint_url if service == "ec2" else None
                config = _S3_CONFIG if service == "s3" else _CONFIG
                client = self._session.create_client(
                    service, region, endpoint_url=url, config=config
                )
                check_replies_of(client, service, region)
                self._clients[service, region] = client
            return self._clients[service, region]

    def _new_session(self) -> botocore.session.Session:
        """boto3's session would make the same clients, and loading it would delay each launch."""
        settings, session = self._settings, botocore.session.Session(profile=self._settings.profile)
        search_paths = session.get_component("data_loader").search_paths
        session.register_component("data_loader", ModelLoader(search_paths))
        if self._role:
            session.register_component("credential_provider", CredentialResolver([self._role]))
        if settings.access_key and settings.secret_key:
            session.set_credentials(settings.access_key, settings.secret_key)
        return session


def region_of_profile(profile: str | None) -> str | None:
    """Returns the region that AWS's config file gives for the named or the current profile."""
    import boto3

    try:
        return boto3.Session(profile_name=profile).region_name
    except boto.BotoCoreError as error:
        raise InputError(
            f"{error}.", "Check --profile, AWS_PROFILE and AWS's config file."
        ) from None


def _sort(
    error: boto.ClientError, service: str, region: str, credentials_remedy: str
) -> ProvisionerError:
    details = error.response.get("Error", {})
    code = str(details.get("Code") or "Unknown")
    # The encoded part is hundreds of characters that only STS can read.
    detail = (details.get("Message") or "").partition(" Encoded authorization failure message")[0]
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if error.operation_name == "AssumeRoleWithWebIdentity" and is_passing(code, detail):
        return LoginFailedForNow(
            f"AWS could not check the job's OIDC token ({code}: {detail}).", _LOGIN_REMEDY
        )
    if code in _THROTTLES or status == 429:
        return Throttled(f"AWS in {region} is throttling this account ({code}).")
    # Where the reply has no code of AWS's, botocore gives none, or else the HTTP status.
    if code in ("Unknown", str(status)):
        return unusable(region)
    if code in ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException"):
        remedy = f"Allow {service.replace('-', '')}:{error.operation_name} for these credentials."
        return NotPermitted(code, detail, remedy)
    if code in ("AuthFailure", "OptInRequired"):
        return _RegionClosed(code, detail, credentials_remedy)
    if code in _BAD_CREDENTIALS:
        return Ec2Denied(code, detail, credentials_remedy)
    if status >= 500 and code not in SHORTAGES:
        return NoAnswer(f"AWS in {region} failed to answer ({code}).")
    return Ec2Error(code, detail)
