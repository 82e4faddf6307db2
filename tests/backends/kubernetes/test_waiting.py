"""Why a pod does not run, in the words of the real scheduler and the real controllers."""

import threading

import pytest

from provisioner.runtime.clock import SystemClock
from tests.rig.steps import AMI, leftovers, until

pytestmark = pytest.mark.slow

BURST = {"fallback": [{"aws-type": "g5.xlarge", "aws-ami": AMI, "gpu": "none"}]}
# A test that waited for this long would time out.
FOR_EVER = {"gpu": "H100", "k8s-queue-wait": "300d"}
A_WHILE = {"gpu": "H100", "k8s-queue-wait": "20s"}


def refused(steps, pods, keys):
    result = steps.start(pods.entry | keys)
    assert result.status == 1, result.log
    assert pods.leftovers() == []
    return result


def test_a_full_cluster_is_waited_for_and_then_the_job_goes_to_ec2(steps, sandbox, pods):
    pods.add_node()
    steps.started(pods.entry | {"gpu": "H100:2"}, env={"GITHUB_RUN_ID": "7"})
    result = steps.started(pods.entry | A_WHILE | BURST)
    assert "is waiting (the GPUs are busy" in result.log
    assert "It was still waiting after 20s" in result.log
    assert len(sandbox.ec2.running) == len(pods.names("jobs")) == len(pods.names("pods")) == 1


# The first pod may be replaced just as it starts, and its node takes real time to end it.
@pytest.mark.parametrize("clock", [SystemClock()], ids=["in real time"])
def test_a_node_that_an_autoscaler_adds_is_used(steps, pods):
    pods.add_node({}, gpus=0)

    def scale_up():
        until(lambda: any(pod["status"].get("conditions") for pod in pods.listed("pods")))
        pods.add_node({"karpenter.k8s.aws/instance-gpu-name": "h100"})

    threading.Thread(target=scale_up, daemon=True).start()
    steps.started(pods.entry | FOR_EVER)
    assert len(pods.nodes[1].running) == 1


def test_a_model_that_no_node_has_is_named(steps, pods):
    pods.add_node()
    pods.add_node({}, gpus=0)
    error = refused(steps, pods, A_WHILE | {"gpu": "L4:2"}).error
    assert "no usable node is labelled as having 2 x L4" in error
    assert "Check 'gpu'" in error


def test_a_quota_that_is_in_use_is_a_shortage(steps, pods):
    pods.add_node()
    pods.set_quota(**{"requests.nvidia.com/gpu": "1"})
    steps.started(pods.entry | FOR_EVER, env={"GITHUB_RUN_ID": "7"})
    error = steps.start(pods.entry | A_WHILE).error
    assert "the namespace's quota is in use: exceeded quota: gpus" in error
    assert "Raise 'k8s-queue-wait'" in error
    assert len(pods.names("jobs")) == 1


PRIVILEGED = {"hostIPC": True}
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


@pytest.mark.parametrize(
    ("keys", "cause", "remedy"),
    [
        ({"gpu": "H100:4"}, "The namespace's whole quota is too small", "Raise the quota"),
        ({"k8s-pod": PRIVILEGED}, "Pod Security forbids the pod", "from 'k8s-pod'"),
        ({"k8s-pod": CLAIM}, "A volume is missing", "Correct 'k8s-pod'"),
        (
            {"k8s-pod": {"serviceAccountName": "nobody"}},
            'serviceaccount "nobody" not found',
            "'k8s-pod'",
        ),
        ({"k8s-image": "cuda:12.typo"}, "The image cannot be pulled", "Check 'k8s-image'"),
        ({"k8s-image": "distroless"}, "The image cannot run bash", "an image that has bash"),
    ],
)
def test_what_no_wait_can_mend_is_refused_at_once(steps, sandbox, pods, keys, cause, remedy):
    pods.add_node()
    pods.enforce("baseline")
    pods.set_quota(**{"requests.nvidia.com/gpu": "2"})
    result = refused(steps, pods, FOR_EVER | {"capacity-wait": "300d"} | keys)
    for said in (result.error, result.warnings):
        assert cause in said
        assert remedy in said
    assert leftovers(sandbox) + sandbox.github.calls("mint") == []


