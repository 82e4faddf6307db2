"""Compute Engine, through Google's own client library."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from provisioner.backends.gce.parameters import DEFAULT_IMAGE
from provisioner.sandbox import Boot, ec2, gce
from provisioner.sandbox.gce_rules import Reservation
from provisioner.sandbox.github_state import Run
from provisioner.sandbox.service import lose_reply, lose_request
from tests.rig.needs import ROOT
from tests.rig.steps import AMI, entry, google, leftovers, tried

PLACE = {"gcp-project": "acme-ci"}


def inserts(sandbox):
    """Returns the type, the market and the zone of each insert."""
    bodies = [json.loads(call.body) for call in sandbox.gce.calls("insert")]
    return [
        (
            body["machineType"].split("/")[3],
            body["scheduling"]["provisioningModel"].lower(),
            body["machineType"].split("/")[1].removeprefix("us-central1-"),
        )
        for body in bodies
    ]


def test_the_defaults(steps, sandbox):
    result = steps.started(google(max_lifetime="2h", tags={"Cost Centre": "R&D"}))
    [vm] = sandbox.gce.existing
    assert vm.body["scheduling"] == {
        "provisioningModel": "STANDARD",
        "onHostMaintenance": "TERMINATE",
        "automaticRestart": False,
        "maxRunDuration": {"seconds": "7200"},
        "instanceTerminationAction": "DELETE",
    }
    assert vm.body["disks"][0]["initializeParams"]["sourceImage"] == DEFAULT_IMAGE
    assert vm.metadata["block-project-ssh-keys"] == "TRUE"
    assert vm.body["labels"]["cost-centre"] == "r-d"
    assert vm.body.get("serviceAccounts", []) == []
    assert result.outputs["ec2-instance-id"] == ""
    assert result.outputs["region"] == ""
    assert json.loads(result.outputs["runners"])[0]["zone"] == "us-central1-a"
    assert steps.stop(google()).status == 0
    assert leftovers(sandbox) == []
    assert sandbox.ec2.log == []


def test_every_key_reaches_the_vm(steps, sandbox):
    sandbox.gce.images["projects/lab/global/images/family/cuda"] = 100
    sandbox.gce.subnets.add("regions/europe-west4/subnetworks/ci")
    keys = {"gcp-zone": "europe-west4-a", "gcp-image": "lab/cuda", "gcp-disk": "64GB"}
    keys |= {"gcp-subnet": "ci", "gcp-service-account": "ci@acme-ci.iam.gserviceaccount.com"}
    keys |= {"gcp-type": "n1-standard-8", "gcp-accelerator": "nvidia-tesla-t4:2", "gpu": "T4:2"}
    assert (
        "raised from 64 to 100"
        in steps.started(keys, env={"GOOGLE_CLOUD_PROJECT": "acme-ci"}).warnings
    )
    body = sandbox.gce.existing[0].body
    assert body["guestAccelerators"][0]["acceleratorCount"] == 2
    assert body["serviceAccounts"][0]["email"] == keys["gcp-service-account"]
    assert body["networkInterfaces"][0]["subnetwork"].endswith("europe-west4/subnetworks/ci")


@pytest.mark.parametrize(
    ("keys", "first", "warns"),
    [
        ({"gpu": "L4"}, "g2-standard-4", False),
        ({"gpu": "l4:3"}, "g2-standard-48", True),
        ({"gpu": "A100"}, "a2-highgpu-1g", False),
        ({"gpu": "A100-80GB:2"}, "a2-ultragpu-2g", False),
        ({"gpu": "H100:2", "gcp-spot": True}, "a3-highgpu-2g", False),
        ({"gpu": "H100:8"}, "a3-highgpu-8g", False),
        ({"gpu": "H200:8", "gcp-spot": "only"}, "a3-ultragpu-8g", False),
        ({"gpu": "T4:3"}, "n1-standard-16", True),
        ({"gcp-accelerator": "nvidia-tesla-v100"}, "n1-standard-4", True),
        ({"gcp-type": "e2-standard-2"}, "e2-standard-2", False),
    ],
)
def test_each_family_is_accepted_at_the_first_try(steps, sandbox, keys, first, warns):
    assert bool(steps.started(PLACE | keys).warnings) == warns
    assert [name for name, _, _ in inserts(sandbox)] == [first]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"gpu": "H100"}, "no standard market for a3-highgpu-1g. Set 'gcp-flex-start'"),
        ({"gpu": "A10G"}, "a model that it has: A100"),
        ({"gpu": "L4:2", "gcp-type": "g2-standard-8"}, "g2-standard-8 has 1 x nvidia-l4"),
        ({"gpu": "L4", "gcp-type": "n1-standard-8"}, "n1-standard-8 has no GPU"),
        ({"gcp-type": "g2-standard-8", "gcp-accelerator": "nvidia-l4"}, "only to n1 types"),
        ({"gpu": "L4", "max-lifetime": "10s"}, "Give 30s to 120d"),
        ({"gpu": "L4", "tags": {"a.b": "", "A B": ""}}, "reserved or taken"),
        ({"gpu": "L4", "gcp-zone": "us-central1"}, "a zone such as"),
        ({"gcp-zone": "us-central1-a"}, "'gcp-type' is missing"),
    ],
)
def test_bad_input_is_named_before_a_launch(steps, sandbox, keys, said):
    result = steps.start(PLACE | keys)
    assert result.status == 2
    assert sandbox.gce.log == []
    assert leftovers(sandbox) == []
    assert said in result.error


def test_offers_go_by_market_type_and_zone_and_small_a3_stays_spot(steps, sandbox):
    sandbox.gce.fail_operations(
        "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
        when=lambda zone, vm: vm["scheduling"]["provisioningModel"] == "SPOT" or zone[-1] == "b",
    )
    zones = "us-central1-b, us-central1-a"
    steps.started(google(gcp_type="a3-highgpu-1g, a3-highgpu-8g", gcp_spot=True, gcp_zone=zones))
    assert inserts(sandbox) == [
        *((f"a3-highgpu-{n}g", "spot", zone) for n in (1, 8) for zone in "ba"),
        *(("a3-highgpu-8g", "standard", zone) for zone in "ba"),
    ]
    assert len(sandbox.github.calls("mint")) == 1


@pytest.mark.parametrize(
    ("metric", "asked"),
    [
        ("NVIDIA_L4_GPUS", [("g2-standard-24", "a"), ("g2-standard-24", "europe-west4-a")]),
        ("GPUS_ALL_REGIONS", [("g2-standard-24", "a")]),
    ],
)
def test_a_quota_rules_out_its_scope_from_that_size_up(steps, sandbox, metric, asked):
    sandbox.gce.fail_operations("QUOTA_EXCEEDED", f"Quota '{metric}' exceeded.  Limit: 1.0 here.")
    zones = "us-central1-a, us-central1-b, europe-west4-a"
    listed = google(gcp_type="g2-standard-24, g2-standard-48", gcp_zone=zones, capacity_wait="1h")
    result = steps.start(listed)
    assert [(name, zone) for name, _, zone in inserts(sandbox)] == asked
    assert re.search(f"Next: Raise the quota {metric} .* each machine needs 2", result.error)


@pytest.mark.parametrize(
    ("keys", "said", "requests"),
    [
        ({"gcp_image": "nothing"}, "Give 'gcp-image'", 1),
        ({"gcp_subnet": "nothing"}, "Give 'gcp-subnet'", 1),
        ({"gcp_type": "g2-standard-5"}, "Choose a zone that has this type", 3),
        ({"gcp_project": "nobody"}, "Check 'gcp-project'", 1),
    ],
)
def test_a_rejected_insert_is_not_repeated(steps, sandbox, keys, said, requests):
    result = steps.start(google(capacity_wait="1h", **keys))
    assert said in result.error, result.error
    assert len(inserts(sandbox)) == requests, result.error
    assert leftovers(sandbox) == []


def test_capacity_is_waited_for(steps, sandbox, clock):
    until = clock.now() + 200
    sandbox.gce.fail_operations("UNSUPPORTED_OPERATION", when=lambda *_: clock.now() < until)
    assert "Round 3" in steps.started(google(capacity_wait="10m")).log
    assert len(sandbox.gce.vms) == 1


@pytest.mark.parametrize(
    ("operation", "effect", "times"),
    [
        ("insert", lose_reply, 2),
        ("insert", lose_request, 2),
        ("insert", gce.refuse(403, "rateLimitExceeded"), 3),
        ("wait", gce.refuse(503, "backendError"), 7),
        ("wait", gce.refuse(429, "rateLimitExceeded"), 7),
    ],
)
def test_a_troubled_insert_makes_one_vm_of_the_same_offer(steps, sandbox, operation, effect, times):
    sandbox.gce.fault(operation, effect, times=times)
    steps.started(google())
    assert len(sandbox.gce.vms) == 1
    assert set(inserts(sandbox)) == {("g2-standard-4", "standard", "a")}


def test_an_insert_that_cannot_be_followed_is_rolled_back(steps, sandbox):
    sandbox.gce.fault("wait", gce.refuse(403, "forbidden", "Required permission"), times=None)
    assert "could not be followed" in steps.start(google()).error
    assert len(sandbox.gce.vms) == 1
    assert leftovers(sandbox) == []


def test_a_project_that_forbids_external_addresses_gets_none(steps, sandbox):
    constraint = "Constraint constraints/compute.vmExternalIpAccess violated for project 1."
    sandbox.gce.fault("insert", gce.refuse(412, "conditionNotMet", constraint))
    assert "Cloud NAT" in steps.started(google()).warnings
    assert not sandbox.gce.existing[0].body["networkInterfaces"][0].get("accessConfigs")


@pytest.mark.parametrize("shutdown_s", [0, 30])
def test_a_vm_that_fails_or_vanishes_is_replaced_with_its_console_shown(
    steps, sandbox, clock, shutdown_s
):
    sandbox.gce.shutdown_s = shutdown_s
    console = "x\n" * 5000 + "startup-script: provisioner: FAILED gpu: found no GPU\n"
    sandbox.machines.next = [Boot(online_after_s=None, console=console), Boot(online_after_s=None)]

    def preempt(call, proceed):
        sandbox.gce.vms[1].delete("compute.instances.preempted")
        return proceed()

    sandbox.gce.fault("list", preempt, when=lambda _: len(sandbox.gce.vms) == 2)
    began, result = clock.now(), steps.started(google())
    assert "found no GPU" in result.warnings
    assert f"died ({'STOPPING' if shutdown_s else 'deleted'})" in result.warnings
    assert len(sandbox.gce.existing) == 1
    assert clock.now() - began < 120


def test_names_match_in_any_letter_case_but_punctuation_counts(steps, sandbox):
    odd = 'GPU.a/ü "x"' + "y" * 200
    for repository in ("acme/kernels", "acme/kernels."):
        labels = [odd, odd.lower(), odd.replace(".", "-")]
        steps.started(
            *(google(runs_on=label) for label in labels), env={"GITHUB_REPOSITORY": repository}
        )
    assert steps.stop(google(runs_on=odd), env={"GITHUB_REPOSITORY": "Acme/Kernels"}).status == 0
    gone = [
        json.loads(vm.metadata["provisioner-lease"]) for vm in sandbox.gce.vms if not vm.running
    ]
    assert {lease["repository"] for lease in gone} == {"acme/kernels"}
    assert {lease["label"] for lease in gone} == {odd, odd.lower()}


@pytest.mark.parametrize("mode", ["stop", "reap"])
def test_a_stopped_vm_is_deleted_with_its_disk_on_any_page(steps, sandbox, mode):
    steps.started(google(count=5))
    sandbox.gce.page_size = 2
    for vm in sandbox.gce.vms:
        vm.end()
    assert steps.run(mode, [google()]).status == 0
    assert leftovers(sandbox) == []


def test_a_lease_of_a_newer_schema_is_reported_and_left(steps, sandbox):
    steps.started(google())
    sandbox.gce.vms[0].body["metadata"]["items"][1]["value"] = '{"schema": 3}'
    sandbox.gce.vms[0].end()
    assert "needs a newer provisioner" in steps.reap(PLACE).warnings
    assert sandbox.gce.existing


@pytest.mark.parametrize("mode", ["stop", "reap"])
def test_an_unreachable_zone_is_an_error_and_the_rest_is_cleaned(steps, sandbox, mode):
    steps.started(google(), google(gcp_zone="europe-west4-a"))
    sandbox.github.runs[123] = Run(status="completed")
    sandbox.gce.unreachable.add("europe-west4-a")
    result = steps.run(mode, [google()])
    assert result.status == 1
    assert "europe-west4-a could not be reached" in result.error
    assert [vm.zone for vm in sandbox.gce.existing] == ["europe-west4-a"]


def test_a_deletion_is_retried_until_ready_and_a_refusal_gives_the_command(steps, sandbox):
    steps.started(google())
    sandbox.gce.fault("delete", gce.refuse(400, "resourceNotReady"), times=2)
    sandbox.gce.fault("delete", gce.refuse(403, "forbidden"))
    command = f"gcloud compute instances delete {sandbox.gce.vms[0].id} --project acme-ci"
    assert command in steps.stop(google()).error
    assert steps.stop(google()).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("loss", ["a spot interruption", "its deadline", "its deadline, stopped"])
@pytest.mark.parametrize("shutdown_s", [0, 30])
def test_stop_says_how_a_vm_was_lost(steps, sandbox, clock, loss, shutdown_s):
    sandbox.gce.shutdown_s = shutdown_s
    steps.started(google(max_lifetime="1h"))
    [vm], [runner] = sandbox.gce.vms, sandbox.github.runners.values()
    if "spot" in loss:
        vm.delete("compute.instances.preempted")
        sandbox.tick()
        runner.online = True  # GitHub takes a while to notice.
    else:
        clock.sleep(3700)
        if "stopped" in loss:
            vm.end()
    result = steps.stop(google())
    assert result.status == 0
    assert leftovers(sandbox) == []
    # A VM that is still stopping does not say yet when it powered off.
    verb = "may have been" if "stopped" in loss and shutdown_s else "was"
    assert f"{verb} lost to {loss.partition(',')[0]}" in result.warnings


def test_a_second_stop_trusts_the_record_of_a_deletion_over_githubs_lag(steps, sandbox):
    steps.started(google())
    sandbox.gce.vms[0].delete()
    sandbox.tick()
    sandbox.github.runners[1].online = True
    result = steps.stop(google())
    assert result.status == 0
    assert result.warnings == ""
    assert leftovers(sandbox) == []


TO_GOOGLE = entry(aws_disk=64, fallback=PLACE | {"gpu": "L4"})
TO_AWS = google(gcp_disk=64, fallback={"aws-type": "g5.xlarge", "aws-ami": AMI})


def test_either_cloud_falls_back_to_the_other(steps, sandbox):
    sandbox.ec2.sell_out(market="on-demand")
    steps.started(TO_GOOGLE)
    sandbox.gce.sell_out()
    steps.started(TO_AWS)
    assert tried(sandbox) == [("g5.xlarge", "on-demand"), ("g5.xlarge", "spot")]
    assert len(sandbox.ec2.running) == len(sandbox.gce.existing) == 1
    assert steps.stop(TO_AWS).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("mode", ["stop", "reap"])
@pytest.mark.parametrize("broken", ["ec2", "gce", "google's credentials"])
@pytest.mark.moto
def test_one_broken_cloud_does_not_keep_the_other_from_being_cleaned(
    steps, sandbox, monkeypatch, tmp_path, mode, broken
):
    steps.started(entry(), google())
    sandbox.github.runs[123] = Run(status="completed")
    env = {}
    if broken == "ec2":
        sandbox.ec2.fault("*", ec2.refuse("AuthFailure", status=401), times=None)
    elif broken == "gce":
        sandbox.gce.fault("*", lose_request, times=None)
    else:
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
        env = {"PROVISIONER_GCE_ENDPOINT": ""}
    result = steps.run(mode, [TO_GOOGLE], env=env)
    left = (len(sandbox.ec2.running), len(sandbox.gce.existing))
    assert result.status == 1
    assert left == ((1, 0) if broken == "ec2" else (0, 1))
    assert ("google-github-actions/auth" in result.error) == bool(env)
    if mode == "stop" and broken == "gce":
        assert """--runs-on-list '[{"gcp-project": "acme-ci"}]'""" in result.error


def test_stop_cleans_ec2_though_googles_login_left_no_project(steps, sandbox):
    listed = entry(fallback={"gcp-type": "g2-standard-4"})
    steps.started(listed, env={"GOOGLE_CLOUD_PROJECT": "acme-ci"})
    result = steps.stop(listed)
    assert result.status == 1
    assert "Set 'gcp-project'" in result.error
    assert leftovers(sandbox) == []


@pytest.mark.moto
def test_a_start_that_stays_on_ec2_loads_nothing_of_googles(steps, sandbox):
    inputs = {"runs-on-list": json.dumps(TO_GOOGLE), **sandbox.secrets}
    command = [sys.executable, "-X", "importtime", "-m", "provisioner", "action"]
    env = os.environ | {"PROVISIONER_INPUTS": json.dumps(inputs)}
    imported = subprocess.run(
        command, env=env, cwd=ROOT, capture_output=True, text=True, check=True
    ).stderr
    assert " botocore" in imported
    assert " google" not in imported


def test_doctor(steps, sandbox):
    sandbox.gce.quotas = {"GPUS_ALL_REGIONS": 4, "NVIDIA_L4_GPUS": 2}
    assert steps.run("doctor", [google(count=2)]).status == 0
    for keys, said in (
        ({"count": 3}, "quota NVIDIA_L4_GPUS in us-central1: 2, and 3 are needed"),
        ({"gcp_image": "nothing"}, "image: notFound"),
        ({"gcp_type": "g2-standard-5"}, "types in zones: notFound"),
        ({"gcp_project": "nobody"}, "listing: notFound"),
    ):
        result = steps.run("doctor", [google(**keys)])
        assert re.search(f"^failed +[\\w-]+: {said}.*\n +Fix: ", result.log, re.M), result.log
    assert sandbox.gce.vms == []
    assert sandbox.ec2.log == []


def permissions_for(call):
    if call.operation == "insert":
        body = json.loads(call.body)
        yield from ("instances.create", "disks.create", "images.useReadOnly", "subnetworks.use")
        implied = {
            "instances.setLabels": body["labels"],
            "instances.setMetadata": body["metadata"],
            "instances.setServiceAccount": body.get("serviceAccounts"),
            "disks.setLabels": body["disks"][0]["initializeParams"]["labels"],
            "subnetworks.useExternalIp": body["networkInterfaces"][0].get("accessConfigs"),
        }
        yield from filter(implied.get, implied)
    elif call.operation == "image":
        yield "images.getFromFamily" if "/family/" in call.path else "images.get"
    elif call.operation in ("kind", "subnet", "quotas"):
        yield f"{call.path.split('/')[-2]}.get"
    elif call.operation != "skus":  # The price list is public.
        other = {"wait": "zoneOperations.get", "history": "globalOperations.list"}
        other |= {"advice": "advice.capacityHistory", "reservations": "reservations.list"}
        other["serial"] = "instances.getSerialPortOutput"
        yield other.get(call.operation, f"instances.{call.operation}")


def test_the_role_is_exactly_what_every_mode_needs(steps, sandbox, tmp_path):
    sandbox.gce.images["projects/acme-ci/global/images/own"] = 10
    sandbox.gce.subnets.add("regions/us-central1/subnetworks/ci")
    keys = {"gcp_type": None, "gpu": "T4", "gcp_subnet": "ci", "gcp_service_account": "default"}
    sandbox.gce.reservations.append(
        Reservation(name="r", machine_type="g2-standard-4", zone="us-central1-a")
    )
    listed = [google(**keys), google(gcp_image="own", gcp_reservation="r")]
    steps.started(google(gcp_spot=True), dry_run="true")
    sandbox.machines.next = [Boot(unlisted_for_s=20)]
    for mode in ("doctor", "start"):
        assert steps.run(mode, listed).status == 0
    sandbox.gce.vms[0].delete("compute.instances.preempted")
    sandbox.clock.sleep(30)
    assert steps.stop(*listed, evidence_dir=str(tmp_path)).status == 0
    asked = {f"compute.{name}" for call in sandbox.gce.log for name in permissions_for(call)}
    role = yaml.safe_load((ROOT / "iam/gcp-role.yml").read_text())
    assert asked == set(role["includedPermissions"])
