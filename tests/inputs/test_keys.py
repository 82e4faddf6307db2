"""Keys as people type them, and the keys for labels, addresses and special reservations."""

import json

import pytest

from provisioner.sandbox.market import Reservation
from tests.rig.steps import AMI, entry, leftovers, tried


@pytest.mark.parametrize("foreign", ["awscli", "aws-cli", "aws_sdk", "gcp-sdk", "slurm-version"])
def test_a_rows_own_key_is_ignored_however_it_begins(steps, sandbox, foreign):
    rows = [{"os": "ubuntu-latest", foreign: "2"}, entry() | {foreign: "2"}]
    assert "so no machine is started for it" in steps.started(*rows).warnings
    assert len(sandbox.ec2.running) == 1
    assert steps.stop(*rows).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("typo", ["aws-tpye", "awstype", "aws-instance-type"])
def test_a_misspelled_type_is_still_an_error(steps, typo):
    result = steps.start({"runs-on": "gpu", typo: "g5.xlarge"})
    assert "Write 'aws-type: g5.xlarge'" in result.error
    assert result.status == 2


@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("On", "OFF")])
def test_yes_no_on_and_off_are_read_in_our_own_flags(steps, sandbox, yes, no):
    listed = f"{{aws-type: g5.xlarge, aws-ami: {AMI}, gpu: {yes}, aws-spot: %s, one-job: %s}}"
    steps.started(runs_on_list=listed % (no, no), dry_run=no)
    steps.started(runs_on_list=listed % (yes, yes))
    steps.started(runs_on_list=listed % (yes, yes), dry_run=yes)
    assert [market for _, market in tried(sandbox)] == ["on-demand", "spot"]
    assert [runner.ephemeral for runner in sandbox.github.runners.values()] == [False, True]


def test_machulavs_flags_stay_as_they_were(steps, sandbox):
    result = steps.started(ec2_instance_type="g5.xlarge", ec2_image_id=AMI, use_jit="no")
    assert "counts as off" in result.warnings
    assert not sandbox.github.calls("mint")


FLAT = {"ec2_instance_type": "g5.xlarge", "ec2_image_id": AMI}


@pytest.mark.parametrize(
    ("entries", "inputs", "warning"),
    [
        ([entry(aws_subnet=["subnet-1", ""])], {}, "'aws-subnet' has an empty item"),
        ([entry(aws_security_group="sg-1,")], {}, "'aws-security-group' has an empty item"),
        ([], FLAT | {"subnet_id": "", "security_group_id": "sg-1"}, "'subnet-id' is empty"),
        ([entry(aws_disk="", fallback={"aws-subnet": "none"})], {}, None),
        ([], FLAT | {"subnet_id": "", "security_group_id": ""}, None),
    ],
)
@pytest.mark.moto
def test_an_empty_value_among_full_ones_may_be_an_unset_secret(steps, entries, inputs, warning):
    warnings = steps.started(*entries, **inputs, dry_run="true").warnings
    assert warnings.count("A secret reads as empty") == bool(warning)
    assert (warning or "") in warnings


@pytest.mark.parametrize("one_job", [True, False])
def test_a_runner_can_do_without_the_common_labels(steps, sandbox, one_job):
    own = entry(runs_on="own, cuda", one_job=one_job, common_labels=False)
    steps.started(own)
    steps.started(entry(one_job=one_job))
    assert [runner.labels for runner in sandbox.github.runners.values()] == [
        ["own", "cuda"],
        ["gpu", "self-hosted", "Linux", "X64"],
    ]


@pytest.mark.parametrize("wanted", ["true", "false"])
@pytest.mark.moto
def test_a_public_address_is_asked_for_on_the_interface(steps, sandbox, wanted):
    subnet = sandbox.ec2.subnet("us-east-1b")
    group = sandbox.ec2.moto().create_security_group("ci", "ci").id
    listed = entry(aws_public_ip=wanted, aws_subnet=subnet, aws_security_group=group)
    steps.started(listed, entry(aws_public_ip=wanted))
    [instance] = (i for i in sandbox.ec2.running if subnet in i.parameters.values())
    assert instance.parameters["NetworkInterface.1.AssociatePublicIpAddress"] == wanted
    interface = instance.record.nics[0]
    assert interface.subnet.id == subnet
    assert [item.id for item in interface.group_set] == [group]
    assert steps.stop(listed).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("details", "market"),
    [
        ({"is_interruptible": True}, "interruptible"),
        ({"placement_group": "cluster-1"}, "on-demand"),
        ({"placement_group": "cluster-1", "is_block": True}, "capacity-block"),
    ],
)
@pytest.mark.moto
def test_a_reservation_may_be_interruptible_or_in_a_placement_group(
    steps, sandbox, details, market
):
    sandbox.ec2.market.reservations["cr-1"] = Reservation(
        machine_type="p5.48xlarge", zone="us-east-1b", **details
    )
    result = steps.started({"aws-capacity-reservation": "cr-1", "aws-ami": AMI})
    assert [runner["market"] for runner in json.loads(result.outputs["runners"])] == [market]
    assert len(tried(sandbox)) == 1
