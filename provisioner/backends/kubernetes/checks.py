"""Doctor's checks of a namespace. None of them makes anything."""

from provisioner.backends.kubernetes.affinity import MODEL_LABELS, model_terms, whole_cards
from provisioner.backends.kubernetes.namespace import Namespace
from provisioner.backends.kubernetes.source import RESOURCES, Json, KubernetesSource
from provisioner.model import Check, CheckStatus
from provisioner.model.gpu import Gpu
from provisioner.runtime.threads import gather

# Each is a verb, an API group and a resource. A test holds these equal to the shipped Role.
GRANTS = (
    *((verb, "batch", "jobs") for verb in ("create", "get", "list", "patch", "delete")),
    *((verb, "", "pods") for verb in ("get", "list", "delete")),
    ("get", "", "pods/log"),
    *((verb, "", "pods/exec") for verb in ("get", "create")),
    ("list", "", "events"),
)
FOR_KUEUE = ("list", "kueue.x-k8s.io", "workloads")


def check_grants(namespace: Namespace, *, has_queue: bool) -> Check:
    grants = [*GRANTS, FOR_KUEUE] if has_queue else GRANTS
    allowed = gather(lambda grant: namespace.may(*grant), grants)
    lacks = [
        f"{verb} {what}" for (verb, _, what), may in zip(grants, allowed, strict=True) if not may
    ]
    if not lacks:
        return Check("permissions", CheckStatus.OK, "it has all that the Role grants")
    fix = "Bind the Role of iam/kubernetes-role.yml in this namespace."
    return Check("permissions", CheckStatus.FAILED, f"it may not {', '.join(lacks)}", fix)


def check_nodes(nodes: list[Json] | None, source: KubernetesSource, gpu: Gpu) -> Check:
    name = f"nodes with {gpu}"
    if nodes is None:
        return Check(name, CheckStatus.NOT_CHECKED, "this login may not list nodes")
    resource = RESOURCES[gpu.vendors[0]]
    large = [
        node["metadata"].get("labels", {})
        for node in nodes
        if str(had := node["status"].get("allocatable", {}).get(resource, "")).isdecimal()
        and int(had) >= gpu.count
    ]
    whole = [labels for labels in large if _meets(labels, whole_cards(gpu, source.node_labels))]
    terms = [term for choice in gpu.choices for term in model_terms(choice, source.node_labels)]
    if fitting := sum(any(_meets(labels, term) for term in terms) for labels in whole):
        return Check(name, CheckStatus.OK, f"the cluster has {fitting}")
    if any(labels.keys().isdisjoint(MODEL_LABELS) for labels in whole):
        return Check(name, CheckStatus.OK, "no label names the model, so the gate will check it")
    models = sorted(
        {node[key] for node in source.node_labels for key in MODEL_LABELS if key in node}
    )
    detail = f"the cluster has none now; its models are {', '.join(models) or 'not labelled'}"
    return Check(name, CheckStatus.WARNING, detail, "Correct 'gpu', unless an autoscaler adds one.")


def _meets(labels: Json, term: list[Json]) -> bool:
    def holds(rule: Json) -> bool:
        value, values = labels.get(rule["key"]), rule.get("values", [])
        if rule["operator"] == "Gt":
            return bool(value and value.isdecimal() and int(value) > int(values[0]))
        answers = {"In": value in values, "NotIn": value not in values}
        return answers.get(rule["operator"], value is None)

    return all(map(holds, term))
