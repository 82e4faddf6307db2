"""Makes Google's clients, and turns their errors into ours."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from provisioner.backends.gce.billing import BillingClient
from provisioner.errors import (
    Denied,
    Forbidden,
    NoAnswer,
    NoLogin,
    ProvisionerError,
    Rejected,
    Throttled,
    Unreachable,
)
from provisioner.runtime.clock import Clock
from provisioner.runtime.retry import retrying
from provisioner.runtime.shape import fits
from provisioner.runtime.threads import call_within

if TYPE_CHECKING:
    from google.api_core.exceptions import GoogleAPICallError
    from google.cloud.compute_v1 import Operation

T = TypeVar("T")

# By default the library waits for ten minutes and retries by itself.
CALL_OPTIONS: dict[str, Any] = {"timeout": 20, "retry": None}
_WHOLE_CALL_S = 30
BILLING = "Billing"  # This names the one service that is not Compute Engine's.
CREDENTIALS_REMEDY = (
    "Provide Application Default Credentials: with google-github-actions/auth in a workflow, or "
    "with 'gcloud auth application-default login' in a terminal."
)
INSTALL_REMEDY = "In a clone of the project, run: pip install '.[gcp]'"
_THROTTLES = ("rateLimitExceeded", "userRateLimitExceeded", "RESOURCE_OPERATION_RATE_EXCEEDED")


class GceError(Rejected):
    pass


class GceDenied(GceError, Denied):
    pass


class BadCredentials(GceDenied):
    """There are no credentials, or Google does not accept them for any project."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail, CREDENTIALS_REMEDY)


class _NotPermitted(GceDenied, Forbidden):
    pass


class _NotInstalled(GceDenied, NoLogin):
    pass


class _NoLogin(BadCredentials, NoLogin):
    pass


class GceApi:
    def __init__(self, endpoint: str | None, clock: Clock) -> None:
        self._endpoint = endpoint
        self._clock = clock
        self._lock = threading.Lock()
        self._credentials: object = None
        self._clients: dict[str, Any] = {}
        self._has_been_answered = False

    def call(
        self,
        service: str,
        operation: Callable[[Any], T],
        *,
        attempts: int = 5,
        limit_s: float = _WHOLE_CALL_S,
    ) -> T:
        """Makes one request with the named service's client, such as Instances or Images.

        The limit is for the whole of each attempt.
        """
        retry = retrying(self._clock, attempts=attempts)
        return retry(lambda: self._call_once(service, operation, limit_s))

    def pages(self, service: str, asked: dict[str, Any], *, attempts: int) -> Iterator[Any]:
        """Yields the pages of a list that spans all zones. Each is limited and checked alone."""

        def read(client: Any) -> Any:
            return next(client.aggregated_list(asked, **CALL_OPTIONS).pages)

        while True:
            page = self.call(service, read, attempts=attempts)
            yield page
            if not page.next_page_token:
                return
            asked = asked | {"page_token": page.next_page_token}

    def _call_once(self, service: str, operation: Callable[[Any], T], limit_s: float) -> T:
        try:
            import requests
            from google.api_core.exceptions import GoogleAPICallError
            from google.auth.exceptions import GoogleAuthError, TransportError
            from google.protobuf.json_format import ParseError

            client = self._client(service)
        except ImportError as error:
            raise _NotInstalled("NotInstalled", f"{error}.", INSTALL_REMEDY) from None
        try:
            reply = call_within(limit_s, "Compute Engine", lambda: operation(client))
        except GoogleAPICallError as error:
            self._has_been_answered = True
            raise _sort(error) from None
        except (requests.ConnectTimeout, requests.exceptions.ProxyError, TransportError):
            raise Unreachable("Compute Engine cannot be reached.") from None
        except requests.RequestException as error:
            if "NewConnectionError" in str(error) or "NameResolutionError" in str(error):
                raise Unreachable("Compute Engine cannot be reached.") from None
            raise NoAnswer(f"Compute Engine did not answer ({type(error).__name__}).") from None
        except GoogleAuthError as error:
            # Federated credentials are renewed every minute or two, and that can fail in passing.
            if self._has_been_answered or error.retryable:
                raise Unreachable(f"Google's credentials could not be renewed: {error}.") from None
            raise BadCredentials("NoCredentials", str(error)) from None
        except (ParseError, AttributeError, TypeError):
            # The library raises the last two for JSON that misleads it.
            raise _unusable() from None
        if not _is_whole(reply):
            raise _unusable()
        # An operation that returns nothing has only loaded the library.
        self._has_been_answered |= reply is not None
        return reply

    def _client(self, service: str) -> Any:
        with self._lock:
            if service == BILLING and service not in self._clients:
                # The wider scope is asked for only here, so that a launch never depends on it.
                credentials = self._find_credentials("cloud-platform")
                self._clients[service] = BillingClient(credentials, self._endpoint)
            if service not in self._clients:
                from google.cloud import compute_v1

                self._credentials = self._credentials or self._find_credentials()
                self._clients[service] = getattr(compute_v1, f"{service}Client")(
                    credentials=self._credentials, client_options={"api_endpoint": self._endpoint}
                )
            return self._clients[service]

    def _find_credentials(self, scope: str = "compute") -> object:
        import google.auth
        from google.auth.credentials import AnonymousCredentials
        from google.auth.exceptions import GoogleAuthError

        if self._endpoint:  # No real credential may go to a stand-in.
            return AnonymousCredentials()  # type: ignore[no-untyped-call]
        try:
            return google.auth.default([f"https://www.googleapis.com/auth/{scope}"])[0]
        except GoogleAuthError as error:
            message = str(error).partition(" To set up")[0]
            raise _NoLogin("NoCredentials", message) from None


