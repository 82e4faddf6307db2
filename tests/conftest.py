import gc
import os
import threading
from contextlib import closing

import pytest
from click.testing import CliRunner
from hypothesis import settings

from provisioner.app.cli import main
from provisioner.backends.ec2.images import DEFAULT_PARAMETER
from provisioner.backends.gce.parameters import DEFAULT_IMAGE
from provisioner.boot.programs import RESTIC
from provisioner.sandbox import Boot, FakeClock, Sandbox
from tests.rig import boto_caches, openapi
from tests.rig.caches import packed_restic, publish
from tests.rig.memory import move_into_memory
from tests.rig.metadata import Metadata
from tests.rig.minio import Minio
from tests.rig.pods import Pods
from tests.rig.scene import Scene
from tests.rig.site import Cluster, Site
from tests.rig.steps import AMI, WEST_AMI, Steps, entry
from tests.rig.vm import RUNS_A_JOB, Vm, archive, runner_with

gc.set_threshold(100_000)  # The command does this too.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
boto_caches.install()
gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped under CI. {report.longrepr}"
    return report


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def sandbox(clock, request, monkeypatch):
    with Sandbox(clock) as sandbox:
        if needs_moto := request.node.get_closest_marker("moto"):
            sandbox.ec2.add_image(AMI)
            sandbox.ec2.add_image(WEST_AMI, "us-west-2")
        else:
            move_into_memory(sandbox, monkeypatch)
        sandbox.gce.images[DEFAULT_IMAGE] = 50
        yield sandbox
    assert needs_moto or not sandbox.ec2.lacked, "Mark the test moto."
    for call in sandbox.github.log:
        is_described = not call.operation.startswith(("archive", "oidc", "program_"))
        if call.answer and not call.faulted and is_described:
            openapi.check_call(call, sandbox.github.prefix)


@pytest.fixture
def default_image(sandbox, request):
    if request.node.get_closest_marker("moto"):
        sandbox.ec2.account.parameters["us-east-1", DEFAULT_PARAMETER.format("x86_64")] = AMI


@pytest.fixture
def steps(sandbox, tmp_path):
    steps = Steps(sandbox, tmp_path)
    yield steps
    steps.close()


@pytest.fixture
def store(steps, sandbox):
    """Every step is given a store, whose address this returns."""
    steps.inputs["store"] = sandbox.s3.add_bucket()
    return steps.inputs["store"]


@pytest.fixture
def minio(steps, sandbox, tmp_path):
    with closing(Minio(sandbox, tmp_path)) as minio:
        steps.inputs["store"] = minio.address
        yield minio


@pytest.fixture
def with_the_role(steps, sandbox):
    steps.inputs |= {
        "aws-role": sandbox.ec2.account.role,
        "aws-access-key": "",
        "aws-secret-key": "",
    }


@pytest.fixture
def restic(sandbox, monkeypatch):
    """The real program is published where a machine here can download it."""
    publish(sandbox, monkeypatch, RESTIC, "restic.bz2", packed_restic())


@pytest.fixture
def scene(steps, sandbox):
    sandbox.machines.default = Boot(online_after_s=40)
    return Scene(steps)


@pytest.fixture
def vm(tmp_path):
    vm = Vm(tmp_path)
    yield vm
    vm.close()


@pytest.fixture
def metadata(vm, clock):
    service = Metadata(clock, threading.RLock(), lambda: None)
    vm.metadata = service.url.removeprefix("http://")
    yield service
    service.close()


@pytest.fixture
def boot(steps, sandbox, vm):
    def boot(runner=None, **keys):
        sandbox.github.archives["x64"] = runner or runner_with()
        steps.started(entry(**keys))
        vm.boot(sandbox.ec2.running[0].script)

    return boot


@pytest.fixture
def boot_flat(steps, sandbox, vm):
    """Boots a machine that was started with machulav's inputs."""

    def boot(job="", config="true", **inputs):
        sandbox.github.archives["x64"] = archive(RUNS_A_JOB.format(job=job), config)
        steps.started(ec2_instance_type="g5.xlarge", ec2_image_id=AMI, **inputs)
        vm.boot(sandbox.ec2.running[0].script)

    return boot


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def site(cluster, sandbox, steps):
    """Tests that use this need BriskClock, since real processes take real time."""
    with Site(cluster, sandbox) as site:
        steps.inputs |= site.inputs
        steps.env |= site.env
        yield site


@pytest.fixture
def pods(sandbox, steps):
    """This has no node until the test adds one. It needs BriskClock too."""
    with Pods(sandbox) as pods:
        steps.inputs |= pods.inputs
        steps.env |= pods.env
        yield pods


@pytest.fixture
def env(sandbox):
    """These are the variables of a person's terminal, beside the sandbox's own."""
    credentials = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    return {"GH_TOKEN": sandbox.github.token, "GITHUB_RUN_ID": "", **credentials}


@pytest.fixture
def cli(env):
    return lambda *arguments, **options: CliRunner(env=env).invoke(main, arguments, **options)
