"""A cluster in memory, which answers in kubectl's place so that the state machines can have pods.

Everything of ours above that program is real. The objects have the forms that the real control
plane gives in tests/backends/kubernetes. Every pod finds a node at once.
"""

import json
import re
import subprocess
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from provisioner import backends
from provisioner.backends.kubernetes.backend import KubernetesBackend
from provisioner.backends.kubernetes.kubectl import Kubectl
from provisioner.model.lease import read_lease
from provisioner.sandbox.service import Answer, Call, Service

IN_THE_CLUSTER = {"k8s-namespace": "ci", "k8s-image": "cuda"}
_ERRORS = {400: "BadRequest", 403: "Forbidden", 404: "NotFound", 409: "AlreadyExists"}
_ERRORS |= {401: "Unauthorized", 429: "TooManyRequests", 500: "InternalError"}
_GRACE_S, _WITHOUT_WORK_S = 1, 600


@dataclass(kw_only=True)
class MemoryPod:
    """This has the attributes by which the sandbox boots a machine, and tests look at one."""

    job: dict
    launched_at: float
    script: str = ""
    console: str = ""
    listed_from: float = 0
    reason: str | None = None  # It has ended for this reason.
    deleted_at: float | None = None

    @property
    def name(self):
        return self.job["metadata"]["name"]

    @property
    def id(self):
        return f"ci/{self.name}"

    @property
    def running(self):
        return self.reason is None

    @property
    def tags(self):
        return json.loads(self.job["metadata"]["annotations"]["provisioner/lease"])

    @property
    def lease(self):
        return read_lease(self.tags)

    def end(self, reason):
        self.reason = self.reason or reason

    def as_listed(self):
        template, state = self.job["spec"]["template"], {"running": {}}
        metadata = {**self.job["metadata"], **template["metadata"], "name": f"{self.name}-x7k2p"}
        metadata |= {"deletionTimestamp": "now"} if self.deleted_at else {}
        status = {"phase": "Running" if self.running else "Failed"}
        if self.reason:
            state = {"terminated": {"exitCode": 143 if "Spot" in self.reason else 1}}
        if "Spot" in (self.reason or ""):
            status["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
        status["containerStatuses"] = [{"name": "job", "state": state}]
        return {
            "metadata": metadata,
            "spec": {**template["spec"], "nodeName": "a"},
            "status": status,
        }


class MemoryCluster(Service):
    def __init__(self, sandbox, monkeypatch):
        super().__init__(sandbox.clock, sandbox.github.lock, sandbox.tick)
        self.close()  # Its calls come without a socket.
        self.instances, self.on_launch = [], sandbox.machines.launched
        self.guard = lambda programs: programs  # A test can put something in front of kubectl.
        sandbox.kubernetes = self
        monkeypatch.setitem(
            backends.KINDS, "kubernetes", replace(backends.KINDS["kubernetes"], open=self._open)
        )

    @property
    def running(self):
        self._age()
        return [pod for pod in self.instances if pod.running]

    @property
    def existing(self):
        self._age()
        return [pod for pod in self.instances if pod.running or not pod.deleted_at]

    def run(self, command, given, timeout_s, output):
        """This stands for running kubectl."""
        call = Call(
            method="RUN",
            path=" ".join(command),
            headers={},
            body=given,
            parameters={},
            at=self.clock.now(),
        )
        answer = self.handle(call)
        if answer and answer.seconds_a_byte:
            return None
        if answer and answer.status == 200 and ("--raw" in command or answer in self._own(call)):
            return subprocess.CompletedProcess(command, 0, answer.body, b"")
        said = "Unable to connect to the server: unexpected EOF"
        if answer and answer.status in _ERRORS:
            said = f"Error from server ({_ERRORS[answer.status]}): unknown"
        return subprocess.CompletedProcess(command, 1, b"", said.encode())

    def identify(self, call):
        if scripted := re.findall(rb"\ndo_(\w+)", call.body or b""):
            return scripted[-1].decode() if "exec" in call.path else "reserve"
        names = {"dryRun": "dry_run", "create": "reserve", "patch": "relabel", "delete": "end"}
        return next((name for word, name in names.items() if word in call.path), "list")

    def serve(self, call):
        if "/log?" in call.path or call.operation == "dry_run":
            return self._answer(call, b'{"kind": "Job"}' if call.body else b"")
        named = [pod for pod in self.existing if pod.name in call.path]
        if call.operation == "list":
            return self._answer(
                call, json.dumps({"kind": "List", "items": self._items(call)}).encode()
            )
        if call.operation == "reserve":
            return self._create(call, json.loads(call.body))
        if call.operation == "end":
            for pod in named:
                pod.deleted_at = pod.deleted_at or self.clock.now()
            return self._answer(call, b"")
        if not (named and named[0].running):
            return Answer(404)
        if call.operation == "relabel":
            changes = json.loads(call.path.partition("--patch=")[2])
            named[0].job["metadata"]["annotations"] |= changes["metadata"]["annotations"]
        elif call.operation == "hand_over" and not named[0].script:
            named[0].script = call.body.decode()
            self.on_launch(named[0])
        return self._answer(call, b"\n==provisioner==\n\nx86_64 curl\n")

    def _answer(self, call, body):
        call.headers["served"] = Answer(200, body)
        return call.headers["served"]

    def _own(self, call):
        """Except with --raw, kubectl fails on any reply that is not the server's own."""
        return [call.headers.get("served")]

    def _create(self, call, job):
        if any(pod.name == job["metadata"]["name"] for pod in self.existing):
            return Answer(409)
        stamp = datetime.fromtimestamp(self.clock.now(), timezone.utc).isoformat()
        job["metadata"] |= {"creationTimestamp": stamp, "uid": job["metadata"]["name"]}
        self.instances.append(MemoryPod(job=job, launched_at=self.clock.now()))
        return self._answer(call, json.dumps(job).encode())

    def _items(self, call):
        if "/pods?" in call.path:
            return [pod.as_listed() for pod in self.existing]
        return [pod.job for pod in self.existing if "/jobs?" in call.path and not pod.deleted_at]

    def _age(self):
        now = self.clock.now()
        for pod in self.instances:
            is_deleted = pod.deleted_at and now >= pod.deleted_at + _GRACE_S
            if is_deleted or (not pod.script and now > pod.launched_at + _WITHOUT_WORK_S):
                pod.end("over")

    def _open(self, wiring):
        kubectl = Kubectl(wiring.settings.logins["kubernetes"])
        kubectl._children, kubectl.command_for = self.guard(self), lambda place: []
        return KubernetesBackend(kubectl, wiring)
