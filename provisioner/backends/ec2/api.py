"""boto3 clients, and their errors sorted into ours."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import boto3
from botocore import exceptions as boto
from botocore.config import Config
from botocore.parsers import ResponseParserError

from provisioner.clock import Clock
from provisioner.errors import Denied, NoAnswer, ProvisionerError, Throttled, Unreachable
from provisioner.retry import retrying
from provisioner.settings import AwsSettings
from provisioner.threads import WIDTH

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client

T = TypeVar("T")

# A shortage is an HTTP 500, which botocore would retry; so it retries nothing, and we do.
_CONFIG = Config(
    retries={"total_max_attempts": 1},
    connect_timeout=5,
    read_timeout=20,
    max_pool_connections=WIDTH,
)
_THROTTLES = ("RequestLimitExceeded", "Throttling", "ThrottlingException", "RequestThrottled")
_BAD_CREDENTIALS = (
    "AuthFailure",
    "ExpiredToken",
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
    "Set AWS_ACCESS_KEY and AWS_SECRET_KEY, or provide credentials that boto3 finds (OIDC, "
    "variables, a profile); check that they have not expired and that the region is enabled."
)


class Ec2Error(ProvisionerError):
    """A definite no."""

    def __init__(self, code: str, detail: str, remedy: str = "") -> None:
        super().__init__(f"{code}: {detail} {remedy}".strip())
        self.code = code
        self.detail = detail


class Ec2Denied(Ec2Error, Denied):
    pass


class Ec2Api:
    def __init__(self, settings: AwsSettings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._lock = threading.Lock()
        self._session: boto3.Session | None = None
        self._clients: dict[str, EC2Client] = {}

    def call(self, region: str, operation: Callable[[EC2Client], T], *, attempts: int = 6) -> T:
        return retrying(self._clock, attempts=attempts)(lambda: self._call_once(region, operation))

    def _call_once(self, region: str, operation: Callable[[EC2Client], T]) -> T:
        try:
            return operation(self._client(region))
        except boto.ClientError as error:
            raise _sort(error, region) from None
        except (boto.EndpointConnectionError, boto.ConnectTimeoutError, boto.ProxyConnectionError):
            raise Unreachable(f"EC2 in {region} cannot be reached.") from None
        except (
            boto.HTTPClientError,
            boto.ConnectionError,
            boto.IncompleteReadError,
            ResponseParserError,
        ) as error:
            raise NoAnswer(f"EC2 in {region} did not answer ({error}).") from None
        except boto.ParamValidationError:
            raise
        except boto.BotoCoreError as error:
            raise Ec2Denied("NoCredentials", f"{error}.", CREDENTIALS_REMEDY) from None

    def _client(self, region: str) -> EC2Client:
        # Clients are safe to share between threads; the session that makes them is not.
        with self._lock:
            if self._session is None:
                self._session = boto3.Session(self._settings.access_key, self._settings.secret_key)
            if region not in self._clients:
                self._clients[region] = self._session.client(
                    "ec2", region, endpoint_url=self._settings.endpoint_url, config=_CONFIG
                )
            return self._clients[region]


def _sort(error: boto.ClientError, region: str) -> ProvisionerError:
    said = error.response.get("Error", {})
    code = said.get("Code") or "Unknown"
    # The encoded part is hundreds of characters that only STS can read.
    detail = (said.get("Message") or "").partition(" Encoded authorization failure message")[0]
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code in _THROTTLES or status == 429:
        return Throttled(f"EC2 in {region} is throttling this account ({code}).")
    if code in ("UnauthorizedOperation", "AccessDenied"):
        remedy = f"Allow ec2:{error.operation_name} for these credentials."
        return Ec2Denied(code, detail, remedy)
    if code in _BAD_CREDENTIALS or code == "OptInRequired":
        return Ec2Denied(code, detail, CREDENTIALS_REMEDY)
    if status >= 500 and code not in SHORTAGES:
        return NoAnswer(f"EC2 in {region} failed to answer ({code}).")
    return Ec2Error(code, detail)
