"""The inputs of the two replaced actions, in the forms that workflows have them."""

import json

import pytest
from moto.iam.models import iam_backends

from provisioner.sandbox import Boot
from tests.rig.steps import AMI, WEST_AMI, entry, leftovers, tried

pytestmark = pytest.mark.moto

ON_DEMAND = {"InstanceMarketOptions.MarketType": None}
SPOT = {"InstanceMarketOptions.MarketType": "spot"}
SIZE = "BlockDeviceMapping.1.Ebs.VolumeSize"


def pairs(**tags):
    """Returns tags as folded YAML leaves them, with inner line breaks and a final one."""
    lines = (json.dumps({"Key": key, "Value": value}) for key, value in tags.items())
    return "[\n  " + ",\n  ".join(lines) + "\n]\n"


def zones(*regions, **layout):
    items = [
        {"imageId": AMI, "subnetId": subnet, "securityGroupId": "<sg>"}
        | dict.fromkeys(regions, "us-east-1")
        for subnet in ("<b>", "<a>")
    ]
    return json.dumps(items, **layout)


NO_IDS = {"ec2_image_id": "", "subnet_id": "", "security_group_id": ""}
MAPPINGS = (
    '[{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 70, "Iops": "4000", "VolumeType": "gp3"}}]'
)
TAGS = {"Ref": "refs/pull/9/merge", "PR": "", "Who": "some-bot[bot]", "Note": "a: b c", "N": "007"}
# Each case has the inputs, the launch's parameters (None means absent), and its tags.
MACHULAV = {
    "required only": ({}, ON_DEMAND | {"SubnetId": "<a>", "SecurityGroupId.1": "<sg>"}, {}),
    "folded tags": ({"aws_resource_tags": pairs(Name="ci", **TAGS)}, {}, TAGS | {"Name": "ci"}),
    "tags as an object": ({"aws_resource_tags": json.dumps(TAGS, indent=2)}, {}, TAGS),
    "one tag, no list": ({"aws_resource_tags": '{"Key": "a", "Value": 1}'}, {}, {"a": "1"}),
    "no tags, a dotted label": (
        {"aws_resource_tags": "[]", "label": "py3.10"},
        {},
        {"Label": "py3.10"},
    ),
    "compact zones": (
        NO_IDS | {"availability_zones_config": zones(separators=",:"), "label": ""},
        {"SubnetId": "<b>", "SecurityGroupId.1": "<sg>"},
        {},
    ),
    "indented zones beside leftovers": (
        {
            "availability_zones_config": zones("region", indent=2),
            "security_group_id": "<sg2>",
            "ec2_volume_size": "90",
            "ec2_volume_type": "gp3",
        },
        {
            "SubnetId": "<b>",
            "SecurityGroupId.1": "<sg>",
            "SecurityGroupId.2": None,
            SIZE: "90",
            "BlockDeviceMapping.1.Ebs.VolumeType": "gp3",
        },
        {},
    ),
    "a wrapper's blanks": (
        dict.fromkeys(("market_type", "iam_role_name", "runner_home_dir", "ec2_volume_size"), "")
        | {"packages": "[]", "availability_zones_config": "[]", "block_device_mappings": "[]"}
        | {"metadata_options": "{}", "aws_resource_tags": "", "use_jit": "false"}
        | {"startup_quiet_period_seconds": "10", "startup_retry_interval_seconds": "x"},
        ON_DEMAND | {"SubnetId": "<a>", "IamInstanceProfile.Name": None},
        {},
    ),
    "spot and a profile": (
        {"market_type": "spot", "iam_role_name": "Ci4Gpu"},
        SPOT | {"IamInstanceProfile.Name": "Ci4Gpu"},
        {},
    ),
    "on-demand, spelled out": ({"market_type": "On-Demand"}, ON_DEMAND, {}),
    "a size with its unit": ({"ec2_volume_size": "48GB"}, {SIZE: "48"}, {}),
    "a second disk": (
        {"ec2_volume_size": "48", "ec2_device_name": "/dev/sdf"},
        {
            "BlockDeviceMapping.2.DeviceName": "/dev/sdf",
            "BlockDeviceMapping.2.Ebs.VolumeSize": "48",
        },
        {},
    ),
    "two groups": ({"security_group_id": "<sg>, <sg2>"}, {"SecurityGroupId.2": "<sg2>"}, {}),
    "no subnet": ({"subnet_id": ""}, {"SubnetId": None, "SecurityGroupId.1": "<sg>"}, {}),
    "EC2's own JSON": (
        {
            "use_jit": "true",
            "ec2_volume_size": "20",
            "block_device_mappings": MAPPINGS,
            "metadata_options": '{"HttpTokens": "optional"}',
        },
        {
            SIZE: "70",
            "BlockDeviceMapping.1.Ebs.Iops": "4000",
            "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true",
            "MetadataOptions.HttpTokens": "optional",
            "MetadataOptions.HttpPutResponseHopLimit": "2",
        },
        {},
    ),
    "a fork's inputs": ({"ec2_instance_count": "2", "key_name": "k"}, {"KeyName": None}, {}),
}


