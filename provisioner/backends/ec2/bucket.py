"""The store, which is a bucket of S3 or of any service that speaks its protocol."""

import json
import threading
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import quote

from provisioner.backends.ec2.api import Ec2Api, Ec2Error, NotPermitted
from provisioner.backends.ec2.login import AwsSettings
from provisioner.backends.ec2.role import SessionTooLong
from provisioner.backends.interface import Store
from provisioner.errors import Forbidden, InputError, Throttled
from provisioner.model import Check
from provisioner.model.store import Link, Loan, StoreAddress
from provisioner.runtime.clock import Clock
from provisioner.runtime.log import Log
from provisioner.runtime.retry import retrying

T = TypeVar("T")

_HOUR_S = 3600
# A role does not tell its longest session. These are AWS's limit, our template's, and the default.
_SESSIONS_S = (12 * _HOUR_S, 6 * _HOUR_S, _HOUR_S)
_LONGEST_LINK_S = 7 * 24 * _HOUR_S
_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
# Every launch of every repository changes the books, so a writer may lose many times in a row.
_CHANGE_ATTEMPTS = 30


class _Conflict(Throttled):
    """Another writer came between the read and the write."""


class Bucket(Store):
    def __init__(
        self, address: StoreAddress, login: AwsSettings, near: str, clock: Clock, log: Log
    ) -> None:
        """The bucket's own region is asked for in the one that is near."""
        self.address = address
        self.api = Ec2Api(login, clock, log)
        self._role = login.role
        self.can_lend = login.role is not None
        self._near = near
        self._clock = clock
        self._log = log
        self._lock = threading.Lock()
        self._region = ""
        self._sessions_s: tuple[int, ...] = _SESSIONS_S
        # Each offer that is tried for a machine needs its links again.
        self._login_for = lru_cache(maxsize=512)(self._narrowed_login)

    @property
    def region(self) -> str:
        self.reach()
        return self._region

    def reach(self) -> None:
        with self._lock:
            if not self._region:
                reply = self._call_in(self._near, lambda s3: s3.get_bucket_location(**self._bucket))
                # S3 has older names for these two regions.
                found = reply.get("LocationConstraint") or "us-east-1"
                self._region = "eu-west-1" if found == "EU" else found

    def call(self, operation: str, **parameters: object) -> Any:
        return self._call_in(
            self.region, lambda s3: getattr(s3, operation)(**self._bucket, **parameters)
        )

    def write(self, key: str, data: bytes, **condition: str) -> None:
        self.call("put_object", Key=self.address.prefix + key, Body=data, **condition)

    def read(self, key: str) -> str:
        return self._read(key)[0]

    def keys_in(self, folder: str, most: int = 1000) -> list[str]:
        prefix = self.address.prefix
        found = self.call("list_objects_v2", Prefix=f"{prefix}{folder}/", MaxKeys=most)
        return [item["Key"].removeprefix(prefix) for item in found.get("Contents", [])]

    def remove(self, key: str) -> None:
        self.call("delete_object", Key=self.address.prefix + key)

    def change(self, key: str, change: Callable[[str], str]) -> None:
        def once() -> None:
            text, version = self._read(key)
            if (changed := change(text)) == text:
                return
            try:
                self.write(
                    key,
                    changed.encode(),
                    **({"IfMatch": version} if version else {"IfNoneMatch": "*"}),
                )
            except Ec2Error as error:
                if error.code in _CONFLICTS:
                    raise _Conflict(f"Others keep changing {key} in {self.address}.") from None
                raise

        retrying(self._clock, attempts=_CHANGE_ATTEMPTS, on=_Conflict, longest_pause_s=1)(once)

    def link(self, key: str, lasts_s: float) -> Link:
        region, key, now = self.region, self.address.prefix + key, self._clock.now()
        lasts_s = min(max(int(lasts_s), _HOUR_S), _LONGEST_LINK_S)
        if self._role:
            policy = _policy(self._allow("GetObject", f"{key.rpartition('/')[0]}/*"))
            login = self._login_for(policy, lasts_s)
        else:
            login = self.api.own_login()
        # A link dies with its session. One that an earlier step made most often lasts an hour.
        if "expiry_time" in login:
            lasts_s = int(
                min(lasts_s, datetime.fromisoformat(login["expiry_time"]).timestamp() - now)
            )
        elif login["token"]:
            lasts_s = _HOUR_S
        url = self.api.sign_link(region, login, lasts_s, Key=key, **self._bucket)
        self._log.hide(quote(login["token"] or "", safe=""))
        return Link(url, now + lasts_s)

    def lend(self, folder: str, writable: str, lasts_s: float) -> Loan:
        region, folder = self.region, self.address.prefix + folder
        only_here = {"Condition": {"StringLike": {"s3:prefix": f"{folder}/*"}}}
        rights = [self._allow("GetObject", f"{folder}/*"), self._allow("ListBucket") | only_here]
        if writable:
            rights.append(self._allow("PutObject", f"{folder}/{writable}/*"))
            # The program that saves a cache removes its own lock.
            rights.append(self._allow("DeleteObject", f"{folder}/{writable}/*/locks/*"))
        login = self._narrowed_login(_policy(*rights), max(int(lasts_s), _HOUR_S))
        return Loan(
            url=f"{self.api.s3_url(region)}/{self.address.bucket}/{folder}",
            region=region,
            access_key=login["access_key"],
            secret_key=login["secret_key"],
            token=login["token"],
        )

    def check(self, default_branch: str | None) -> list[Check]:
        # This is loaded late, so that start does not pay for it.
        from provisioner.backends.ec2.bucket_checks import check_bucket

        return check_bucket(self, self._clock, default_branch)

    @property
    def _bucket(self) -> dict[str, str]:
        return {"Bucket": self.address.bucket}

    def _read(self, key: str) -> tuple[str, str | None]:
        """Returns the object's text and its version, which is None if there is no such object."""

        def read(s3: Any) -> tuple[str, str | None]:
            reply = s3.get_object(Key=self.address.prefix + key, **self._bucket)
            return reply["Body"].read().decode(errors="replace"), reply["ETag"]

        try:
            return self._call_in(self.region, read)
        except Ec2Error as error:
            if error.code == "NoSuchKey":
                return "", None
            raise

    def _allow(self, action: str, objects: str = "") -> dict[str, object]:
        """With no objects named, the right is for the bucket itself."""
        assert self._role is not None
        arn = f"arn:{self._role.arn.split(':')[1]}:s3:::{self.address.bucket}/{objects}"
        return {"Effect": "Allow", "Action": f"s3:{action}", "Resource": arn.removesuffix("/")}

    def _narrowed_login(self, policy: str, lasts_s: int) -> dict[str, str]:
        log_in = partial(self.api.narrowed_login, policy)
        *longer, shortest = self._sessions_s
        for number, most_s in enumerate(longer):
            try:
                return log_in(min(lasts_s, most_s))
            except SessionTooLong:
                self._sessions_s = (*longer[number + 1 :], shortest)
        return log_in(min(lasts_s, shortest))

    def _call_in(self, region: str, operation: Callable[[Any], T]) -> T:
        try:
            return self.api.call_service("s3", region, operation)
        except NotPermitted as error:
            raise Forbidden(
                f"These credentials may not use {self.address} ({error.cause.rstrip('.')}).",
                "Run 'provisioner init' again, or give them what iam/store-policy.json allows.",
            ) from None
        except Ec2Error as error:
            if error.code == "NoSuchBucket":
                raise InputError(
                    f"The store {self.address} does not exist.",
                    "Correct its name. 'provisioner init' makes one.",
                ) from None
            raise


def _policy(*statements: dict[str, object]) -> str:
    """STS takes at most 2,048 characters."""
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, separators=(",", ":"))
