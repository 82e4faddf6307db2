"""A shortage is not a bad machine, and what start does and advises fits the cause."""

import pytest

from provisioner.sandbox import Boot, ec2
from provisioner.sandbox.account import OLDER_QUOTA_NAMES
from provisioner.sandbox.market import Reservation
from tests.rig.steps import AMI, WEST, entry, google, leftovers, tried

pytestmark = pytest.mark.slow

G_ON_DEMAND, G_SPOT, P4_SPOT, P5_SPOT = "L-DB2E81BA", "L-3819A6DF", "L-7212CCBC", "L-C4BD4855"
TYPES = ["g5.xlarge", "g5.2xlarge", "g5.4xlarge"]


def dies_of(reason):
    return Boot(online_after_s=None, dies_after_s=20, state_reason=reason)


def fails_at(step, reason="exit status 1"):
    return Boot(online_after_s=None, console=f"provisioner: FAILED {step}: {reason}\n")


RECLAIMED = dies_of("Server.SpotInstanceTermination")
DUD = fails_at("gpu")
CUT_OFF = fails_at(
    "download", "the runner could not be downloaded; the machine needs a route to GitHub"
)


def choose_boots(sandbox, boot_of):
    def on_launch(machine):
        sandbox.machines.next = [boot_of(machine)]
        sandbox.machines.launched(machine)

    sandbox.ec2.on_launch = sandbox.gce.on_launch = on_launch


@pytest.fixture
def subnets(sandbox):
    return [sandbox.ec2.subnet(f"us-east-1{zone}") for zone in "ab"]


@pytest.mark.moto
def test_on_demand_serves_when_spot_machines_are_taken_back(steps, sandbox, subnets):
    choose_boots(sandbox, lambda i: RECLAIMED if i.record.lifecycle == "spot" else Boot())
    result = steps.started(entry(aws_type=TYPES[:2], aws_subnet=subnets, aws_spot=True))
    assert tried(sandbox) == [*[("g5.xlarge", "spot")] * 2, ("g5.xlarge", "on-demand")]
    assert result.warnings.count("the provider took it back") == 2


def test_preempted_google_vms_are_no_bad_machines_either(steps, sandbox):
    def is_spot(vm):
        return vm.body["scheduling"]["provisioningModel"] == "SPOT"

    def preempt(call, proceed):
        for vm in filter(is_spot, sandbox.gce.existing):
            vm.delete("compute.instances.preempted")
        return proceed()

    choose_boots(sandbox, lambda vm: Boot(online_after_s=None if is_spot(vm) else 0))
    sandbox.gce.fault("list", preempt, times=None)
    steps.started(google(gcp_spot=True))
    assert list(map(is_spot, sandbox.gce.vms)) == [True, True, False]


def test_the_only_spot_offer_gets_a_second_try_and_is_then_a_shortage(steps, sandbox):
    sandbox.machines.next = [RECLAIMED]
    steps.started(entry(aws_spot="only"))
    steps.stop(entry())
    sandbox.machines.default = RECLAIMED
    error = steps.start(entry(aws_spot="only")).error
    assert "Next: Allow on-demand machines" in error
    assert len(tried(sandbox)) == 4
    sandbox.machines.default, sandbox.machines.next = Boot(), [RECLAIMED] * 4
    steps.started(entry(aws_spot="only", capacity_wait="30m"))


@pytest.fixture(params=["ec2", "spot", "reservation", "gce"])
def room_for_one(request, sandbox):
    """Returns an entry whose quota, or reservation, has room for exactly one machine."""
    sandbox.ec2.account.quotas |= {G_ON_DEMAND: 4, G_SPOT: 4}
    sandbox.gce.quotas["NVIDIA_L4_GPUS"] = 1
    sandbox.ec2.market.reservations["cr-one"] = Reservation(
        machine_type="g5.xlarge", zone="us-east-1a"
    )
    return {
        "ec2": entry(aws_type=TYPES),
        "spot": entry(aws_spot="only"),
        "reservation": entry(aws_type=None, aws_capacity_reservation="cr-one"),
        "gce": google(),
    }[request.param]


@pytest.mark.parametrize("shutdown_s", [10, 400])
@pytest.mark.moto
def test_a_replacement_waits_for_the_quota_that_the_bad_machine_holds(
    steps, sandbox, clock, room_for_one, shutdown_s
):
    sandbox.ec2.shutdown_s = sandbox.gce.shutdown_s = shutdown_s
    sandbox.machines.next = [DUD]
    began = clock.now()
    assert "which is shutting down" in steps.started(room_for_one).log
    assert shutdown_s < clock.now() - began < shutdown_s + 60


@pytest.mark.moto
def test_a_start_waits_for_the_machine_of_the_run_before(steps, room_for_one):
    earlier = {"GITHUB_RUN_ID": "122"}
    steps.started(room_for_one, env=earlier)
    steps.stop(room_for_one, env=earlier)
    assert "which is shutting down" in steps.started(room_for_one).log


