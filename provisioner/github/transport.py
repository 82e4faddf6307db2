"""HTTP to GitHub: proxies, certificates, conditional reads, rate limits and retries."""

import hashlib
import json
import os
import ssl
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import unquote, urlencode
from urllib.request import getproxies_environment, proxy_bypass

import urllib3

from provisioner import __version__
from provisioner.errors import InputError, NoAnswer, ProvisionerError, Throttled, Transient
from provisioner.github.expiry import ExpiryWatch
from provisioner.github.limiter import Limiter, Meter
from provisioner.github.rejections import Rejections
from provisioner.github.replies import ERROR, Success
from provisioner.github.reply_cache import ReplyCache
from provisioner.runtime.clock import Clock, format_duration
from provisioner.runtime.log import Log
from provisioner.runtime.retry import Errors, retrying
from provisioner.runtime.shape import fits
from provisioner.runtime.threads import MAX_THREADS, call_within

PAGE_SIZE = 100
DENIAL_STATUSES = (401, 403, 404)
CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")

_DOWNLOAD_S = 300
_FOLLOW_REDIRECTS_ONLY = urllib3.Retry(
    total=None, connect=0, read=0, other=0, redirect=3, respect_retry_after_header=False
)


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    attempts: int
    timeout_s: float  # This limits the whole of each attempt.
    longest_hold_s: float  # A rate limit that lasts longer than this is not waited out.


MANY_TRIES = RetryPolicy(attempts=8, timeout_s=20, longest_hold_s=600)
FEW_TRIES = RetryPolicy(attempts=4, timeout_s=10, longest_hold_s=65)
ONE_TRY = RetryPolicy(attempts=1, timeout_s=10, longest_hold_s=0)
QUICK_READ = RetryPolicy(attempts=2, timeout_s=2, longest_hold_s=0)


