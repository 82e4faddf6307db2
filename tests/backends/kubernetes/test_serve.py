"""Serve on the real control plane."""

import signal

import pytest

from tests.rig.scene import job, shards
from tests.rig.steps import leftovers

pytestmark = pytest.mark.slow

KEYS = {"gpu": "H100", "boot-timeout": "1h", "k8s-queue-wait": "2h"}


def test_a_matrix_of_five_runs_in_waves_on_a_node_with_two_gpus(pods, scene, sandbox):
    pods.add_node()
    scene.count_machines = lambda: len(pods.running)
    run = scene.submit(*shards(5, takes_s=20))
    result = scene.dispatcher(pods.entry | KEYS)
    assert (result.status, scene.conclusion(run), scene.peak) == (0, "success", 2)
    assert "is waiting (the GPUs are busy" in result.log
    assert len(pods.nodes[0].containers) == 5
    assert leftovers(sandbox) + pods.leftovers() == []


@pytest.mark.parametrize("event", ["preemption", "memory"])
def test_a_preempted_job_is_run_again_and_one_without_memory_is_told(pods, scene, sandbox, event):
    pods.add_node(gpus=1)
    run = scene.submit(job(takes_s=600))

    def lose_it():
        if event == "memory":
            pods.running[0].signal(signal.SIGKILL, "OOMKilled")
        else:  # The real scheduler makes room for this pod, which then fails and frees the GPU.
            priority = {"metadata": {"name": pods.name}, "value": 1000}
            pods.plane.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority)
            limits = {"limits": {"nvidia.com/gpu": "1"}}
            container = {"name": "urgent", "image": "distroless", "resources": limits}
            spec = {"priorityClassName": pods.name, "tolerations": [{"operator": "Exists"}]}
            pods.make("pods", "urgent", spec={**spec, "containers": [container]})

    scene.when(scene.is_running(run), lose_it)
    scene.when(
        lambda: any(container.is_over for container in pods.nodes[0].containers.values()),
        lambda: scene.queue.finish(scene.queue.job(run, "test"), "failure"),
    )
    warnings = scene.dispatcher(pods.entry | KEYS).warnings
    if event == "memory":
        assert f"The job 'test' of run {run} ran out of memory" in warnings
        assert (scene.conclusion(run), sandbox.github.runs[run].attempt) == ("failure", 1)
    else:
        assert "was lost to a preemption during its job" in warnings
        assert (scene.conclusion(run), sandbox.github.runs[run].attempt) == ("success", 2)
    assert pods.names("jobs") == []


def test_a_pod_whose_job_is_cancelled_leaves_the_queue_and_buys_no_fallback(pods, scene, sandbox):
    run = scene.submit(job())
    scene.when(lambda: pods.names("pods"), lambda: scene.queue.cancel(run, by_force=False))
    result = scene.dispatcher(pods.entry | KEYS | {"fallback": [{"aws-type": "g5.xlarge"}]})
    assert (result.status, scene.conclusion(run)) == (0, "cancelled")
    assert scene.elapsed_s < 1800
    assert sandbox.ec2.instances + pods.leftovers() == []
