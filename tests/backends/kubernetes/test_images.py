"""GitHub's real runner, the gate and the report, in pods that lack curl, rsync, Python and ICU."""

import pytest

from provisioner.runtime.clock import SystemClock
from tests.rig.broker import Broker
from tests.rig.steps import key_of, leftovers, until
from tests.rig.vm import real_runner

pytestmark = pytest.mark.slow


@pytest.fixture
def clock():
    return SystemClock()


@pytest.fixture
def broker(sandbox, pods):
    pods.add_node()
    pods.entry |= {"gpu": "H100:2"}
    sandbox.github.faults.clear()
    sandbox.github.archives["x64"] = real_runner()
    return Broker(sandbox)


def log_of(pods):
    return "".join((c.folder / "log").read_text() for c in pods.nodes[0].containers.values())


@pytest.mark.parametrize(
    ("level", "user"),
    [("baseline", "0 root /root"), ("restricted", "1001 runner /provisioner/home")],
)
def test_the_runner_takes_a_job_in_a_minimal_image(steps, sandbox, pods, broker, level, user):
    pods.enforce(level)
    script = (
        "! command -v curl rsync python3 && touch ~/file /dev/shm/file\n"
        'echo "ran as $(id -u) $USER $HOME with $LOADED on $(nvidia-smi -L | grep -c H100) GPUs"'
    )
    job = broker.queue("gpu", {"run": script})
    result = steps.started(pods.entry | {"pre-runner-script": "export LOADED=cuda"})
    until(lambda: not pods.running)
    assert job.conclusion == "succeeded", job.log + log_of(pods)
    assert f"ran as {user} with cuda on 2 GPUs" in job.log
    assert ("runs as user 1001" in result.log) == (level == "restricted")
    key = key_of(sandbox.github.calls("mint")[0])[0]
    stored = [*pods.listed("jobs"), *pods.listed("pods"), *pods.plane.audited(pods.name)]
    assert key not in str(stored) + log_of(pods)
    assert pods.listed("secrets") == []
    assert steps.stop(pods.entry).warnings == ""
    assert leftovers(sandbox) + pods.leftovers() == []


def test_an_image_with_curl_downloads_the_runner_and_one_with_python_gets_the_report(
    steps, pods, broker
):
    job = broker.queue("gpu", {"run": "sleep 3"})
    steps.started(pods.entry | {"k8s-image": "full"})
    until(lambda: job.conclusion)
    assert job.conclusion == "succeeded", job.log
    assert "All 2 GPUs were idle for 0 of" in job.summary
    assert not any("command=tar" in call["requestURI"] for call in pods.plane.audited(pods.name))


def test_a_container_job_fails_at_once_and_is_pointed_to_the_image(steps, pods, broker):
    job = broker.queue("gpu", {"run": "echo the step $((1 + 1))"}, container={"image": "ubuntu"})
    steps.started(pods.entry)
    until(lambda: job.conclusion)
    assert job.conclusion == "failed"
    assert "##[error]This runner is a Kubernetes pod" in job.log
    assert "'k8s-image'" in job.log
    assert "the step 2" not in job.log


def test_an_eviction_fails_the_job_with_its_reason_and_counts_as_a_spot_loss(steps, pods, broker):
    job = broker.queue("gpu", {"run": "touch /provisioner/began; sleep 600"})
    steps.started(pods.entry)
    [container] = pods.running
    until((container.folder / "provisioner/began").exists)
    pods.evict(container.name)
    until(lambda: not pods.names("pods"))
    assert job.conclusion in ("failed", "canceled")
    assert "The job failed because its pod is being ended, as by an eviction" in job.log
    result = steps.stop(pods.entry)
    assert result.outputs["interrupted"] == "true"
    assert "its pod was evicted or preempted" in result.warnings
