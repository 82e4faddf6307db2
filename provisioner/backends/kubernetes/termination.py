"""Deletes Jobs, and waits until their pods have really gone."""

import time
from functools import partial

from provisioner.backends.kubernetes import marks
from provisioner.backends.kubernetes.machines import is_over
from provisioner.backends.kubernetes.namespace import Namespace
from provisioner.backends.kubernetes.source import Json
from provisioner.errors import Transient
from provisioner.runtime.clock import Clock
from provisioner.runtime.retry import retrying

# These take about a minute, which outlasts a restart of the API server.
_ATTEMPTS = 9
# The lists are a second apart, and a pod has 30 seconds to end.
_LISTS = 45


def end_jobs(namespace: Namespace, names: list[str], clock: Clock) -> dict[str, str]:
    """Returns why, for each Job whose pod may still be running."""
    again = retrying(clock, attempts=_ATTEMPTS, on=Transient)
    again(namespace.delete, "jobs", names)
    since = time.monotonic()

    def next_list() -> list[Json]:
        nonlocal since
        while (glance := namespace.glance("pods")).asked_at <= since:
            clock.sleep(0.25)
        since = glance.asked_at
        return [pod for pod in glance.items if marks.name_of(pod) in names]

    for _ in range(_LISTS):
        if not (pods := again(next_list)):
            break
        # Nothing else would delete a pod that had already lost its Job.
        if kept := [
            p["metadata"]["name"] for p in pods if "deletionTimestamp" not in p["metadata"]
        ]:
            again(partial(namespace.delete, "pods", kept))
    return {
        marks.name_of(
            pod
        ): f"the node {pod['spec'].get('nodeName')} has not confirmed its pod's end"
        for pod in pods
        if not is_over(pod)
    }
