"""Two jobs from public projects, unchanged, and serve on each back end."""

import base64
import random

import pytest
import yaml

from provisioner.sandbox import Boot, FakeClock
from tests.rig.needs import ROOT
from tests.rig.scene import job, shards
from tests.rig.steps import BriskClock, entry, google, leftovers

H100 = "linux-amd64-gpu-h100-latest-2"


@pytest.fixture
def clock(request):
    return BriskClock() if "site" in request.fixturenames else FakeClock()


@pytest.mark.slow
def test_a_job_that_asks_for_two_h100s(scene, sandbox):
    run = scene.submit(job("test", H100))
    _, listed, _ = yaml.safe_load((ROOT / "examples/runners.yml").read_text())
    assert scene.dispatcher(listed | {"gcp-project": "acme-ci"}).status == 0
    assert scene.conclusion(run) == "success"
    assert [vm.body["machineType"].rpartition("/")[2] for vm in sandbox.gce.vms] == [
        "a3-highgpu-2g"
    ]
    assert leftovers(sandbox) == []


@pytest.mark.slow
def test_a_companion_on_compute_engine_deletes_what_has_powered_off(scene, sandbox):
    scene.count_machines = lambda: sum(vm.running for vm in sandbox.gce.vms)
    assert scene.companion(*shards(3), entries=[google(max_machines=2)]).status == 0
    assert (scene.conclusion(123), scene.peak) == ("success", 2)
    assert leftovers(sandbox) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "where", [{"ssh-host": "one"}, {"slurm-host": "login", "slurm-gres": "gpu:4"}]
)
def test_two_shards_take_one_host_or_one_node_in_turn(site, scene, sandbox, where):
    if "slurm-host" in where:
        site.cluster.start_slurm()
    scene.count_machines = lambda: sum(r.online for r in sandbox.github.runners.values())
    run = scene.submit(*shards(2, "linux.rocm.gpu", takes_s=10))
    result = scene.dispatcher({"runs-on": "linux.rocm.gpu", "boot-timeout": "1h", **where})
    assert (result.status, scene.conclusion(run), scene.peak) == (0, "success", 1)
    assert result.warnings == ""
    assert leftovers(sandbox) + site.leftovers() == []


def test_the_fork_guard_never_gives_way_to_a_script(scene, sandbox):
    noise = base64.b64encode(random.Random(0).randbytes(7 * 1024)).decode()[: 7 * 1024]
    sandbox.machines.default = Boot()
    scene.submit(job(takes_s=0))
    result = scene.dispatcher(entry(gpu="A10G", aws_spot=True, pre_runner_script=f"# {noise}"))
    (machine,) = sandbox.ec2.instances
    assert "fork_guard" in machine.script
    assert "there is no GPU report" in result.warnings
