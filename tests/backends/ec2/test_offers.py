"""A GPU by name: the types and the image that follow from it, and reservations."""

import json

import pytest

from provisioner.backends.ec2.images import DEFAULT_PARAMETER
from provisioner.sandbox import Boot, ec2
from provisioner.sandbox.market import Reservation
from tests.rig.steps import AMI, WEST_AMI, entry, leftovers, tried

pytestmark = pytest.mark.moto

TARGET = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"


@pytest.fixture(autouse=True)
def default_images(sandbox):
    sandbox.ec2.add_image("ami-arm", architecture="arm64")
    sandbox.ec2.account.parameters |= {
        ("us-east-1", DEFAULT_PARAMETER.format("x86_64")): AMI,
        ("us-east-1", DEFAULT_PARAMETER.format("arm64")): "ami-arm",
        ("us-west-2", DEFAULT_PARAMETER.format("x86_64")): WEST_AMI,
    }


def offered(result):
    return [line.split()[1] for line in result.log.splitlines() if line.startswith("  ")]


def test_the_gpu_input_alone_is_a_whole_request(steps, sandbox):
    result = steps.started(gpu="A10G")
    [instance], [runner] = sandbox.ec2.running, sandbox.github.runners.values()
    assert tried(sandbox) == [("g5.xlarge", "on-demand")]
    assert instance.parameters["ImageId"] == AMI
    assert runner.labels == [result.outputs["label"]]
    assert runner.ephemeral is True
    for setting in (
        "GPU=$\\'1 0 a10g\\'",
        "\nRUNNER_USER=$''\n",
        "IDLE_S=3600",
        "LIFETIME_S=23400",
    ):
        assert setting in instance.script
    assert steps.stop(label=result.outputs["label"]).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("gpu", "types", "has"),
    [
        ("a10g", "g5.xlarge g5.2xlarge g5.4xlarge g5.8xlarge g5.16xlarge", None),
        (
            "nvidia-l4",
            "g6.xlarge g6.2xlarge g6.4xlarge gr6.4xlarge g6.8xlarge gr6.8xlarge g6.16xlarge",
            None,
        ),
        ("NVIDIA L40S: 4", "g6e.12xlarge g6e.24xlarge", None),
        ("Tesla T4:2", "g4dn.12xlarge", 4),
        ("H100", "p5.4xlarge", None),
        ("H100:2", "p5.48xlarge", 8),
        ("A100:8", "p4d.24xlarge p4de.24xlarge", None),
        ("A100-80GB:8", "p4de.24xlarge", None),
        ("rtx pro 6000:8", "g7e.48xlarge", None),
    ],
)
@pytest.mark.slow
def test_types_go_by_fewest_gpus_and_then_size(steps, gpu, types, has):
    result = steps.started(gpu=gpu, dry_run="true")
    assert offered(result) == types.split()
    assert f"has {has}, and all are paid for" in result.warnings if has else not result.warnings


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"gpu": "A10"}, "Give 'gpu' a model that it has: A100, A10G, B200"),
        ({"gpu": "H100:16"}, "a count of at most 8"),
        ({"gpu": "L4", "aws_type": "g6.xlarge,g6e.xlarge"}, "but g6e.xlarge has 1 x L40S."),
        ({"gpu": "L4:2", "aws_type": "g6.xlarge"}, "asks for 2 x L4, but g6.xlarge has 1 x L4"),
        ({"gpu": "L4", "aws_type": "g6f.large"}, "g6f.large has a fraction of one L4"),
        ({"gpu": "L4", "fallback": {"aws-type": "c5.large"}}, "c5.large has no GPU"),
        ({"aws_type": "g5.xlarge", "aws_ami": "self/none-*"}, "no x86_64 image that matches"),
        ({"aws_capacity_reservation": "cr-gone"}, "cr-gone cannot be used. It is not in us-east-1"),
    ],
)
def test_an_entry_that_cannot_be_met_stops_every_launch(steps, sandbox, keys, said):
    result = steps.start(entry(), entry(**{"aws_type": None} | keys))
    assert result.status == 2
    assert tried(sandbox) == []
    assert leftovers(sandbox) == []
    assert said in result.error


def test_a_fallback_can_change_the_region_or_the_gpu(steps, sandbox):
    sandbox.ec2.sell_out("p5.4xlarge")
    fallback = [{"aws-region": "us-west-2"}, {"gpu": "MI300X"}, {"gpu": "T4G"}]
    steps.started({"aws-spot": False, "fallback": fallback}, gpu="H100")
    launches = [call.parameters for call in sandbox.ec2.calls("RunInstances")]
    assert [(given["InstanceType"], given["ImageId"]) for given in launches] == [
        ("p5.4xlarge", AMI),
        ("p5.4xlarge", WEST_AMI),
        ("g5g.xlarge", "ami-arm"),
    ]


def test_types_that_cannot_be_read(steps, sandbox):
    denied = ec2.refuse("UnauthorizedOperation", status=403)
    sandbox.ec2.fault("DescribeInstanceTypes", denied, times=None)
    assert "Allow ec2:DescribeInstanceTypes" in steps.start(gpu="L4").error
    assert "checked only on the machine" in steps.started(entry(gpu="A10G")).warnings


