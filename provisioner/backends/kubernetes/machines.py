"""Reads a machine from its Job and its pod, either of which can be missing."""

from collections.abc import Iterable, Sequence

from provisioner.backends.kubernetes import marks
from provisioner.backends.kubernetes.overlay import CONTAINER
from provisioner.backends.kubernetes.source import Json
from provisioner.model import EndingReason, Machine, Market, Place, State
from provisioner.model.lease import read_lease, why_unreadable
from provisioner.runtime.clock import parse_timestamp

Ending = tuple[EndingReason, str]

# The pod's script exits with these statuses.
_BY_STATUS = {124: EndingReason.DEADLINE, 143: EndingReason.ASKED, 137: EndingReason.FAULT}


def read_machines(jobs: Sequence[Json], pods: Sequence[Json], place: Place) -> dict[Machine, str]:
    """Returns each machine with the name of its pod, if it has one."""
    by_name: dict[str, Json | None] = dict.fromkeys(map(marks.name_of, pods))
    by_name |= {marks.name_of(job): job for job in jobs}
    own: dict[str, list[Json]] = {name: [] for name in by_name}
    for pod in pods:
        own[marks.name_of(pod)].append(pod)
    found = {}
    for name, job in by_name.items():
        given = marks.annotation(job, marks.POD) if job else ""
        # Kueue gives a Job that it has suspended a second pod, which has no work.
        chosen = newest(pod for pod in own[name] if given in ("", pod["metadata"]["name"]))
        found[_machine(name, job, chosen, place)] = chosen["metadata"]["name"] if chosen else ""
    return found


def newest(pods: Iterable[Json]) -> Json | None:
    return max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)


def is_over(pod: Json) -> bool:
    """Returns whether its node has confirmed its end. On a hung node, a deleted pod still runs."""
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def container_state(pod: Json) -> Json:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((each.get("state", {}) for each in statuses if each["name"] == CONTAINER), {})


def condition(item: Json, kind: str, status: str = "True") -> Json:
    conditions = item.get("status", {}).get("conditions") or []
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), {})


def pod_ending(pod: Json) -> Ending | None:
    """Returns why the pod has ended or is being ended, or None if it is not."""
    status, exit_ = pod.get("status", {}), container_state(pod).get("terminated")
    if exit_ and exit_.get("reason") == "OOMKilled" and exit_["exitCode"]:
        limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
        limit = f" at its limit of {limits['memory']}" if "memory" in limits else ""
        return EndingReason.OUT_OF_MEMORY, f"OOMKilled{limit}"
    if "low on resource: memory" in status.get("message", ""):
        return EndingReason.OUT_OF_MEMORY, _told(status)
    if disruption := condition(pod, "DisruptionTarget"):
        return EndingReason.PREEMPTED, _told(disruption)
    if status.get("reason") == "DeadlineExceeded":
        return EndingReason.DEADLINE, _told(status)
    if is_over(pod) and status.get("reason"):
        return EndingReason.FAULT, _told(status)
    if exit_:
        ending = _BY_STATUS.get(exit_["exitCode"], EndingReason.POWERED_OFF)
        return ending, exit_.get("message") or f"exit status {exit_['exitCode']}"
    if is_over(pod):
        return EndingReason.FAULT, "its container never ran"
    is_deleted = "deletionTimestamp" in pod["metadata"]
    return (EndingReason.ASKED, "its pod was deleted") if is_deleted else None


def job_ending(job: Json) -> Ending | None:
    """Returns the same for a Job, which remembers less than its pod but for longer."""
    failure = condition(job, "Failed") or condition(job, "FailureTarget")
    if failure.get("reason") == "PodFailurePolicy":
        return EndingReason.PREEMPTED, "its pod was evicted or preempted"
    if failure.get("reason") == "DeadlineExceeded":
        return EndingReason.DEADLINE, _told(failure)
    if job["spec"].get("suspend") and marks.annotation(job, marks.POD):
        return EndingReason.PREEMPTED, "its Job was suspended, as Kueue does to preempt one"
    if "deletionTimestamp" in job["metadata"]:
        return EndingReason.ASKED, "its Job was deleted"
    if condition(job, "Complete"):
        return EndingReason.POWERED_OFF, "exit status 0"
    return (EndingReason.ASKED, "its pod was deleted") if failure else None


def _ending(job: Json | None, pod: Json | None) -> Ending | None:
    of_pod, of_job = pod and pod_ending(pod), job and job_ending(job)
    # The Job knows why it has had its pod deleted.
    if of_pod and not (of_job and of_pod[0] is EndingReason.ASKED):
        return of_pod
    if job and not (of_job or pod) and marks.annotation(job, marks.POD):
        return EndingReason.PREEMPTED, "its Job was suspended and resumed, as Kueue does"
    return of_job or None


def _machine(name: str, job: Json | None, pod: Json | None, place: Place) -> Machine:
    item = job or pod
    assert item is not None
    fields, ending = marks.lease_fields(item), _ending(job, pod)
    lease, state = read_lease(fields), container_state(pod or {})
    return Machine(
        id=f"{place}/{name}",
        handle=name,
        place=place,
        state=State.STOPPED if ending else State.RUNNING if "running" in state else State.PENDING,
        lease=lease,
        lease_problem="" if lease else why_unreadable(fields),
        machine_type=marks.annotation(item, marks.TYPE),
        market=Market.OWN,
        zone=(pod["spec"].get("nodeName") if pod else "") or place.name,
        launched_at=parse_timestamp(item["metadata"]["creationTimestamp"]) or 0,
        state_reason=ending[1] if ending else "",
        ending=ending[0] if ending else None,
        ended_at=parse_timestamp(state.get("terminated", {}).get("finishedAt")),
        holds_results=marks.annotation(item, marks.FOR_COMMAND) == "true",
        shutting_down=bool(ending and pod and not is_over(pod)),
    )


def _told(part: Json) -> str:
    return ": ".join(filter(None, (part.get("reason"), part.get("message")))).strip().rstrip(".")