@pytest.mark.moto
def test_a_quota_that_is_freed_just_after_the_refusal_is_tried_again(steps, sandbox, clock):
    def then_free_it(call, proceed):
        answer = proceed()
        clock.sleep(60)
        return answer

    sandbox.ec2.account.quotas[G_ON_DEMAND] = 4
    steps.started(entry(), env={"GITHUB_RUN_ID": "122"})
    sandbox.ec2.running[0].terminate()
    sandbox.ec2.fault("RunInstances", then_free_it)
    steps.started(entry())


@pytest.mark.moto
def test_the_wait_for_a_shutdown_has_a_bound(steps, sandbox, clock):
    sandbox.ec2.account.quotas[G_ON_DEMAND], sandbox.ec2.shutdown_s = 4, 3000
    sandbox.machines.next = [DUD]
    began = clock.now()
    error = steps.start(entry()).error
    assert f"Next: Run again once {sandbox.ec2.instances[0].id} has shut down" in error
    assert 600 < clock.now() - began < 700
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_quota_that_a_working_machine_holds_is_not_waited_for(steps, sandbox, clock):
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 4
    steps.started(entry(), entry(aws_type="p4d.24xlarge"), env={"GITHUB_RUN_ID": "122"})
    next(i for i in sandbox.ec2.running if "p4d" in i.parameters["InstanceType"]).terminate()
    began = clock.now()
    assert "Next: Raise the vCPU quota" in steps.start(entry()).error
    assert clock.now() - began < 5


@pytest.mark.moto
def test_a_spot_quota_of_zero_is_read_once_and_not_waited_for(steps, sandbox, clock):
    sandbox.ec2.account.quotas[G_SPOT] = 0
    began = clock.now()
    error = steps.start(entry(aws_type=TYPES[::-1], aws_spot="only", capacity_wait="1h")).error
    assert '"All G and VT Spot Instance Requests"' in error
    assert "capacity-wait" not in error
    assert clock.now() - began < 5
    assert len(sandbox.ec2.calls("GetServiceQuota")) == 1


@pytest.mark.moto
def test_a_spot_quota_that_cannot_be_read_is_still_waited_for(steps, sandbox):
    sandbox.ec2.account.quotas[G_SPOT] = 0
    sandbox.ec2.fault("GetServiceQuota", ec2.refuse("AccessDenied", status=403), times=None)
    assert "within 5m" in steps.start(entry(aws_spot="only", capacity_wait="5m")).error
    assert len(sandbox.ec2.calls("GetServiceQuota")) == 1


@pytest.mark.moto
def test_a_quota_that_this_start_fills_by_itself_is_not_waited_for(steps, sandbox, clock):
    sandbox.ec2.account.quotas[G_ON_DEMAND] = 8
    began = clock.now()
    assert "needs 12 vCPUs" in steps.start(entry(count=3, capacity_wait="1h")).error
    assert clock.now() - began < 60
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_in_an_older_account_p5_spot_has_a_quota_of_its_own(steps, sandbox):
    sandbox.ec2.account.quota_names |= OLDER_QUOTA_NAMES
    listed = entry(aws_type=["p4d.24xlarge", "p5.48xlarge"], aws_spot="only")
    sandbox.ec2.account.quotas[P4_SPOT] = 0
    steps.started(listed)
    assert [name for name, _ in tried(sandbox)] == ["p4d.24xlarge", "p5.48xlarge"]
    sandbox.ec2.account.quotas[P5_SPOT] = 0
    assert '"All P5 Spot Instance Requests"' in steps.start(listed).error


@pytest.mark.parametrize(
    ("details", "keys", "said"),
    [
        ({"platform": "windows"}, {}, "is Windows. Give 'aws-ami' a Linux image."),
        ({"state": "failed"}, {}, "is failed. Give 'aws-ami' an available image."),
        ({"architecture": "arm64"}, {"gpu": "A10G"}, "is arm64, which g5.xlarge cannot run"),
    ],
)
@pytest.mark.moto
def test_an_image_that_cannot_work_is_refused_before_any_launch(
    steps, sandbox, details, keys, said
):
    sandbox.ec2.add_image("ami-wrong", **details)
    wrong = entry(aws_ami="ami-wrong", **keys)
    result = steps.start(entry(), wrong)
    assert said in result.error
    assert result.status == 2
    assert tried(sandbox) == []
    assert steps.run("doctor", [wrong]).status == 1
    steps.started(wrong | {"fallback": WEST})


