"""The size and the speed of an instance's disk."""

import pytest

from provisioner.sandbox.ec2 import refuse
from tests.rig.steps import AMI, entry, leftovers

pytestmark = [pytest.mark.usefixtures("default_image"), pytest.mark.moto]
SIZE = "BlockDeviceMapping.1.Ebs.VolumeSize"  # The sandbox's image has 15 GiB.


def asked(sandbox, *names):
    given = sandbox.ec2.calls("RunInstances")[-1].parameters
    return [given.get(f"BlockDeviceMapping.1.Ebs.{name}") for name in names]


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({"aws_ami": "none"}, "200"),
        ({"aws_ami": "none", "aws_disk": 90}, "90"),
        ({"aws_ami": AMI}, "15"),
    ],
)
def test_only_the_default_image_gets_200_gib_unasked(steps, sandbox, keys, size):
    steps.started(entry(**keys))
    assert asked(sandbox, "VolumeSize") == [size]


@pytest.mark.parametrize(
    ("inputs", "size"),
    [
        ({}, "200"),
        ({"ec2_volume_size": "90"}, "90"),
        ({"block_device_mappings": '[{"DeviceName": "/dev/sdf", "Ebs": {"VolumeSize": 9}}]'}, "15"),
    ],
)
def test_any_input_for_a_disk_counts(steps, sandbox, inputs, size):
    steps.started(gpu="A10G", **inputs)
    assert asked(sandbox, "VolumeSize") == [size]


def test_a_policy_against_large_disks_leaves_the_images_size(steps, sandbox):
    def is_large(call):
        return int(call.parameters.get(SIZE, 0)) > 100

    sandbox.ec2.fault("RunInstances", refuse("UnauthorizedOperation"), times=None, when=is_large)
    for result in (
        steps.run("doctor", [entry(aws_ami="none")]),
        steps.start(entry(aws_ami="none")),
    ):
        assert result.status == 0, result.log
        assert "A policy denies a root disk of 200 GiB" in result.log
    assert len(sandbox.ec2.instances) == 1
    assert steps.start(entry(aws_ami="none", aws_disk=200)).status == 1


def test_a_denial_for_another_reason_does_not_blame_the_disk(steps, sandbox):
    sandbox.ec2.fault("RunInstances", refuse("UnauthorizedOperation"), times=None)
    result = steps.start(entry(aws_ami="none"))
    assert (result.status, leftovers(sandbox)) == (1, [])
    assert "root disk" not in result.log


@pytest.mark.parametrize(
    ("keys", "sent"),
    [
        ({"aws_disk_throughput": 500}, ["500", None]),
        ({"aws_disk_throughput": "1,000 MB/s"}, ["1000", "4000"]),
        ({"aws_disk_iops": "16,000"}, [None, "16000"]),
    ],
)
def test_a_faster_disk_is_gp3_with_the_iops_that_it_needs(steps, sandbox, keys, sent):
    steps.started(entry(aws_ami="none", **keys))
    assert asked(sandbox, "Throughput", "Iops", "VolumeType", "VolumeSize") == [*sent, "gp3", "200"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"aws_disk_throughput": 50}, "from 125 to 2000"),
        ({"aws_disk_throughput": "1 GB/s"}, "from 125 to 2000"),
        ({"aws_disk_iops": 100000}, "from 3000 to 80000"),
        ({"aws_disk_throughput": 1000, "aws_disk_iops": 3000}, "Give at least 4000"),
    ],
)
def test_a_speed_that_gp3_lacks_is_refused_before_any_launch(steps, sandbox, keys, said):
    result = steps.start(entry(**keys))
    assert (result.status, sandbox.ec2.calls("RunInstances")) == (2, [])
    assert said in result.error
