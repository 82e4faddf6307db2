"""The S3 stand-in, which is moto. It checks no signature and no policy."""

import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode, urlsplit

from moto.s3.models import s3_backends

from provisioner.runtime.clock import Clock
from provisioner.sandbox.ec2 import REGIONS, moto_client
from provisioner.sandbox.service import Answer, Call, Service

_SETTINGS = {
    "location": "BucketLocation",
    "publicAccessBlock": "PublicAccessBlock",
    "lifecycle": "BucketLifecycleConfiguration",
    "tagging": "BucketTagging",
}


class S3(Service):
    def __init__(
        self, clock: Clock, lock: "threading.RLock", tick: Callable[[], None], account: str
    ) -> None:
        super().__init__(clock, lock, tick)
        self._account = account

    @property
    def moto(self) -> Any:
        return s3_backends[self._account]["aws"]

    def add_bucket(self, region: str = REGIONS[0]) -> str:
        """Returns the store's address. Buckets' names are global, so it has the account's in it."""
        name = f"store-{self._account}"
        self.moto.create_bucket(name, region)
        return f"s3://{name}"

    def read(self, link: str) -> str:
        """Returns what a machine would get from the link, which is nothing for a missing object."""
        _, bucket, key = urlsplit(link).path.split("/", 2)
        found = self.moto.get_object(bucket, key) if bucket in self.moto.buckets else None
        return str(found.value.decode()) if found else ""

    def identify(self, call: Call) -> str:
        if "list-type" in call.parameters:
            return "ListObjectsV2"
        setting = next(
            (name for key, name in _SETTINGS.items() if key in call.parameters), "Object"
        )
        return call.method.title() + setting

    def serve(self, call: Call) -> Answer:
        response = moto_client("s3").open(
            call.path,
            method=call.method,
            query_string=urlencode(call.parameters),
            data=call.body,
            headers={**call.headers, "x-moto-account-id": self._account},
        )
        return Answer(
            response.status_code, response.data, {"ETag": response.headers.get("ETag", "")}
        )