@pytest.mark.usefixtures("default_image")
@pytest.mark.parametrize("keys", [{"gpu": "V100:8"}, {"aws-type": "g6f.large"}])
@pytest.mark.moto
def test_a_gpu_that_the_default_image_cannot_drive_needs_another_image(steps, sandbox, keys):
    result = steps.start(keys)
    assert "Give 'aws-ami' an image that has one" in result.error
    assert result.status == 2
    assert tried(sandbox) == []
    assert "has no driver" in steps.started(keys, packages="nvidia-driver-535").warnings
    assert "has no driver" in steps.started(keys | {"pre-runner-script": "./drive"}).warnings
    assert "has no driver" not in steps.started(keys | {"aws-ami": AMI}).warnings


@pytest.mark.usefixtures("default_image")
@pytest.mark.moto
def test_only_the_types_without_a_driver_are_passed_over(steps, sandbox):
    assert "g6f.large" in steps.started({"aws-type": "g6f.large, g6.xlarge"}).warnings
    assert tried(sandbox) == [("g6.xlarge", "spot")]


@pytest.mark.moto
def test_a_failed_download_rules_out_the_subnet(steps, sandbox, subnets):
    closed, open_ = subnets
    choose_boots(sandbox, lambda i: CUT_OFF if i.parameters["SubnetId"] == closed else Boot())
    error = steps.start(entry(aws_type=TYPES, aws_subnet=closed, capacity_wait="1h")).error
    assert "'aws-public-ip'" in error
    assert len(tried(sandbox)) == 1
    assert leftovers(sandbox) == []

    sandbox.ec2.sell_out(TYPES[0], subnet=open_)
    steps.started(entry(aws_type=TYPES, aws_subnet=subnets))
    launched = [
        (i.parameters["InstanceType"], i.parameters["SubnetId"]) for i in sandbox.ec2.instances
    ]
    assert launched[1:] == [(TYPES[0], closed), (TYPES[1], open_)]


def test_a_failed_download_rules_out_a_google_region(steps, sandbox):
    choose_boots(sandbox, lambda vm: Boot() if "europe" in vm.zone else CUT_OFF)
    steps.started(google(gcp_zone="us-central1-a, us-central1-b, europe-west4-a"))
    assert [vm.zone for vm in sandbox.gce.vms] == ["us-central1-a", "europe-west4-a"]


def test_a_subnet_in_which_another_runner_is_online_is_not_blamed(steps, sandbox):
    sandbox.machines.next = [CUT_OFF]
    steps.started(entry(count=2))
    assert len(sandbox.ec2.instances) == 3


@pytest.mark.parametrize(
    ("boot", "launches", "advice"),
    [
        (dies_of("Client.InternalError"), 1, "may not use the KMS key"),
        (dies_of("Client.InvalidKMSKey.InvalidState"), 1, "may not use the KMS key"),
        (dies_of("Client.InvalidSnapshot.NotFound"), 1, "whose snapshots still exist"),
        (dies_of("Server.InternalError"), 3, "a fault of its own"),
        (dies_of("Client.UserInitiatedShutdown"), 3, "Something else ended them"),
        (dies_of("Client.InstanceInitiatedShutdown"), 3, "powered themselves off"),
        (fails_at("pre-runner-script"), 3, "Correct 'pre-runner-script'"),
        (fails_at("packages"), 3, "the names in 'packages'"),
        (fails_at("download", "curl exited with status 22"), 3, "put the runner in the image"),
    ],
)
@pytest.mark.moto
def test_the_advice_fits_the_cause(steps, sandbox, boot, launches, advice):
    sandbox.machines.default = boot
    error = steps.start(entry(aws_type=TYPES)).error
    assert advice in error
    assert "must run user data" not in error
    assert len(tried(sandbox)) == launches
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("inputs", [{"gpu": "T4:8"}, {"ec2_instance_type": "g4dn.metal"}])
@pytest.mark.usefixtures("default_image")
@pytest.mark.moto
def test_bare_metal_has_longer_to_boot(steps, sandbox, inputs):
    sandbox.machines.next = [Boot(online_after_s=25 * 60)]
    # Polling through every second of that would only take time.
    sandbox.ec2.fault("DescribeInstances", lambda _, go: sandbox.clock.sleep(120) or go(), times=12)
    assert not steps.started(**inputs).warnings


def test_the_users_boot_timeout_holds_for_bare_metal_too(steps, sandbox):
    sandbox.machines.next = [Boot(online_after_s=25 * 60)]
    result = steps.started(entry(aws_type="g4dn.metal", boot_timeout="2m"))
    assert "'boot-timeout' (2m)" in result.warnings


@pytest.mark.usefixtures("default_image")
@pytest.mark.moto
def test_an_early_runner_allows_for_the_boots_of_bare_metal(steps, sandbox):
    steps.started(entry(), {"gpu": "T4:8"})
    assert all(f"GRACE_S={3 * 1800}\\n" in instance.script for instance in sandbox.ec2.running)
