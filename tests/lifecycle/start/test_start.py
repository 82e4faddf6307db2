"""Start, when nothing goes wrong but stock."""

import hashlib
import json
import threading
from datetime import datetime

import pytest
from moto.iam.models import iam_backends

from provisioner.sandbox import Boot, ec2
from provisioner.sandbox.github_state import Group
from tests.rig.steps import AMI, REAL_LIST, SCOPE, WEST, WEST_AMI, entry, leftovers, planned, tried


@pytest.mark.moto
def test_the_real_input_starts_and_stops(steps, sandbox):
    sandbox.machines.default = Boot(online_after_s=40)
    result = steps.started(runs_on_list=REAL_LIST)

    [instance], [runner] = sandbox.ec2.running, sandbox.github.runners.values()
    assert runner.online
    assert runner.labels == ["aws_cuda-123-1", "self-hosted", "Linux", "X64"]
    assert tried(sandbox) == [("g5.2xlarge", "on-demand")]
    [described] = json.loads(result.outputs.pop("runners"))
    assert result.outputs == {
        "label": "aws_cuda-123-1",
        "ec2-instance-id": instance.id,
        "region": "us-east-1",
    }
    assert described["id"] == instance.id
    assert described["runner-id"] == runner.id
    [volume] = sandbox.ec2.moto().volumes.values()
    assert volume.size == 64
    assert volume.attachment.device == "/dev/sda1"

    assert steps.stop(runs_on_list=REAL_LIST).status == 0
    assert leftovers(sandbox) == []
    assert not sandbox.ec2.moto().volumes


@pytest.mark.moto
def test_the_launch_call_writes_the_lease_on_the_instance_and_its_volumes(steps, sandbox):
    steps.started(entry(tags={"team": "ml", "empty": ""}), env={"GITHUB_RUN_ATTEMPT": "2"})

    [instance], [runner] = sandbox.ec2.running, sandbox.github.runners.values()
    [volume] = sandbox.ec2.moto().volumes.values()
    tags = instance.tags
    assert {tag["key"]: tag["value"] for tag in volume.get_tags()} == tags
    expires = datetime.strptime(tags.pop("provisioner:expires"), "%Y-%m-%dT%H:%M:%S%z")
    assert expires.timestamp() == pytest.approx(instance.launched_at + 6.5 * 3600, abs=2)
    assert runner.name.startswith("provisioner-123-2-")
    assert tags == {
        "provisioner:schema": "1",
        "provisioner:repository": "acme/kernels",
        "provisioner:run": "123/2",
        "provisioner:label": "gpu",
        "provisioner:runner": runner.name,
        "provisioner:one-job": "true",
        "provisioner:regions": "us-east-1",
        "Label": "gpu",
        "Name": runner.name,
        "team": "ml",
        "empty": "",
    }
    assert not sandbox.ec2.calls("CreateTags")


@pytest.mark.parametrize(("own", "optional"), [(39, 3), (41, 1), (42, 0)])
@pytest.mark.moto
def test_the_leases_optional_tags_give_way_to_the_entrys(steps, sandbox, own, optional):
    listed = entry(tags={f"tag-{number}": "x" for number in range(own)})
    steps.started(listed, env={"GITHUB_REPOSITORY_ID": "41"})
    tags = sandbox.ec2.running[0].tags
    assert len(tags) == 50
    assert sum(name.startswith("provisioner:") for name in tags) == 6 + optional
    assert ("provisioner:one-job" in tags) == bool(optional)
    assert steps.stop(label="gpu").status == 0
    assert sandbox.ec2.running == []


@pytest.mark.moto
def test_the_machine_is_configured_as_asked(steps, sandbox):
    moto = sandbox.ec2.moto()
    groups = [moto.create_security_group(name, name).id for name in ("a", "b")]
    iam_backends[moto.account_id]["aws"].create_instance_profile("ci", "/", [], [])
    subnet = sandbox.ec2.subnet("us-east-1b")
    steps.started(
        entry(
            aws_spot="only", aws_subnet=subnet, aws_security_group=groups, aws_instance_profile="ci"
        )
    )

    [instance] = sandbox.ec2.running
    assert instance.parameters.items() >= {
        ("SubnetId", subnet),
        ("SecurityGroupId.1", groups[0]),
        ("SecurityGroupId.2", groups[1]),
        ("IamInstanceProfile.Name", "ci"),
        ("InstanceInitiatedShutdownBehavior", "terminate"),
        ("MetadataOptions.HttpTokens", "required"),
        ("MetadataOptions.HttpPutResponseHopLimit", "2"),
        ("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time"),
        # The image would keep this volume after termination.
        ("BlockDeviceMapping.1.Ebs.DeleteOnTermination", "true"),
    }
    for secret in sandbox.secrets.values():
        assert secret not in instance.script


