"""The real scheduler places the pod that an entry makes, among nodes with real clusters' labels."""

import re
from datetime import datetime, timezone

import pytest

from provisioner.backends.kubernetes.declaration import KIND
from provisioner.backends.kubernetes.job import job_for
from provisioner.backends.kubernetes.offers import offers_of
from provisioner.model.lease import Lease, Run
from provisioner.runtime.text.fields import Fields
from tests.rig.steps import until

pytestmark = pytest.mark.slow

PRODUCT, GKE = "nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"


def discovered(product, mib, **more):
    return {PRODUCT: product, "nvidia.com/gpu.memory": str(mib), **more}


def on_aws(domain, name, mib, family):
    facts = {"gpu-name": name, "gpu-memory": str(mib), "family": family}
    return {f"{domain}/instance-{fact}": value for fact, value in facts.items()}


NODES = {
    "h100": discovered(
        "NVIDIA-H100-80GB-HBM3", 81559, **{"nvidia.com/gpu.sharing-strategy": "none"}
    ),
    "h100-pcie": discovered("NVIDIA-H100-PCIe", 81559),
    "h100-shared": discovered(
        "NVIDIA-H100-80GB-HBM3-SHARED", 81559, **{"nvidia.com/gpu.sharing-strategy": "time-slicing"}
    ),
    "h100-mig": discovered(
        "NVIDIA-H100-80GB-HBM3-MIG-7g.80gb", 81152, **{"nvidia.com/gpu.slices.gi": "7"}
    ),
    "gh200": discovered("NVIDIA-GH200-480GB", 97871),
    "t4": discovered("Tesla-T4", 15360),
    "l40s": discovered("NVIDIA-L40S", 46068),
    "4090": discovered("NVIDIA-GeForce-RTX-4090", 24564),
    "odd": discovered("NVIDIA-L4-Of-Our-Own", 23034),
    "gke-l4": {GKE: "nvidia-l4"},
    "gke-l4-shared": {
        GKE: "nvidia-l4",
        "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
    },
    "gke-a100-40": {GKE: "nvidia-tesla-a100"},
    "gke-a100-80": {GKE: "nvidia-a100-80gb"},
    "gke-a100-mig": {GKE: "nvidia-a100-80gb", "cloud.google.com/gke-gpu-partition-size": "1g.10gb"},
    "karpenter-l4": on_aws("karpenter.k8s.aws", "l4", 22888, "g6"),
    "karpenter-slice": on_aws("karpenter.k8s.aws", "l4", 5722, "g6f"),
    "auto-a100-40": on_aws("eks.amazonaws.com", "a100", 40960, "p4d"),
    "coreweave-h100": {"gpu.nvidia.com/class": "H100_NVLINK_80GB"},
    "unlabelled": {},
    "mi300x": {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"},
    "mi300x-by-id": {
        "amd.com/gpu.device-id": "74a1",
        "amd.com/compute-memory-partition": "spx_nps1",
    },
    "mi300x-split": {
        "amd.com/gpu.device-id": "74a1",
        "amd.com/compute-memory-partition": "cpx_nps4",
    },
    "mi210": {"amd.com/gpu.device-id": "740f"},
}
IN_ONE_POOL = {"nodeSelectorTerms": [{"matchExpressions": [{"key": GKE, "operator": "Exists"}]}]}
OWN_AFFINITY = {
    "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": IN_ONE_POOL}}
}
# Each is an entry's keys, whether nodes can be listed, and every node that may take its pod.
CASES = [
    ({"gpu": "H100"}, False, "h100 h100-pcie coreweave-h100"),
    ({"gpu": "H100 SXM"}, False, "h100 coreweave-h100"),
    ({"gpu": "H200"}, True, ""),
    ({"gpu": "L4"}, False, "gke-l4 karpenter-l4"),
    ({"gpu": "L4"}, True, "gke-l4 karpenter-l4 odd"),
    ({"gpu": "L4", "k8s-pod": OWN_AFFINITY}, False, "gke-l4"),
    ({"gpu": "L4", "k8s-pod": {"nodeSelector": {PRODUCT: "NVIDIA-L4-Of-Our-Own"}}}, False, "odd"),
    ({"gpu": "A100-80GB"}, False, "gke-a100-80"),
    ({"gpu": "A100"}, False, "gke-a100-40 gke-a100-80 auto-a100-40"),
    ({"gpu": ["T4", "RTX 4090"]}, False, "t4 4090"),
    ({"min-gpu-memory": "48"}, False, "h100 h100-pcie gh200 l40s gke-a100-80 coreweave-h100"),
    ({"gpu": "MI300X"}, False, "mi300x mi300x-by-id"),
    ({"gpu": "MI210"}, True, "mi210"),
]