def test_a_pattern_takes_the_owners_newest_image_of_the_right_architecture(steps, sandbox):
    for name, year, details in (
        ("old", 2020, {}),
        ("new", 2021, {}),
        ("arm2", 2022, {"architecture": "arm64"}),
        ("theirs", 2023, {"owner_id": "999999999999"}),
    ):
        details = {"owner_id": "111111111111", "public": True, **details}
        sandbox.ec2.add_image(f"ami-{name}", name=f"gpu (ci) {name}", **details)
        image = sandbox.ec2.moto().amis[f"ami-{name}"]
        image.creation_date = image.creation_date.replace(year=year, month=1, day=1)
    sandbox.ec2.sell_out("g5.xlarge")
    steps.started(entry(aws_ami="111111111111/gpu (ci) *", aws_type="g5.xlarge, g5g.xlarge"))
    images = [call.parameters["ImageId"] for call in sandbox.ec2.calls("RunInstances")]
    assert images == ["ami-new", "ami-arm2"]


def test_an_account_with_no_default_vpc_is_told_so(steps, sandbox):
    sandbox.ec2.fault("RunInstances", ec2.refuse("VPCIdNotSpecified"), times=None)
    assert "no default VPC: set 'subnet-id'" in steps.start(gpu="L4").error
    assert len(tried(sandbox)) == 1


BAD_GPU = Boot(
    online_after_s=None, console="provisioner: FAILED gpu: wanted 1 x A10G, found no GPU\n"
)


def test_a_machine_that_fails_the_gate_gives_way_to_the_next_offer(steps, sandbox):
    sandbox.machines.next = [BAD_GPU]
    assert "wanted 1 x A10G, found no GPU" in steps.started(gpu="A10G").warnings
    assert [i.parameters["InstanceType"] for i in sandbox.ec2.running] == ["g5.2xlarge"]


def test_three_bad_machines_end_the_start_even_with_time_left(steps, sandbox):
    sandbox.machines.default = BAD_GPU
    result = steps.start(gpu="A10G", capacity_wait="1h")
    assert len(tried(sandbox)) == 3
    assert leftovers(sandbox) == []
    assert result.error.count("found no GPU") == 3
    assert "the image's driver" in result.error


def test_doctor_takes_a_gpu(steps):
    assert "EC2 would accept g6.xlarge on-demand" in steps.run("doctor", [], gpu="L4").log
    result = steps.run("doctor", [], gpu="L5")
    assert result.status == 1
    assert "Fix: Give 'gpu' a model" in result.log


def reserve(sandbox, name, **details):
    details = {"machine_type": "p5.48xlarge", "zone": "us-east-1b", **details}
    sandbox.ec2.market.reservations[name] = Reservation(**details)


def test_a_capacity_block_comes_first_in_its_own_market_and_zone(steps, sandbox, clock):
    reserve(sandbox, "cr-block", is_block=True, ends_at=clock.now() + 3 * 3600)
    result = steps.started({"gpu": "H100:8", "aws-capacity-reservation": "cr-block", "count": 2})
    assert tried(sandbox) == [*[("p5.48xlarge", "capacity-block")] * 2, ("p5.48xlarge", "spot")]
    assert sandbox.ec2.running[0].parameters.items() >= {
        (TARGET, "cr-block"),
        ("Placement.AvailabilityZone", "us-east-1b"),
    }
    markets = sorted(runner["market"] for runner in json.loads(result.outputs["runners"]))
    assert markets[1] == "spot"
    assert "30 minutes earlier" in result.warnings


def test_a_reservation_takes_the_subnet_of_its_zone_and_needs_no_type(steps, sandbox):
    a, b = sandbox.ec2.subnet("us-east-1a"), sandbox.ec2.subnet("us-east-1b")
    reserve(sandbox, "cr-old", state="expired")
    reserve(sandbox, "cr-ours")
    listed = {"aws-capacity-reservation": "cr-old, cr-ours"}
    assert "cr-old cannot be used" in steps.started(listed | {"aws-subnet": [a, b]}).warnings
    assert tried(sandbox) == [("p5.48xlarge", "on-demand")]
    assert sandbox.ec2.running[0].parameters["SubnetId"] == b
    assert "but p5.48xlarge has 8 x H100" in steps.start(listed | {"gpu": "L4"}).error
    elsewhere = {"aws-capacity-reservation": "cr-ours", "aws-subnet": a}
    assert "is in us-east-1b. Add a subnet" in steps.start(elsewhere).error


def test_a_full_reservation_does_not_rule_out_plain_on_demand(steps, sandbox):
    subnet = sandbox.ec2.subnet("us-east-1b")
    reserve(sandbox, "cr-full", size=0, machine_type="g5.xlarge")
    steps.started(entry(aws_capacity_reservation="cr-full", aws_subnet=subnet))
    assert [TARGET in c.parameters for c in sandbox.ec2.calls("RunInstances")] == [True, False]


def test_a_block_that_is_yet_to_begin_is_waited_for(steps, sandbox):
    reserve(sandbox, "cr-soon", is_block=True, state="scheduled")

    def begin(call, proceed):
        answer, sandbox.ec2.market.reservations["cr-soon"].state = proceed(), "active"
        return answer

    sandbox.ec2.fault("RunInstances", begin)
    steps.started({"aws-capacity-reservation": "cr-soon", "capacity-wait": "5m"})
    assert len(tried(sandbox)) == 2
