"""Says in plain words why a pod is not running, and whether waiting can mend that."""

import re
from dataclasses import dataclass

from provisioner.backends.kubernetes.job import Demand
from provisioner.backends.kubernetes.machines import condition, container_state
from provisioner.backends.kubernetes.source import Json, KubernetesSource

WAIT_LONGER = "Raise 'k8s-queue-wait', or add a 'fallback'."
_CHECK_THE_IMAGE = "Check 'k8s-image'. A private one needs imagePullSecrets in 'k8s-pod'."
_CORRECT_THE_POD = "Correct 'k8s-pod'."
_BAD_IMAGE = re.compile(
    r"(?i)not found|manifest unknown|unauthorized|denied|authorization failed|forbidden"
    r"|no match(ing manifest)? for|InvalidImageName|ErrImageNeverPull"
)
_QUOTA = re.compile(r"exceeded quota: \S+, requested: (\S+), used: \S+, limited: (\S+)")
_UNITS = {"m": 1e-3, "": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNITS |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGT", 1)}


@dataclass(frozen=True)
class Obstacle:
    cause: str
    remedy: str = WAIT_LONGER
    is_permanent: bool = False
    demand: Demand | None = None  # A pod that met this might be accepted.
    has_ended: bool = False  # The wait is over, though another pod may run.
    lacks_the_model: bool = False  # No node has a label that names the GPU.


def of_creation(said: str) -> Obstacle:
    """Explains why the cluster did not accept a pod, or its Job."""
    said = re.sub(r'^(Error creating: )?(\S+ "[^"]*" is forbidden: )?', "", said)
    if "violates PodSecurity" in said or re.search("(?i)non.?root|runAsUser", said):
        remedy = "Remove what it forbids from 'k8s-pod', or use another namespace."
        return Obstacle(f"Pod Security forbids the pod: {said}", remedy, True, Demand.NO_ROOT)
    if re.search(
        r"must specify limits|less than or equal to \w+ limit|No limit is specified", said
    ):
        remedy = "Set the container's resources.limits in 'k8s-pod'."
        return Obstacle(f"the namespace demands other limits: {said}", remedy, True, Demand.LIMITS)
    if quota := _QUOTA.search(said):
        asked, allowed = map(_amounts, quota.groups())
        if any(asked.get(name, 0) > most for name, most in allowed.items()):
            remedy = "Raise the quota, or ask for less in 'gpu', 'min-cpus' and 'min-memory'."
            return Obstacle(f"the namespace's whole quota is too small: {said}", remedy, True)
        return Obstacle(f"the namespace's quota is in use: {said}")
    # A new namespace's service account and quota take a moment, and a webhook may be down.
    if re.search(r'status unknown for quota|"default" not found|Internal error|[Tt]imeout', said):
        return Obstacle(f"the cluster cannot make the pod yet: {said}")
    remedy = "Correct 'k8s-pod', 'min-cpus' or 'min-memory' to suit the namespace's rules."
    return Obstacle(f"the cluster refuses the pod: {said}", remedy, True)


def of_scheduling(pod: Json, source: KubernetesSource) -> Obstacle:
    said = condition(pod, "PodScheduled", "False").get("message", "")
    # What follows is about preemption, and repeats the reasons.
    said = re.split(r"\.? (?:no new claims|preemption:)", said)[0].rstrip(".")
    if re.search(r'persistentvolumeclaim "[^"]*" not found', said):
        return Obstacle(f"a volume is missing: {said}", _CORRECT_THE_POD, True)
    lacks_gpus = re.search(r"Insufficient \S+/gpu", said)
    if (
        source.gpu
        and (source.takes_unlabelled or not re.search("Insufficient|Too many pods", said))
        and said
    ):
        return Obstacle(
            f"no usable node is labelled as having {source.gpu}, and no unlabelled one "
            f"has the GPUs free: {said}",
            "Check 'gpu', or select the nodes and tolerate their taints in 'k8s-pod'. "
            "If an autoscaler is to add one, raise 'k8s-queue-wait'.",
            lacks_the_model=True,
        )
    if lacks_gpus:
        return Obstacle(f"the GPUs are busy, or no node has that many: {said}")
    if "Insufficient" in said:
        remedy = f"Lower 'min-cpus' or 'min-memory'. {WAIT_LONGER}"
        return Obstacle(f"no node has the CPUs and the memory free: {said}", remedy)
    return Obstacle(f"no node can take the pod: {said}" if said else "it is being scheduled")


def of_starting(pod: Json, warning: str) -> Obstacle:
    """Explains a pod that has a node. The warning is the last event about it, if any."""
    helpers = [each.get("state", {}) for each in pod["status"].get("initContainerStatuses", [])]
    waits = [state.get("waiting", {}) for state in (*helpers, container_state(pod))]
    said = " ".join(f"{wait.get('reason', '')} {wait.get('message', '')}" for wait in waits).strip()
    if re.search("Image(Pull|Name|Never)", said):
        said = said if _BAD_IMAGE.search(said) else warning or said
        is_bad = bool(_BAD_IMAGE.search(said))
        return Obstacle(f"the image cannot be pulled: {said}", _CHECK_THE_IMAGE, is_bad)
    if "CreateContainerConfigError" in said:
        return Obstacle(f"the container cannot be made: {said}", _CORRECT_THE_POD, True)
    if re.search(r'(secret|configmap) "[^"]*" not found', warning):
        return Obstacle(f"a volume is missing: {warning}", _CORRECT_THE_POD, True)
    remedy = "If the image is only slow to pull, raise 'boot-timeout'."
    return Obstacle(f"its node is starting it: {warning or 'a large image takes minutes'}", remedy)


def of_an_early_end(said: str) -> Obstacle:
    if re.search(r'"bash": executable file not found|exec format error', said):
        remedy = "Give 'k8s-image' an image that has bash, and is for the node's processor."
        return Obstacle(f"the image cannot run bash: {said}", remedy, True)
    return Obstacle(
        f"the pod ended before it was used: {said}",
        "Run it again, or add a 'fallback'.",
        has_ended=True,
    )


def of_kueue(workload: Json | None, queue: str) -> Obstacle:
    said = condition(workload or {}, "QuotaReserved", "False").get("message", "")
    if re.search(r"Queue \S* doesn't exist", said):
        return Obstacle(f"Kueue has no such queue: {said}", "Correct 'k8s-queue'.", True)
    # The message has a part for each flavor, and one that is only full can still come free.
    if "> maximum capacity" in said and "unused quota" not in said:
        remedy = "Ask for less, or name another 'k8s-queue'."
        return Obstacle(f"the whole quota of Kueue's queue is too small: {said}", remedy, True)
    return Obstacle(f"it is in Kueue's queue {queue}" + (f": {said}" if said else ""))


def _amounts(listed: str) -> dict[str, float]:
    found = re.findall(r"([^,=]+)=([0-9.]+)([A-Za-z]*)", listed)
    return {name: float(number) * _UNITS.get(unit, 1) for name, number, unit in found}
