"""Which parts of the boot script are sent, and which give way to a pre-runner script."""

import base64
import random

import pytest

from provisioner.backends.ec2.parameters import user_data
from provisioner.backends.ec2.source import Ec2Source
from provisioner.boot.extras import parts_that_may_give_way
from provisioner.boot.render import Enrolment, boot_script
from provisioner.model import Place
from provisioner.model.gpu import Gpu
from tests.rig.steps import AMI, entry, google

pytestmark = pytest.mark.moto

MARKS = {
    "disk": "use_local_disks",
    "pull": "pull_images",
    "report": "take_samples",
    "spot": "has_notice",
    "docker": "install_docker",
}


def parts_of(sandbox):
    [machine] = [*sandbox.ec2.running, *sandbox.gce.vms]
    return {name for name, mark in MARKS.items() if mark in machine.script}


def noise(size):
    return "#" + base64.b64encode(random.Random(0).randbytes(size)).decode()[: size - 1]


@pytest.mark.parametrize(
    ("listed", "parts"),
    [
        (entry(), {"disk"}),
        (entry(gpu="A10G", local_disk=" Auto"), {"disk", "report"}),
        (entry(gpu="A10G", gpu_report="off", local_disk=False), set()),
        (entry(gpu_report=True, aws_disk=100), {"report"}),
        (entry(aws_disk_throughput=500), set()),
        (entry(pre_runner_script="mkfs"), {"disk"}),
        (entry(pre_runner_script="true", aws_disk=100, local_disk="yes"), {"disk"}),
        (entry(docker_pull="a/b:1\nc@sha256:0123"), {"disk", "pull"}),
        (google(), {"disk", "docker"}),
        (google(gcp_disk=100, gcp_image="own"), set()),
    ],
)
def test_only_what_an_entry_uses_is_sent(steps, sandbox, listed, parts):
    sandbox.gce.images["projects/acme-ci/global/images/own"] = 50
    assert steps.started(listed).warnings == ""
    assert parts_of(sandbox) == parts


@pytest.mark.parametrize(
    "disk",
    [
        {"ec2_volume_size": "100"},
        {"block_device_mappings": '[{"DeviceName": "/dev/sdb", "NoDevice": ""}]'},
    ],
)
def test_a_disk_in_machulavs_inputs_turns_auto_off(steps, sandbox, disk):
    steps.started(ec2_instance_type="g5.xlarge", ec2_image_id=AMI, **disk)
    assert parts_of(sandbox) == set()


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"local_disk": "nvme"}, "'local-disk' is 'nvme'. Give auto, true or false"),
        ({"gpu_report": "2"}, "'gpu-report' is '2'. Give auto, true or false"),
        ({"docker_pull": "a; reboot"}, "'docker-pull' is 'a; reboot'. Give an image"),
        ({"docker_pull": "--all-tags"}, "'docker-pull' is '--all-tags'. Give an image"),
    ],
)
def test_a_wrong_value_is_refused(steps, sandbox, keys, remedy):
    assert remedy in steps.start(entry(**keys)).error
    assert sandbox.ec2.instances == []


EVERYTHING = {"gpu": "A10G", "aws_spot": True, "local_disk": True, "docker_pull": "ubuntu"}


@pytest.mark.parametrize(
    ("size", "parts", "said"),
    [
        (1000, {"disk", "pull", "spot", "report"}, ""),
        (5000, {"disk", "pull", "spot"}, "so there is no GPU report. Shorten 'pre-runner-script'"),
        (7 * 1024, {"pull", "spot"}, "so the local disk is not used"),
    ],
)
def test_extras_give_way_to_the_promised_room(steps, sandbox, size, parts, said):
    # This takes the room that a real registration would, which is larger than the sandbox's.
    sandbox.github.checksums_in = {"downloads"}
    sandbox.github.download_token = random.Random(1).randbytes(300).hex()
    result = steps.started(entry(pre_runner_script=noise(size), **EVERYTHING))
    assert parts_of(sandbox) == parts
    assert said in result.warnings
    assert bool(result.warnings) == bool(said)


def test_beyond_that_room_only_defaults_give_way(steps, sandbox):
    script = noise(7 * 1024 + 300)
    assert "is too long" in steps.start(entry(pre_runner_script=script, **EVERYTHING)).error
    assert "no GPU report" in steps.started(entry(pre_runner_script=script, gpu="A10G")).warnings


@pytest.mark.parametrize("model", ["L4", "V520"])
def test_the_room_is_there_with_every_part_that_cannot_give_way(model):
    source = Ec2Source(
        place=Place("ec2", "us-east-1"),
        gpu=Gpu.named(model),
        pre_runner_script=noise(7 * 1024),
        runner_sudo=True,
    )
    enrolment = Enrolment(
        files={".runner": base64.b64encode(random.Random(1).randbytes(2200)).decode()}
    )
    script = boot_script(
        source,
        enrolment,
        {},
        machine_type="",
        deadline=0,
        grace_s=0,
        without=parts_that_may_give_way(source),
    )
    assert len(user_data(script)) <= 16384