class BadGateway(NoAnswer):
    """GitHub answered 502, as it does when a page takes it too long."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: Any
    has_more: bool = False
    date: str = ""  # This is GitHub's own time, as its header gives it.

    @property
    def message(self) -> str:
        message = self.body.get("message") if isinstance(self.body, dict) else None
        return f"{self.status} {message}" if message else str(self.status)


class Transport:
    def __init__(
        self,
        api_url: str,
        clock: Clock,
        log: Log,
        tell_of_expiry: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.expiry = ExpiryWatch(tell_of_expiry)
        self._api_url = api_url
        self._clock = clock
        self.log = log
        self._limiter = Limiter(clock)
        self._cache: ReplyCache[Reply] = ReplyCache(clock)
        self.rejections = Rejections(clock)
        # For a token that is renewed, this holds what stands in for it and a way to the current
        # one. The function's second argument is a token that GitHub has rejected.
        self.renewing: dict[str, Callable[[RetryPolicy, str], str]] = {}
        self.meters: dict[str, Meter] = defaultdict(Meter)
        self._pool: urllib3.PoolManager | None = None

    def open(self) -> urllib3.PoolManager:
        """Returns the connections. Raises InputError for a bad proxy or certificate file."""
        self._pool = self._pool or _pool_for(self._api_url)
        return self._pool

    def request(
        self,
        method: str,
        path: str,
        *,
        token: str,
        retries: RetryPolicy,
        query: Mapping[str, str | int] | None = None,
        body: object = None,
        repeatable: bool = True,
        success: Success | None = None,
    ) -> Reply:
        """Returns any definite answer, which is the expected success or one of GitHub's errors.

        Raises Transient if there is none.
        """
        url = self._api_url + path + (f"?{urlencode(query)}" if query else "")
        retried: Errors = Transient if repeatable else Throttled
        retry = retrying(self._clock, attempts=retries.attempts, on=retried)
        points = 1 if method == "GET" else 5

        # A limit too long to wait out must end the retries, so it is returned, not raised.
        def attempt() -> Reply | Throttled:
            try:
                self._limiter.acquire(token, points, retries.longest_hold_s)
            except Throttled as error:
                return error
            self.meters[token].points += points
            send = partial(self._send, method, url, token, body, retries.timeout_s, success)
            once = replace(retries, attempts=1)  # This whole attempt is what gets repeated.
            bearer = self.renewing.get(token, lambda *_: token)
            reply = send(current := bearer(once, ""))
            if reply.status == 401:  # Even a good token sometimes gets one.
                reply = send(bearer(once, current))
            if self.rejections.is_in_doubt(token, method, reply.status):
                raise Throttled(f"GitHub rejected the token, perhaps in passing ({reply.message}).")
            return reply

        outcome = retry(attempt)
        if isinstance(outcome, Throttled):
            raise outcome
        return outcome

    def pages(
        self,
        path: str,
        *,
        token: str,
        retries: RetryPolicy,
        query: Mapping[str, str],
        success: Success | None = None,
    ) -> Iterator[Reply]:
        # Pages are counted, not followed by URL, so that the token only ever goes to the API.
        page, more = 1, True
        while more:
            paged: dict[str, str | int] = {"per_page": PAGE_SIZE, **query, "page": page}
            reply = self.request(
                "GET", path, token=token, retries=retries, query=paged, success=success
            )
            yield reply
            page, more = page + 1, reply.has_more

    def download(self, url: str, token: str, sha256: str) -> bytes:
        """Fetches a large file, which need not be on the API's host."""
        remedy = "Check that this computer can download from GitHub, then run again."
        get = partial(
            _pool_for(url).request,
            "GET",
            url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=FEW_TRIES.timeout_s,
            retries=_FOLLOW_REDIRECTS_ONLY,
        )

        def fetch() -> bytes:
            try:
                response = call_within(_DOWNLOAD_S, "GitHub", get)
            except urllib3.exceptions.HTTPError as error:
                raise NoAnswer(f"The download of {url} failed ({error}).", remedy) from None
            if response.status != 200:
                raise NoAnswer(f"The download of {url} gave {response.status}.", remedy)
            if hashlib.sha256(response.data).hexdigest() != sha256:
                raise NoAnswer(f"The download of {url} does not match its checksum.", remedy)
            return response.data

        return retrying(self._clock, attempts=FEW_TRIES.attempts)(fetch)

    def _send(
        self,
        method: str,
        url: str,
        token: str,
        body: object,
        timeout_s: float,
        success: Success | None,
        bearer: str,
    ) -> Reply:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {bearer}",
            "User-Agent": f"provisioner/{__version__}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        cached = self._cache.get((token, url)) if method == "GET" else None
        if cached:
            headers["If-None-Match"] = cached[0]
        send = partial(
            self.open().request,
            method,
            url,
            headers=headers,
            json=body,
            timeout=timeout_s,
            retries=_FOLLOW_REDIRECTS_ONLY,
        )
        try:
            response = call_within(timeout_s, "GitHub", send)
        except urllib3.exceptions.HTTPError as error:
            raise self._silence(getattr(error, "reason", None) or error) from None
        is_counted_read = method == "GET" and response.status != 304
        self.meters[token].note(response.headers, is_counted_read=is_counted_read)
        self.expiry.note(bearer, response.headers, self._clock.now())
        if cached and response.status == 304:
            return cached[1]
        reply = self._read(response, token, success)
        if method == "GET" and reply.status == 200 and "ETag" in response.headers:
            self._cache.put((token, url), response.headers["ETag"], reply)
        return reply

    def _silence(self, cause: object) -> ProvisionerError:
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            return ProvisionerError(
                f"The certificate of {self._api_url} is not trusted ({cause}).",
                "Point SSL_CERT_FILE at your certificate authority's bundle.",
            )
        return NoAnswer(
            f"GitHub did not answer at {self._api_url} ({cause}).",
            "Check its status, GITHUB_API_URL and any proxy, then run again.",
        )

    def _read(
        self, response: urllib3.BaseHTTPResponse, token: str, success: Success | None
    ) -> Reply:
        try:
            body = json.loads(response.data)
        except (ValueError, RecursionError):
            body = None
        has_more = 'rel="next"' in response.headers.get("Link", "")
        reply = Reply(response.status, body, has_more, response.headers.get("Date", ""))
        if (hold_s := self._hold_s(reply, response.headers)) is not None:
            self._limiter.hold(token, hold_s)
            self.log.info(f"GitHub's rate limit asks for a pause of {format_duration(hold_s)}.")
            raise Throttled(f"GitHub is limiting this token ({reply.message}).", "Run again later.")
        is_garbled = body is None and response.data
        if is_garbled or not _is_githubs(reply, success):
            raise (BadGateway if reply.status == 502 else NoAnswer)(
                f"GitHub gave no usable answer ({reply.message}).",
                "Check its status, GITHUB_API_URL and any proxy, then run again.",
            )
        return reply

    def _hold_s(self, reply: Reply, headers: Mapping[str, str]) -> float | None:
        if reply.status not in (403, 429):
            return None
        if headers.get("Retry-After", "").isdecimal():
            return int(headers["Retry-After"])
        reset = headers.get("X-RateLimit-Reset", "")
        if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            return max(1, int(reset) - self._clock.now())
        return 60 if reply.status == 429 or "rate limit" in reply.message.lower() else None


def _is_githubs(reply: Reply, success: Success | None) -> bool:
    if 400 <= reply.status < 500:
        return fits(reply.body, ERROR)
    if success is None:
        return reply.status < 300
    return reply.status in (success.status, success.also) and fits(reply.body, success.shape)


def _pool_for(api_url: str) -> urllib3.PoolManager:
    try:
        target = urllib3.util.parse_url(api_url)
    except ValueError:
        raise InputError(f"GITHUB_API_URL is {api_url!r}.", "Give a valid URL.") from None
    options: dict[str, Any] = {"maxsize": MAX_THREADS}
    if target.scheme == "https":
        options["ssl_context"] = _trust()
    proxy = getproxies_environment().get(target.scheme or "")
    if not proxy or proxy_bypass(target.netloc or ""):
        return urllib3.PoolManager(**options)
    try:
        via = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if via.auth:
            options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=unquote(via.auth))
        return urllib3.ProxyManager(via._replace(auth=None).url, **options)
    except (ValueError, urllib3.exceptions.HTTPError):
        # The value can hold a password, so it is not shown.
        raise InputError(
            f"{target.scheme}_proxy is not usable.", "Give a URL such as http://proxy:3128."
        ) from None


def _trust() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for name in CA_VARIABLES:
        if path := os.environ.get(name):
            try:
                context.load_verify_locations(cafile=path)
            except OSError as error:
                raise InputError(
                    f"{name} is {path!r}, which cannot be loaded ({error}).", "Give a PEM file."
                ) from None
    return context