def failure_of(operation: Operation) -> ProvisionerError | None:
    for error in operation.error.errors:
        if error.code in _THROTTLES:
            return Throttled(f"Compute Engine is throttling this project ({error.code}).")
        return GceError(error.code, error.message)
    return None


def _is_whole(reply: Any) -> bool:
    """The library ignores the fields that it does not know, so any JSON passes for a reply."""
    import proto

    if not isinstance(reply, proto.Message):
        return True
    given = {field.name for field, _ in type(reply).pb(reply).ListFields()}
    kind = type(reply).__name__
    if kind in ("Operation", "Instance"):
        return given >= {"name", "status"}
    if kind.endswith("AggregatedList"):
        return not given.isdisjoint({"kind", "items"})
    return bool(given)


def _unusable() -> NoAnswer:
    return NoAnswer("Compute Engine gave no usable answer; a proxy may have answered instead.")


def _is_googles(error: GoogleAPICallError) -> bool:
    try:
        return fits(error.response.json(), {"error": {"message": str}})
    except ValueError:
        return False


def _sort(error: GoogleAPICallError) -> ProvisionerError:
    status = int(error.code or 500)
    first = next(iter(error.errors or ()), None)
    details = first if isinstance(first, dict) else {}
    code = details.get("reason") or {404: "notFound", 409: "alreadyExists"}.get(status, str(status))
    detail = details.get("message") or str(error.message).partition(": ")[2] or str(error.message)
    if code in _THROTTLES or status == 429:
        return Throttled(f"Compute Engine is throttling this project ({code}).")
    if not _is_googles(error):
        return _unusable()
    if status >= 500 and not code.startswith("ZONE_RESOURCE"):
        return NoAnswer(f"Compute Engine failed to answer ({status}).")
    if status == 401:
        return BadCredentials(code, detail)
    if status == 403 and "quota" not in code.lower():
        return _NotPermitted(code, detail, "Grant the role of iam/gcp-role.yml in this project.")
    return GceError(code, detail)