@pytest.fixture
def fill(sandbox):
    moto = sandbox.ec2.moto()
    iam_backends[moto.account_id]["aws"].create_instance_profile("Ci4Gpu", "/", [], [])
    ids = {f"<{zone}>": sandbox.ec2.subnet(f"us-east-1{zone}") for zone in "ab"}
    ids |= {f"<{name}>": moto.create_security_group(name, name).id for name in ("sg", "sg2")}

    def fill(values):
        text = json.dumps(values)
        for name, value in ids.items():
            text = text.replace(name, value)
        return json.loads(text)

    return fill


@pytest.fixture
def start(steps, fill):
    required = {"ec2_instance_type": "g5.xlarge", "ec2_image_id": AMI}
    required |= {"subnet_id": "<a>", "security_group_id": "<sg>"}
    return lambda **inputs: steps.start(**fill(required | inputs))


@pytest.mark.parametrize("form", MACHULAV)
def test_machulavs_forms(start, steps, sandbox, fill, form):
    inputs, parameters, tags = MACHULAV[form]
    result = start(**inputs)
    assert result.status == 0, result.log
    [instance] = sandbox.ec2.running
    assert {name: instance.parameters.get(name) for name in parameters} == fill(parameters)
    assert instance.tags.items() >= tags.items()
    assert bool(result.warnings) == (form in ("a second disk", "no subnet"))

    outputs = result.outputs
    assert outputs["ec2-instance-id"] == instance.id
    assert outputs["region"] == "us-east-1"
    assert steps.stop(label=outputs["label"], ec2_instance_id=instance.id).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("given", [["label"], ["ec2-instance-id"], []])
def test_stop_needs_neither_output_nor_use_jit(start, steps, sandbox, given):
    outputs = start(use_jit="true").outputs
    inputs = {"label": "", "ec2-instance-id": ""} | {name: outputs[name] for name in given}
    assert steps.stop(**inputs).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("jit", "labels"), [("", ["x", "self-hosted", "Linux", "X64"]), ("True", ["x"])]
)
def test_machulavs_defaults(start, sandbox, jit, labels):
    start(label="x", use_jit=jit, startup_timeout_minutes="15")
    [instance], [runner] = sandbox.ec2.running, sandbox.github.runners.values()
    assert runner.labels == labels
    assert runner.ephemeral == bool(jit)
    for setting in (
        "\nLIFETIME_S=86400\n",
        "\nRUNNER_USER=root\n",
        "IDLE_S=21600\\n",
        "\nBOOT_S=960\n",
    ):
        assert setting in instance.script


def test_zones_fall_back_across_regions_and_spot_stays_spot(start, steps, sandbox):
    sandbox.ec2.sell_out(region="us-east-1")
    config = json.dumps(
        [{"subnet_id": "<b>"}, {"ImageId": WEST_AMI, "region": "us-west-2", "subnetId": "none"}]
    )
    types = "g5.xlarge, g6.xlarge"
    result = start(availability_zones_config=config, ec2_instance_type=types, market_type="spot")
    assert tried(sandbox) == [("g5.xlarge", "spot"), ("g6.xlarge", "spot"), ("g5.xlarge", "spot")]
    assert result.outputs["region"] == "us-west-2"
    assert steps.stop(label=result.outputs["label"]).status == 0
    assert leftovers(sandbox) == []