def test_a_slow_pull_has_the_boot_timeout_and_not_the_queues(steps, pods):
    pods.add_node()
    keys = FOR_EVER | {"k8s-image": "slow", "boot-timeout": "10s"}
    assert "only slow to pull, raise 'boot-timeout'" in refused(steps, pods, keys).error


@pytest.mark.parametrize("rule", ["quota", "range"])
def test_a_namespace_that_demands_limits_gets_them(steps, pods, rule):
    pods.add_node()
    if rule == "quota":
        pods.set_quota(**{"limits.memory": "1Ti", "limits.cpu": "100"})
    else:
        pods.make(
            "limitranges",
            "small",
            spec={"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]},
        )
    steps.started(pods.entry | FOR_EVER | {"min-memory": "20"})
    [container] = pods.running
    assert container.spec["resources"]["limits"] == {
        "cpu": "2",
        "memory": "20Gi",
        "nvidia.com/gpu": "1",
    }


def as_kueue(pods, message, *, admits=False):
    """Writes a Workload's condition in the words of Kueue's source."""

    def queue():
        until(lambda: pods.listed("jobs"))
        [job] = pods.listed("jobs")
        assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "ci"
        pods.make(
            "workloads",
            "job-1",
            apiVersion="kueue.x-k8s.io/v1beta2",
            kind="Workload",
            metadata={"labels": {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}},
            status={
                "conditions": [{"type": "QuotaReserved", "status": "False", "message": message}]
            },
        )
        if admits:
            until(
                lambda: (
                    sum("workloads" in e["requestURI"] for e in pods.plane.audited(pods.name)) > 4
                )
            )
            pods.change("jobs", job["metadata"]["name"], spec={"suspend": False})

    threading.Thread(target=queue, daemon=True).start()


def test_kueues_queue_is_waited_in(steps, pods):
    pods.add_node()
    as_kueue(
        pods,
        "insufficient unused quota for nvidia.com/gpu in flavor h100, 1 more needed",
        admits=True,
    )
    log = steps.started(pods.entry | FOR_EVER | {"k8s-queue": "ci"}).log
    assert "it is in Kueue's queue ci: insufficient unused quota" in log


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        ("LocalQueue ci doesn't exist", "Correct 'k8s-queue'"),
        (
            "insufficient quota for nvidia.com/gpu in flavor a, request > maximum capacity (1 > 0)",
            "Ask for less",
        ),
    ],
)
def test_a_queue_that_can_never_admit_it_is_refused_at_once(steps, pods, message, remedy):
    as_kueue(pods, message)
    error = refused(steps, pods, FOR_EVER | {"k8s-queue": "ci"}).error
    assert message in error
    assert remedy in error


def test_a_node_whose_gpu_fails_the_gate_is_not_used_again(steps, pods):
    bad, good = (
        pods.add_node(gpus=8),
        pods.add_node({"cloud.google.com/gke-accelerator": "nvidia-l4"}, model="L4"),
    )
    bad.model = "A10G"
    result = steps.started(pods.entry | FOR_EVER | {"gpu": ["H100", "L4"]})
    assert "found 1 x NVIDIA A10G" in result.warnings
    assert (len(bad.containers), len(bad.running), len(good.running)) == (1, 0, 1)


@pytest.mark.parametrize("fault", ["down", "expired"])
def test_a_cluster_that_cannot_be_used_gives_way_to_the_fallback(steps, sandbox, pods, fault):
    login = pods.login(server="https://127.0.0.1:1") if fault == "down" else pods.login("old")
    result = steps.started(pods.entry | FOR_EVER | BURST, kubeconfig=login)
    assert ("cannot be reached" if fault == "down" else "could not log in") in result.log
    assert len(sandbox.ec2.running) == 1
