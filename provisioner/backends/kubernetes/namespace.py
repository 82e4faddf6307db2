"""The objects of one namespace. Everyone who waits there shares one list a second."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlencode

from provisioner.backends.kubernetes.kubectl import Kubectl
from provisioner.backends.kubernetes.marks import SELECTOR
from provisioner.backends.kubernetes.source import Json, context_and_namespace
from provisioner.errors import Denied, InputError, NoAnswer, ProvisionerError, Rejected
from provisioner.model import Place
from provisioner.runtime.clock import Clock

# Each kind has its API, and the query that selects what concerns us.
_KINDS = {
    "jobs": ("apis/batch/v1", {"labelSelector": SELECTOR}),
    "pods": ("api/v1", {"labelSelector": SELECTOR}),
    "events": ("api/v1", {"fieldSelector": "type=Warning"}),
}
_SECONDS_A_LIST, _LONGEST_DEBT_S = 1, 3


@dataclass(frozen=True)
class Glance:
    """This is one list, or the error that came in its place."""

    asked_at: float  # This is in monotonic time, which puts it before or after another call.
    at: float
    found: list[Json] | ProvisionerError

    @property
    def items(self) -> list[Json]:
        if isinstance(self.found, ProvisionerError):
            raise self.found
        return self.found


class Namespace:
    def __init__(self, kubectl: Kubectl, place: Place, clock: Clock) -> None:
        self._kubectl = kubectl
        self._place = place
        self._clock = clock
        self.name = context_and_namespace(place)[1]
        self._lock = threading.Lock()
        self._latest: dict[str, Glance] = {}
        self._due_at = 0.0
        self._exists = False

    def listed(self, kind: str) -> list[Json]:
        """Lists the objects now."""
        return self._list(kind).items

    def glance(self, kind: str, fresh_s: float | None = None) -> Glance:
        """Returns the last list, or a new one if that is older than asked for.

        With no age, a new list is made whenever the namespace's turn has come.
        """
        with self._lock:
            last = self._latest.get(kind)
            due_at = self._due_at if fresh_s is None or last is None else last.at + fresh_s
            return last if last and self._clock.now() < due_at else self._list(kind)

    def check_it_exists(self) -> None:
        """A list in a namespace that does not exist is empty, and no error."""
        if not self._exists:
            # Whoever may create Jobs may ask this, whereas few may read a namespace.
            with suppress(Rejected, Denied):
                self.create({"apiVersion": "batch/v1", "kind": "Job"}, dry_run=True)
            self._exists = True

    def create(self, job: Json, *, dry_run: bool = False) -> str:
        """Returns the cluster's warnings."""
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        words = ["create", "--raw", self._path("jobs", query), "--filename=-"]
        try:
            done = self._kubectl.call(self._place, words, json.dumps(job).encode())
        except Rejected as error:
            if error.code == "NotFound" and "namespaces" in error.detail:
                raise InputError(
                    f"The cluster has no namespace {self.name!r}.",
                    "Correct 'k8s-namespace' or 'k8s-context'.",
                ) from None
            raise
        if self._parse(done.stdout).get("kind") != "Job":
            raise self._unusable()
        return done.stderr.decode(errors="replace")

    def patch(self, name: str, changes: Json) -> None:
        words = ["patch", "jobs.v1.batch", name, "--type=merge", f"--patch={json.dumps(changes)}"]
        self._kubectl.call(self._place, words)

    def delete(self, kind: str, names: list[str]) -> None:
        # The API's own default would leave a Job's pod running, with no Job to end it.
        words = ["delete", "--cascade=background", "--wait=false", "--ignore-not-found"]
        resource = "jobs.v1.batch" if kind == "jobs" else kind
        self._kubectl.call(self._place, [*words, resource, *names], timeout_s=30 + len(names))

    def log_of(self, pod: str, container: str) -> str:
        query = urlencode({"container": container, "tailLines": 500})
        path = f"/api/v1/namespaces/{self.name}/pods/{pod}/log?{query}"
        return self._kubectl.call(self._place, ["get", "--raw", path]).stdout.decode(
            errors="replace"
        )

    def may(self, verb: str, group: str, resource: str) -> bool:
        name, _, part = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": name, "subresource": part}
        review = {"spec": {"resourceAttributes": {"namespace": self.name, **asked}}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        words = ["create", "--raw", path, "--filename=-"]
        done = self._kubectl.call(self._place, words, json.dumps(review).encode())
        return bool(self._parse(done.stdout).get("status", {}).get("allowed"))

    def nodes(self) -> list[Json]:
        # With this version, the API server answers from its cache.
        return self._get("--raw", "/api/v1/nodes?resourceVersion=0")

    def _list(self, kind: str) -> Glance:
        asked_at, now = time.monotonic(), self._clock.now()
        self._due_at = min(max(self._due_at, now) + _SECONDS_A_LIST, now + _LONGEST_DEBT_S)
        found: list[Json] | ProvisionerError
        try:
            if kind == "workloads":  # kubectl finds out which version of Kueue's API there is.
                found = self._get("workloads.kueue.x-k8s.io", "--output=json")
            else:
                found = self._get("--raw", self._path(kind, _KINDS[kind][1]))
        except ProvisionerError as error:
            found = error
        self._latest[kind] = glance = Glance(asked_at, now, found)
        return glance

    def _get(self, *words: str) -> list[Json]:
        answer = self._parse(self._kubectl.call(self._place, ["get", *words]).stdout)
        items = answer.get("items")
        if not (str(answer.get("kind")).endswith("List") and isinstance(items, list)):
            raise self._unusable()
        return items

    def _path(self, kind: str, query: dict[str, str]) -> str:
        return f"/{_KINDS[kind][0]}/namespaces/{self.name}/{kind}?{urlencode(query)}"

    def _parse(self, reply: bytes) -> Json:
        with suppress(ValueError):
            if isinstance(answer := json.loads(reply), dict):
                return answer
        raise self._unusable()

    def _unusable(self) -> NoAnswer:
        return NoAnswer(
            f"The cluster of {self._place} gave no usable answer.",
            "Check its address and any proxy.",
        )
