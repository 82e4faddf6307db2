"""The ways in which Kubernetes can leave a pod running, against the real control plane."""

import json

import pytest

from provisioner.sandbox.github_state import Run
from tests.rig.steps import Hang, leftovers, until

pytestmark = pytest.mark.slow

GPU = {"gpu": "H100"}


def killed_at(steps, pods, operation, **keys):
    """Kills a start just after that call has taken effect."""
    pods.tap.fault(f"{operation}:done", hang := Hang())
    process = steps.spawn("start", pods.entry | keys)
    assert hang.reached.wait(60)
    process.kill()
    process.wait()
    hang.release.set()


def test_stop_ends_the_pod_and_not_only_its_job(steps, sandbox, pods):
    pods.add_node()
    steps.started(pods.entry | GPU)
    assert len(pods.running) == 1
    assert steps.stop(pods.entry).status == 0
    assert leftovers(sandbox) + pods.leftovers() == []


@pytest.mark.parametrize("mode", ["stop", "reap"])
def test_a_pod_whose_job_was_deleted_without_it_is_found_and_ended(steps, sandbox, pods, mode):
    pods.add_node()
    steps.started(pods.entry | GPU)
    pods.plane.call("DELETE", pods.path("jobs", *pods.names("jobs")))
    until(lambda: not pods.names("jobs"))
    assert len(pods.running) == 1
    sandbox.github.runs[123] = Run(status="completed")
    steps.run(mode, [pods.entry])
    assert pods.leftovers() == []


def test_a_suspended_job_is_reaped_and_gives_its_gpus_back_if_it_is_admitted_late(
    steps, sandbox, pods, clock
):
    pods.add_node()
    clock.sleep(-7200)  # The start was two hours ago, and its rollback failed.
    pods.tap.fault("end", lambda call, proceed: None, times=None)
    result = steps.start(pods.entry | GPU | {"k8s-queue": "ci", "k8s-queue-wait": "2s"})
    assert "may still be running" in result.error
    [job] = pods.listed("jobs")
    assert job["spec"]["suspend"]
    assert "startTime" not in job["status"]

    pods.change("jobs", job["metadata"]["name"], spec={"suspend": False})
    until(lambda: pods.listed("jobs")[0]["status"].get("failed"))
    [container] = pods.nodes[0].containers.values()
    assert "its wait had been given up" in (container.folder / "log").read_text()

    pods.tap.faults.clear()
    assert steps.reap(pods.entry).status == 0
    assert pods.leftovers() == []


def test_a_job_that_kueue_suspends_and_resumes_is_a_lost_machine(steps, pods):
    pods.add_node()
    steps.started(pods.entry | GPU)
    [name], [first] = pods.names("jobs"), pods.names("pods")
    pods.change("jobs", name, spec={"suspend": True})
    until(lambda: not pods.names("pods"))
    pods.change("jobs", name, spec={"suspend": False})
    until(lambda: [container for container in pods.running if container.name != first])
    result = steps.stop(pods.entry)
    assert result.outputs["interrupted"] == "true"
    assert "suspended and resumed" in result.warnings
    assert pods.leftovers() == []


def test_a_pod_that_never_gets_a_node_is_ended_by_its_jobs_deadline(steps, pods):
    killed_at(steps, pods, "reserve", **GPU, **{"k8s-queue-wait": "5m", "max-lifetime": "1h"})
    until(lambda: pods.names("pods"))
    [job] = pods.listed("jobs")
    assert job["spec"]["activeDeadlineSeconds"] == 300 + 1200 + 3600 + 600
    assert job["spec"]["ttlSecondsAfterFinished"] == 6 * 3600
    # No test can wait for hours, so this moves the two times and leaves the rest to the cluster.
    sooner = {"activeDeadlineSeconds": 1, "ttlSecondsAfterFinished": 0}
    pods.change("jobs", job["metadata"]["name"], spec=sooner)
    until(lambda: not pods.leftovers())


@pytest.mark.parametrize(
    ("operation", "keys", "ending"),
    [
        ("reserve", {"boot-timeout": "2s"}, "no work came"),
        ("relabel", {"boot-timeout": "4s"}, "no work came"),
        ("hand_over", {"idle-timeout": "1s"}, "no job came within idle-timeout"),
        ("hand_over", {"max-lifetime": "5s"}, "max-lifetime is over"),
    ],
)
def test_the_pod_of_a_start_that_is_killed_ends_by_itself(steps, pods, operation, keys, ending):
    node = pods.add_node({}, gpus=0)
    killed_at(steps, pods, operation, **keys)
    until(lambda: {"failed", "succeeded"} & pods.listed("jobs")[0]["status"].keys())
    [container] = node.containers.values()
    assert f"ended: {ending}" in (container.folder / "log").read_text()
    assert pods.running == []


def test_the_hand_over_takes_the_wait_out_of_the_deadline(steps, pods):
    pods.add_node()
    steps.started(pods.entry | GPU | {"max-lifetime": "1h", "k8s-queue-wait": "10h"})
    [job], [pod] = pods.listed("jobs"), pods.listed("pods")
    assert 4200 <= job["spec"]["activeDeadlineSeconds"] < 4500
    assert pod["spec"]["activeDeadlineSeconds"] == 1200 + 4200
    assert (job["spec"]["backoffLimit"], pod["spec"]["restartPolicy"]) == (0, "Never")


def test_a_pod_on_a_hung_node_has_not_ended(steps, pods):
    node = pods.add_node()
    steps.started(pods.entry | GPU)
    node.answering.clear()
    result = steps.stop(pods.entry)
    assert result.status == 1
    assert f"the node {node.name} has not confirmed" in result.error
    assert f"kubectl -n {pods.name} delete jobs,pods -l provisioner/name=" in result.error
    assert (pods.names("jobs"), len(pods.running)) == ([], 1)
    node.answering.set()
    assert steps.stop(pods.entry).status == 0
    assert pods.leftovers() == []


@pytest.mark.parametrize("mode", ["start", "stop", "reap", "doctor"])
@pytest.mark.parametrize(("user", "said"), [("admin", "has no namespace 'cl'"), ("ci", "denied")])
def test_a_namespace_that_does_not_exist_is_not_an_empty_one(
    steps, sandbox, pods, mode, user, said
):
    listed = pods.entry | {"k8s-namespace": "cl", "fallback": [{"aws-type": "g5.xlarge"}]}
    listed = pods.entry | {"k8s-namespace": "cl"} if mode == "doctor" else listed
    result = steps.run(mode, [listed], kubeconfig=pods.login(user))
    assert result.status
    assert said in result.log
    assert "'k8s-namespace'" in result.log
    assert sandbox.ec2.instances == []


def test_stop_needs_only_the_output_that_names_the_machines(steps, pods):
    pods.add_node()
    listed = pods.entry | GPU | {"k8s-context": "rig", "count": 2}
    first, second = json.loads(steps.started(listed).outputs["runners"])
    assert first["id"].startswith(f"rig/{pods.name}/provisioner-123-1-")
    assert steps.stop(ec2_instance_id=first["id"]).status == 0
    assert len(pods.running) == 1
    assert steps.stop(ec2_instance_id=json.dumps([second])).status == 0
    assert pods.leftovers() == []