@pytest.mark.parametrize(
    ("disk", "device", "size", "warning"),
    [
        ("64", "/dev/xvda", "64", ""),
        ("8GB", "/dev/xvda", "15", "raised from 8 to 15"),
        ("/dev/sda1:64", "/dev/sda1", "64", "adds an empty disk"),
    ],
)
@pytest.mark.moto
def test_the_disk_is_fitted_to_the_image(steps, sandbox, disk, device, size, warning):
    sandbox.ec2.add_image("ami-xvda", root_device_name="/dev/xvda")
    result = steps.started(entry(aws_ami="ami-xvda", aws_disk=disk))
    sizes = {v.attachment.device: str(v.size) for v in sandbox.ec2.moto().volumes.values()}
    assert sizes[device] == size
    assert warning in result.warnings
    assert bool(warning) == bool(result.warnings)


@pytest.mark.moto
def test_offers_go_by_market_then_type_then_subnet_then_region(steps, sandbox):
    a, b = sandbox.ec2.subnet("us-east-1a"), sandbox.ec2.subnet("us-east-1b")
    sandbox.ec2.sell_out(region="us-east-1")
    types = ["g5.4xlarge", "g5.2xlarge"]
    result = steps.started(
        entry(
            aws_type=types,
            aws_spot=True,
            aws_subnet=[b, a],
            fallback=[WEST | {"aws-subnet": "none"}],
        )
    )

    calls = sandbox.ec2.calls("RunInstances")
    subnets = [call.parameters.get("SubnetId") for call in calls]
    assert list(zip(tried(sandbox), subnets, strict=True)) == [
        *(((t, market), s) for market in ("spot", "on-demand") for t in types for s in (b, a)),
        (("g5.4xlarge", "spot"), None),
    ]
    assert [call.parameters["ImageId"] for call in calls] == [AMI] * 8 + [WEST_AMI]
    assert result.outputs["region"] == sandbox.ec2.running[0].region == "us-west-2"
    assert len(sandbox.github.calls("mint")) == 1


@pytest.mark.moto
def test_a_fallback_region_is_not_called_until_it_is_needed(steps, sandbox):
    steps.started(entry(fallback=[WEST]))
    assert {ec2.region_of(call) for call in sandbox.ec2.log} == {"us-east-1"}


@pytest.mark.slow
@pytest.mark.moto
def test_entries_and_counts_launch_side_by_side(steps, sandbox):
    together = threading.Barrier(4, timeout=30)

    def meet(call, proceed):
        together.wait()
        return proceed()

    sandbox.ec2.fault("RunInstances", meet, times=4)
    sandbox.machines.next = [Boot(online_after_s=seconds) for seconds in (1, 90, 5, 30)]
    result = steps.started(entry(runs_on=["a", "extra"], count=3), entry(runs_on="b", **WEST))

    assert not together.broken
    runners = json.loads(result.outputs["runners"])
    assert [runner["label"] for runner in runners] == ["a", "a", "a", "b"]
    assert [runner.online for runner in sandbox.github.runners.values()] == [True] * 4
    assert sum("extra" in runner.labels for runner in sandbox.github.runners.values()) == 3
    assert result.outputs["region"] == "us-east-1,us-west-2"

    ids, regions = result.outputs["ec2-instance-id"], result.outputs["region"]
    assert steps.stop(ec2_instance_id=ids, aws_region=regions).status == 0
    assert leftovers(sandbox) == []


def test_only_a_runner_that_may_wait_for_others_gets_extra_idle_time(steps, sandbox):
    steps.started(entry())
    steps.started(entry(count=2, boot_timeout="5m"))
    alone, one_of_two, _ = sandbox.ec2.instances
    assert "GRACE_S=0\\n" in alone.script
    assert "GRACE_S=900\\n" in one_of_two.script