def test_a_refusal_names_this_dialects_input_and_rolls_back(start, sandbox):
    result = start(iam_role_name="OnlyARole")
    assert "Give 'iam-role-name' the name of an instance profile" in result.error
    assert result.status == 1
    assert leftovers(sandbox) == []


def test_a_consoles_text_is_not_rewritten_into_this_dialect(start, sandbox):
    sandbox.machines.default = Boot(online_after_s=50, console="no key 'tags' in my file\n")
    assert "no key 'tags' in my file" in start(runner_debug="true").log


def test_runner_debug_prints_each_console_line_once(start, sandbox):
    sandbox.machines.default = Boot(online_after_s=50, console="provisioner: step user\nhello\n")
    assert start(runner_debug="true").log.count("| hello") == 1
    assert "hello" not in start().log


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"runner_debug": "1"}, "'runner-debug' is '1', which counts as off"),
        ({"startup_timeout_minutes": "soon"}, "so the default is used"),
        ({"aws_resource_tags": pairs(Label="mine")}, "gets the runner's label instead"),
        ({"metadata_options": '{"Comment": "ours"}'}, "'comment' is unknown"),
        ({"availability_zones_config": '[{"name": "b"}]'}, "'name' is unknown"),
    ],
)
def test_what_the_original_passed_over_warns(start, inputs, said):
    result = start(**inputs)
    assert result.status == 0
    assert said in result.warnings


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"ec2_instance_type": ""}, "'ec2-instance-type' is empty"),
        ({"market_type": "cheap"}, "'market-type' is 'cheap'"),
        ({"ec2_volume_size": "1TB"}, "'ec2-volume-size' is '1TB'"),
        ({"use_jit": "true", "run_runner_as_service": "true"}, "cannot go with 'use-jit'"),
        ({"aws_resource_tags": "[{"}, "'aws-resource-tags' cannot be read"),
        ({"aws_resource_tags": pairs(**{"aws:x": ""})}, "'aws-resource-tags' sets 'aws:x'"),
        ({"packages": '["git; reboot"]'}, "'packages' is 'git;'"),
        ({"packages": '["--allow-downgrades"]'}, "the name of a package"),
        ({"block_device_mappings": '[{"Ebs": {}}]'}, "item 1: 'DeviceName' is missing"),
        ({"metadata_options": '{"HttpEndpoint": "disabled"}'}, "reads its boot script"),
        (
            {"availability_zones_config": '[{"region": "us-west-2"}]'},
            "item 1: 'imageId' is missing",
        ),
        ({"runs_on_list": "[]"}, "both say what to launch"),
        ({"pre_runner_script": "#" * 100_001}, "'pre-runner-script' is over 100 KB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named_before_any_call(start, sandbox, inputs, said):
    result = start(**inputs)
    assert result.status == 2
    assert sandbox.ec2.log == []
    assert sandbox.github.log == []
    assert said in result.error


def test_beside_a_list_only_the_inputs_about_the_runner_apply(steps, sandbox):
    result = steps.started(
        entry(), ec2_device_name="/dev/sda1", packages="git, jq", use_jit="false"
    )
    assert "PACKAGES=$'git jq'" in sandbox.ec2.running[0].script
    assert result.warnings == (
        "Input 'ec2-device-name' has no effect beside 'runs-on-list'. Remove it."
    )


ROW = {"name": "[AWS] suite", "image": "example/build:1", "cmake_args": '-DA="b"', "targets": ""}


@pytest.mark.parametrize(
    ("listed", "launched"),
    [
        ([ROW | entry(aws_spot="false", aws_disk="/dev/sda1:64")], [("g5.xlarge", "on-demand")]),
        ([ROW | entry(aws_spot=False, aws_disk="/dev/xvda:64")], [("g5.xlarge", "on-demand")]),
        ([entry(aws_spot="", aws_disk="", aws_timebomb="0.5h")], [("g5.xlarge", "spot")]),
        ([entry(aws_spot=None), ROW | entry(aws_spot=None)], [("g5.xlarge", "spot")] * 2),
        (
            [ROW | {"runs-on": ["Linux", "own"]}, entry(one_job="false")],
            [("g5.xlarge", "on-demand")],
        ),
    ],
)
def test_intels_forms(steps, sandbox, listed, launched):
    steps.started(*listed)
    assert tried(sandbox) == launched
    assert steps.stop(*listed).status == 0
    assert leftovers(sandbox) == []