def pod_for(keys, nodes):
    given = Fields("Entry:", {"k8s-namespace": "ci", "k8s-image": "minimal", **keys})
    [offer] = offers_of(*KIND.read_sources(given, {}), nodes)
    lease = Lease(
        repository="a/b", run=Run(), label="gpu", runner="name", expires=datetime.now(timezone.utc)
    )
    return job_for(offer, lease, (), for_command=False, now=0)["spec"]["template"]["spec"]


def test_each_need_gets_whole_cards_of_its_model_and_no_others(pods):
    """Each node has room for one pod, so pods are added until the scheduler finds none."""
    nodes = []
    for name, labels in NODES.items():
        resource = "amd.com/gpu" if name.startswith("mi") else "nvidia.com/gpu"
        room = {"cpu": "8", "memory": "64Gi", "pods": "9", resource: "1"}
        node = {
            "metadata": {"name": f"{pods.name}.{name}", "labels": {"test": pods.name, **labels}},
            "spec": {"taints": [{"key": resource, "value": "present", "effect": "NoSchedule"}]},
            "status": {"capacity": room, "allocatable": room},
        }
        nodes.append(pods.plane.call("POST", "/api/v1/nodes", node))
        pods.callback(pods.plane.call, "DELETE", f"/api/v1/nodes/{pods.name}.{name}")

    def place(name, spec):
        pods.make("pods", name, spec=spec)
        until(lambda: pods.plane.call("GET", pods.path("pods", name))["status"].get("conditions"))
        return pods.plane.call("GET", pods.path("pods", name))["spec"].get("nodeName")

    for number, (keys, can_list, expected) in enumerate(CASES):
        spec, taken = pod_for(keys, nodes * can_list), []
        while node := place(f"case-{number}-{len(taken)}", spec):
            taken.append(node.partition(".")[2])
        assert sorted(taken) == sorted(expected.split()), keys
        pods.plane.call("DELETE", pods.path("pods") + "?gracePeriodSeconds=0")


def test_a_cluster_that_labels_no_gpu_is_used_and_the_gate_checks_the_card(steps, pods):
    pods.add_node({}, model="L4")
    assert steps.started(pods.entry | {"gpu": "L4:2"}).warnings == ""
    assert steps.stop(pods.entry).status == 0
    assert (
        "found 1 x NVIDIA L4"
        in steps.start(pods.entry | {"gpu": "H100", "k8s-queue-wait": "15s"}).error
    )
    assert pods.leftovers() == []


def test_choices_with_other_requests_are_tried_in_turn(steps, pods):
    pods.add_node()
    keys = {"gpu": ["MI300X", "B200:4", "H200:2", "H100:2"], "k8s-queue-wait": "8s"}
    shown = steps.started(pods.entry | keys, dry_run="true").log
    assert re.findall(r"\d\. +(\S+)", shown) == ["1xMI300X", "4xB200", "2xH200/H100"]
    steps.started(pods.entry | keys)
    assert pods.running[0].spec["resources"]["limits"] == {"nvidia.com/gpu": "2"}