@pytest.mark.parametrize("image_readable", [True, False])
@pytest.mark.moto
def test_an_arm_machine_is_labelled_arm64(steps, sandbox, image_readable):
    sandbox.ec2.add_image("ami-arm", architecture="arm64")
    if not image_readable:
        sandbox.ec2.fault("DescribeImages", ec2.refuse("UnauthorizedOperation", status=403))
    steps.started(entry(aws_ami="ami-arm", aws_type="g5g.xlarge"))
    assert sandbox.github.runners[1].labels[-1] == "ARM64"


def test_an_organization_on_enterprise_server(steps, sandbox):
    sandbox.github.prefix = "/api/v3"
    sandbox.github.groups[7] = Group(name="GPU", repositories=["acme/other", "Acme/Kernels"])
    steps.started(entry(), organization="acme", runner_group_id="7")
    [runner] = sandbox.github.runners.values()
    assert runner.scope == "orgs/acme"
    assert runner.group_id == 7
    steps.stop(entry(), organization="acme")
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("others", [0, 450])
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.slow
def test_other_runners_do_not_make_waiting_dearer(steps, sandbox, others, count):
    for number in range(others):
        sandbox.github.add_runner(f"other-{number}", SCOPE, ["gpu"], online=True)
    sandbox.machines.default = Boot(online_after_s=60)
    steps.started(entry(count=count))

    reads = sandbox.github.calls("get_runner") + sandbox.github.calls("list_runners")
    assert sum(call.answer.status != 304 and not call.faulted for call in reads) <= 1 + 2 * count
    assert len(sandbox.ec2.instances) == count
    assert steps.stop(entry()).status == 0
    assert len(leftovers(sandbox)) == others


def test_start_warns_when_another_run_has_the_label(steps):
    assert not steps.started(entry(), env={"GITHUB_RUN_ID": "122"}).warnings
    assert not steps.started(entry(), env={"GITHUB_REPOSITORY": "acme/other"}).warnings
    assert "Run 122/1 of acme/kernels also has the label" in steps.started(entry()).warnings


@pytest.mark.parametrize("listed", ["[]", "", '[{"runs-on": "ubuntu-latest", "config": "cpu"}]'])
def test_a_list_without_machines_succeeds_without_a_call(steps, sandbox, listed):
    assert steps.started(runs_on_list=listed).outputs["runners"] == "[]"
    assert sandbox.ec2.log == sandbox.github.log == []


@pytest.mark.parametrize("source", ["downloads", "digest", "notes"])
def test_the_checksum_is_found_wherever_github_has_it(steps, sandbox, source):
    sandbox.github.checksums_in = {source}
    steps.started(entry())
    for archive in sandbox.github.archives.values():
        assert hashlib.sha256(archive).hexdigest() in sandbox.ec2.running[0].script


def test_a_download_without_a_checksum_is_not_offered_to_the_machine(steps, sandbox):
    sandbox.github.checksums_in = set()
    assert "unless the image has the runner" in steps.started(entry()).warnings
    assert "/_archive" not in sandbox.ec2.running[0].script


def test_a_dry_run_prints_the_offers_in_order_and_makes_nothing(steps, sandbox):
    listed = entry(
        aws_type=["g5.xlarge", "g6.xlarge"], aws_spot=True, fallback=[WEST | {"aws-spot": False}]
    )
    result = steps.started(listed, dry_run="true", gh_personal_access_token="")
    assert planned(result) == [
        "g5.xlarge spot us-east-1",
        "g6.xlarge spot us-east-1",
        "g5.xlarge on-demand us-east-1",
        "g6.xlarge on-demand us-east-1",
        "g5.xlarge on-demand us-west-2",
        "g6.xlarge on-demand us-west-2",
    ]
    assert tried(sandbox) == []
    assert sandbox.github.log == []
    assert result.outputs.get("label") is None


@pytest.mark.moto
def test_an_image_named_by_a_parameter_works_in_every_region(steps, sandbox):
    name = "/aws/service/deeplearning/ami-id"
    sandbox.ec2.account.parameters |= {("us-east-1", name): AMI, ("us-west-2", name): WEST_AMI}
    sandbox.ec2.sell_out(region="us-east-1")
    steps.started(entry(aws_ami=f"resolve:ssm:{name}", fallback=[{"aws-region": "us-west-2"}]))
    assert [c.parameters["ImageId"] for c in sandbox.ec2.calls("RunInstances")] == [AMI, WEST_AMI]
