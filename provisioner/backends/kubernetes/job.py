"""Builds the Job of one lease."""

from collections.abc import Collection
from enum import Enum, auto
from pathlib import Path

from provisioner.backends.kubernetes import affinity, marks
from provisioner.backends.kubernetes.overlay import CONTAINER, laid_over
from provisioner.backends.kubernetes.source import RESOURCES, Json, KubernetesSource
from provisioner.boot.render import hold_script, quote, script_text
from provisioner.model import Offer
from provisioner.model.gpu import Size
from provisioner.model.lease import Lease

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# The pod's own script keeps the exact deadline, and so leaves a log. The cluster's come this much
# later, which also leaves time to fetch a command's files.
MARGIN_S = 600
# Stop may come hours after the job, and reads from the Job why it ended.
_KEPT_S = 6 * 3600
_LONGEST_HANDOVER_S = 600
# These fit the smallest machines that have one GPU.
_CPUS_A_GPU, _GB_A_GPU = 2, 8
_USER = 1001
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Demand(Enum):
    """A namespace has turned out to demand this of its pods."""

    NO_ROOT = auto()
    LIMITS = auto()


def size_of(source: KubernetesSource) -> Size:
    gpus = source.gpu.count if source.gpu else 0
    return Size(
        source.size.vcpus or _CPUS_A_GPU * gpus or 1, source.size.memory_gb or _GB_A_GPU * gpus or 2
    )


def job_for(
    offer: Offer[KubernetesSource],
    lease: Lease,
    demands: Collection[Demand],
    *,
    for_command: bool,
    now: float,
) -> Json:
    source, limits = offer.source, offer.source.limits
    pod = laid_over(_default_pod(source, demands), source.overlay)
    # All that follows is set after 'k8s-pod', which therefore cannot take it away.
    own_marks = marks.marks(lease, offer.machine_type, for_command=for_command)
    pod["metadata"] = laid_over(pod["metadata"], own_marks)
    pod_s = limits.boot_s + limits.lifetime_s + MARGIN_S
    pod["spec"] |= {"restartPolicy": "Never", "activeDeadlineSeconds": pod_s}
    given_up_at = int(now) + source.queue_wait_s + limits.boot_s + MARGIN_S
    handover_s = limits.boot_s if for_command else min(limits.boot_s, _LONGEST_HANDOVER_S)
    arguments = (lease.runner, limits.lifetime_s, handover_s, int(for_command), given_up_at)
    script = (
        f"HOLD_SCRIPT={quote(hold_script())}\n{script_text(Path(__file__).with_name('main.sh'))}"
    )
    # The kubelet expands $(NAME) in a command, and reads $$ as $.
    command = ["bash", "-c", script.replace("$", "$$"), "provisioner", *map(str, arguments)]
    pod["spec"]["containers"][0] |= {"image": source.image, "command": command}
    _place_it(pod["spec"], offer)
    queued = {"labels": {QUEUE_LABEL: source.queue}} if source.queue else {}
    # Without this rule, the Job forgets an eviction as soon as its pod has gone.
    eviction = {
        "action": "FailJob",
        "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}],
    }
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": lease.runner, **laid_over(own_marks, queued)},
        "spec": {
            "suspend": bool(source.queue),
            "backoffLimit": 0,
            "activeDeadlineSeconds": source.queue_wait_s + pod_s,
            "ttlSecondsAfterFinished": _KEPT_S,
            "podFailurePolicy": {"rules": [eviction]},
            "template": pod,
        },
    }


def _default_pod(source: KubernetesSource, demands: Collection[Demand]) -> Json:
    # The default size of /dev/shm, 64 MB, breaks NCCL and data loaders.
    mounts = {"provisioner": ("/provisioner", {}), "shm": ("/dev/shm", {"medium": "Memory"})}
    container: Json = {
        "name": CONTAINER,
        "resources": _resources(source, demands),
        "volumeMounts": [{"name": name, "mountPath": at} for name, (at, _) in mounts.items()],
    }
    spec: Json = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": [{"name": name, "emptyDir": kind} for name, (_, kind) in mounts.items()],
    }
    if source.gpu:
        taint = RESOURCES[source.gpu.vendors[0]]
        spec["tolerations"] = [{"key": taint, "operator": "Exists", "effect": "NoSchedule"}]
    elif not source.cards_of(""):
        # A CUDA image asks for every card of its node, and some nodes would give them.
        container["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    if Demand.NO_ROOT in demands:
        user = {"runAsNonRoot": True, "runAsUser": _USER, "runAsGroup": _USER}
        spec["securityContext"] = {**user, "seccompProfile": {"type": "RuntimeDefault"}}
        container["securityContext"] = {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        }
    # An autoscaler must not move the pod, and a mesh's sidecar would keep it after the job.
    notes = {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
        "linkerd.io/inject": "disabled",
    }
    metadata = {"labels": {"sidecar.istio.io/inject": "false"}, "annotations": notes}
    return {"metadata": metadata, "spec": spec}


def _resources(source: KubernetesSource, demands: Collection[Demand]) -> Json:
    """Unless limits are demanded, the job may also use whatever its node has free."""
    size = size_of(source)
    [container] = source.overlay.get("spec", {}).get("containers", [{}])
    theirs = container.get("resources", {})
    # Given only a limit, Kubernetes asks for that much. Ours could be more, and be refused.
    asked = {"cpu": str(size.vcpus), "memory": f"{size.memory_gb}Gi"}
    requests = {name: asked[name] for name in asked if name not in theirs.get("limits", {})}
    limits = requests | theirs.get("requests", {}) if Demand.LIMITS in demands else {}
    if source.gpu:
        limits[RESOURCES[source.gpu.vendors[0]]] = str(source.gpu.count)
    return {"requests": requests, "limits": limits}


def is_placed_by_the_user(source: KubernetesSource) -> bool:
    """Returns whether 'k8s-pod' itself selects a model, as for a label that we do not know."""
    selector = source.overlay.get("spec", {}).get("nodeSelector", {})
    return any(key in selector for key in affinity.MODEL_LABELS)


def _place_it(spec: Json, offer: Offer[KubernetesSource]) -> None:
    """Adds our node affinity, so that a node must meet both ours and the user's."""
    source, preferred = offer.source, []
    terms: list[affinity.Term] = [[]]
    if gpu := source.gpu:
        each = [list(affinity.model_terms(choice, source.node_labels)) for choice in gpu.choices]
        if not is_placed_by_the_user(source):
            terms = [term for own in each for term in own]
            terms += [affinity.unlabelled_term()] if source.takes_unlabelled or not terms else []
            preferred = [
                {"weight": max(1, 100 - 10 * rank), "preference": {"matchExpressions": term}}
                for rank, own in enumerate(each if gpu.others else [])
                for term in filter(None, own)
            ]
        terms = [term + affinity.whole_cards(gpu, source.node_labels) for term in terms]
    elif not offer.not_on:
        return
    avoided = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in offer.not_on]
    nodes = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    theirs = nodes.pop(_REQUIRED, {}).get("nodeSelectorTerms") or [{}]
    both = [
        laid_over({"matchExpressions": term, "matchFields": avoided}, other)
        for term in terms
        for other in theirs
    ]
    ours = {
        _REQUIRED: {"nodeSelectorTerms": both},
        "preferredDuringSchedulingIgnoredDuringExecution": preferred,
    }
    spec["affinity"]["nodeAffinity"] = laid_over(ours, nodes)
