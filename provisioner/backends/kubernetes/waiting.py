"""Follows one new Job until its pod runs, reading no more than the reason for the wait needs."""

import time
from dataclasses import dataclass, field

from provisioner.backends.kubernetes import machines, marks, obstacles
from provisioner.backends.kubernetes.job import Demand
from provisioner.backends.kubernetes.namespace import Namespace
from provisioner.backends.kubernetes.obstacles import Obstacle
from provisioner.backends.kubernetes.source import Json, KubernetesSource
from provisioner.errors import Forbidden, Rejected

_SOON = Obstacle("its pod is being made")
# A pod is usually there within this time, and is usually started within the second.
_POD_WITHIN_S, _STARTED_WITHIN_S = 1, 5
# Each list of these takes a turn from the list of pods, which is what ends the wait.
_FRESH_S = {"jobs": 5, "events": 3, "workloads": 5}


@dataclass(kw_only=True)
class NewJob:
    namespace: Namespace
    name: str
    source: KubernetesSource
    demands: frozenset[Demand]  # It was made to meet these.
    made_at: float
    pod: Json | None = None
    _made: float = field(default_factory=time.monotonic)

    @property
    def node(self) -> str:
        return str(self.pod["spec"].get("nodeName", "")) if self.pod else ""

    @property
    def pod_name(self) -> str:
        return str(self.pod["metadata"]["name"]) if self.pod else ""

    def obstacle(self, now: float) -> Obstacle | None:
        """Returns None once the pod runs."""
        pods = self.namespace.glance("pods")
        if pods.asked_at < self._made:
            return _SOON
        self.pod = pod = machines.newest(p for p in pods.items if marks.name_of(p) == self.name)
        if pod is None:
            return _SOON if now < self.made_at + _POD_WITHIN_S else self._why_no_pod()
        if ending := machines.pod_ending(pod):
            return obstacles.of_an_early_end(ending[1])
        if "running" in machines.container_state(pod):
            return None
        if not self.node:
            return obstacles.of_scheduling(pod, self.source)
        is_slow = now >= self.made_at + _STARTED_WITHIN_S
        return obstacles.of_starting(pod, self._last_warning(pod, fresh_s=10) if is_slow else "")

    def _why_no_pod(self) -> Obstacle:
        jobs = self.namespace.glance("jobs", _FRESH_S["jobs"])
        if jobs.asked_at < self._made:
            return _SOON
        job = next((job for job in jobs.items if marks.name_of(job) == self.name), None)
        if job is None:
            return obstacles.of_an_early_end("its Job was deleted")
        if ending := machines.job_ending(job):
            return obstacles.of_an_early_end(ending[1])
        if job["spec"].get("suspend"):
            return self._why_queued(job)
        said = self._last_warning(job, _FRESH_S["events"])
        return obstacles.of_creation(said) if said else _SOON

    def _why_queued(self, job: Json) -> Obstacle:
        try:
            workloads = self.namespace.glance("workloads", _FRESH_S["workloads"]).items
        except Forbidden:
            workloads = []
        except Rejected:
            if self.source.queue:
                return Obstacle("the cluster has no Kueue", "Remove 'k8s-queue'.", True)
            workloads = []
        uid = job["metadata"]["uid"]
        own = (
            w
            for w in workloads
            if w["metadata"].get("labels", {}).get("kueue.x-k8s.io/job-uid") == uid
        )
        return obstacles.of_kueue(next(own, None), self.source.queue or "(none is named)")

    def _last_warning(self, item: Json, fresh_s: float) -> str:
        try:
            events = self.namespace.glance("events", fresh_s).items
        except Forbidden:
            return ""
        own = [e for e in events if e["involvedObject"].get("uid") == item["metadata"]["uid"]]
        # The first is over once the pod has a node, and the others only repeat an earlier one.
        told = [
            event
            for event in own
            if event.get("reason") != "FailedScheduling"
            and not event.get("message", "").startswith(("Error: ErrImage", "Error: ImagePull"))
        ]
        last = max(told, key=lambda event: event.get("lastTimestamp") or "", default={})
        return str(last.get("message", ""))
