"""Compute Engine's prices, flex-start, reservations, addresses, quotas and credentials."""

import json
import re
import threading

import pytest
from google.auth import identity_pool

from provisioner.backends.gce.api import GceApi
from provisioner.sandbox import gce
from provisioner.sandbox.gce_rules import Reservation
from provisioner.sandbox.service import Answer, Service
from tests.backends.gce.test_gce import inserts
from tests.rig.steps import google, leftovers

ONE_ZONE = {"gcp_zone": "us-central1-a"}
H100 = {"gcp_type": None, "gpu": "H100:2", **ONE_ZONE}
# These are worded as in Google's list, which also holds many that are nearly the same.
STANDARD = {
    "G2 Instance Core running in Americas": 0.025,
    "G2 Instance Ram running in Americas": 0.003,
    "G2 Custom Instance Core running in Americas": 9,
    "Nvidia L4 GPU running in Americas": 0.56,
    "Reserved Nvidia L4 GPU in Americas in Calendar Mode": 9,
    "N1 Predefined Instance Core running in Americas": 0.03,
    "N1 Predefined Instance Ram running in Americas": 0.004,
    "Nvidia Tesla T4 GPU running in Americas": 0.35,
    "A3 Instance Core running in Americas": 0.025,
    "A3 Instance Ram running in Americas": 0.002,
    "DWS Defined Duration A3 Core running in Americas": 0.01,
    "Nvidia H100 80GB GPU running in Americas": 9.8,
    "Nvidia H100 80GB Mega GPU running in Americas": 99,
    "Nvidia H100 80GB GPU attached to DWS Defined Duration VMs running in Americas": 4.2,
    "SSD backed Local Storage": 0.073,
}
SPOT = {
    "Spot Preemptible N1 Predefined Instance Core running in Americas": 0.01,
    "Spot Preemptible N1 Predefined Instance Ram running in Americas": 0.002,
    "Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Americas": 0.15,
    "Spot Preemptible A4 Nvidia B200 (1 gpu slice) running in Americas": 4,
}


@pytest.fixture(autouse=True)
def price_list(sandbox):
    prices = sandbox.gce.prices
    prices.page_size = 7
    for usage, rates in (("OnDemand", STANDARD), ("Preemptible", SPOT)):
        for description, usd in rates.items():
            prices.add_sku(description, usd, usage)
    prices.add_sku("Nvidia L4 GPU running in Netherlands", 9, region="europe-west4")
    prices.spot_history["g2-standard-4"] = [0.5, 0.28]


@pytest.mark.parametrize(
    ("keys", "usd"),
    [
        ({}, "0.71"),  # 4 x 0.025 + 16 x 0.003 + 0.56
        ({"gcp_spot": "only"}, "0.28"),
        ({"gcp_type": None, "gpu": "T4:2"}, "1.06"),  # 8 x 0.03 + 30 x 0.004 + 2 x 0.35
        ({"gcp_type": None, "gpu": "T4", "gcp_spot": "only"}, "0.22"),
        ({"gcp_type": "a3-highgpu-8g"}, "87.94"),  # It comes with 6,000 GiB of local disk.
        ({"gcp_type": "a3-highgpu-1g", "gcp_flex_start": True}, "5.00"),
        ({"gcp_type": "a4-highgpu-8g", "gcp_spot": True}, "32.00"),
        ({"gcp_zone": "europe-west4-a"}, "unknown"),  # Only its GPU is listed there.
    ],
)
def test_a_vms_price_is_the_sum_of_its_parts(steps, keys, usd):
    steps.started(google(**keys))
    summary = steps.stop(google(), env={"GITHUB_STEP_SUMMARY": str(steps.summary)}).summary
    assert re.search(rf"\| {usd} \| \S+ \| was terminated", summary), summary


def test_caps_work_and_the_list_is_read_once(steps, sandbox):
    steps.started(
        google(gcp_type="g2-standard-8,g2-standard-4", max_hourly_price=0.8, max_cost=1.416)
    )
    [vm] = sandbox.gce.vms
    assert inserts(sandbox) == [("g2-standard-4", "standard", "a")]
    assert int(vm.body["scheduling"]["maxRunDuration"]["seconds"]) == 7200
    assert len(sandbox.gce.calls("skus")) == 3


def test_the_released_role_gets_spot_prices_from_the_list(steps, sandbox):
    sandbox.gce.fault("advice", gce.refuse(403, "forbidden"), times=None)
    steps.started(google(gcp_type="a4-highgpu-8g", gcp_spot=True, max_hourly_price=32))
    assert len(sandbox.gce.vms) == 1


def test_a_price_list_that_is_turned_off_is_named(steps, sandbox):
    sandbox.gce.fault("skus", gce.refuse(403, "accessNotConfigured"), times=None)
    assert "gcloud services enable cloudbilling" in steps.start(google(max_cost=5)).error
    assert len(sandbox.gce.calls("skus")) == 1


@pytest.mark.parametrize(
    ("keys", "markets"),
    [
        ({"gcp_flex_start": "yes", "gcp_spot": True}, ["spot", "flex_start", "standard"]),
        ({"gcp_flex_start": "only"}, ["flex_start"]),
        ({"gcp_flex_start": True, **H100}, ["flex_start"]),
    ],
)
def test_flex_start_comes_between_spot_and_standard(steps, sandbox, keys, markets):
    sandbox.gce.sell_out()
    steps.start(google(**ONE_ZONE | keys))
    assert [market for _, market, _ in inserts(sandbox)] == markets


def test_a_flex_start_vm_waits_in_no_queue_and_is_ended(steps, sandbox):
    listed = google(gcp_flex_start=True, **H100)
    [runner] = json.loads(steps.started(listed).outputs["runners"])
    assert runner["market"] == "flex-start"
    assert sandbox.gce.vms[0].body["params"] == {"requestValidForDuration": {"seconds": "0"}}
    assert steps.stop(listed).status == 0
    assert leftovers(sandbox) == []


@pytest.mark.parametrize(
    ("named", "reserved"),
    [
        ("ours", {"is_dense": True}),
        ("projects/owner-1/reservations/ours", {"is_dense": True, "project": "owner-1"}),
        ("projects/acme-ci/zones/europe-west4-a/reservations/ours", {"is_dense": True}),
    ],
)
def test_a_reservation_gives_two_h100s_in_its_own_zone(steps, sandbox, named, reserved):
    where = {"machine_type": "a3-highgpu-2g", "zone": "europe-west4-a"}
    sandbox.gce.reservations.append(Reservation(name="ours", **where, **reserved))
    assert steps.started(google(gcp_reservation=named, **H100)).warnings == ""
    assert inserts(sandbox) == [("a3-highgpu-2g", "reservation_bound", "europe-west4-a")]


def test_a_full_reservation_is_followed_by_the_other_offers(steps, sandbox):
    where = {"machine_type": "g2-standard-4", "zone": "us-central1-a"}
    sandbox.gce.reservations.append(Reservation(name="ours", local_ssds=1, **where))
    result = steps.started(google(gcp_reservation="gone, ours", count=2, **ONE_ZONE))
    assert "The reservation gone cannot be used. It is not in acme-ci." in result.warnings
    assert sorted("reservationAffinity" in vm.body for vm in sandbox.gce.vms) == [False, True]
    alone = steps.start(google(gcp_type=None, gcp_reservation="ours"))
    assert "Wait for room in the reservation." in alone.error


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"gcp_flex_start": "maybe"}, "Give true (before standard), false or only"),
        ({"gcp_flex_start": True, "max_lifetime": "5m"}, "Give 10m to 7d"),
        ({"gcp_flex_start": "only", "gcp_type": "e2-standard-4"}, "Flex-start does not sell"),
        ({"gcp_reservation": "My Reservation"}, "Give a reservation's name"),
        ({"gcp_type": None, "gcp_reservation": "gone"}, "Correct 'gcp-reservation'"),
    ],
)
def test_bad_input_launches_nothing(steps, sandbox, keys, said):
    result = steps.start(google(**keys))
    assert (result.status, inserts(sandbox)) == (2, [])
    assert said in result.error


def test_the_public_address_is_as_asked(steps, sandbox):
    steps.started(google(gcp_public_ip=False))
    assert "accessConfigs" not in sandbox.gce.vms[0].body["networkInterfaces"][0]
    policy = gce.refuse(412, "conditionNotMet", "Constraint compute.vmExternalIpAccess violated")
    sandbox.gce.fault("insert", policy, times=None, when=lambda call: b"accessConfigs" in call.body)
    assert "remove 'gcp-public-ip'" in steps.start(google(gcp_public_ip=True)).error


def test_a_retired_gpu_gets_a_warning_with_any_image(steps, sandbox):
    sandbox.gce.images["projects/acme-ci/global/images/own"] = 50
    result = steps.started(google(gcp_type=None, gpu="P100", gcp_image="own"))
    assert result.warnings.startswith("Google has retired nvidia-tesla-p100")


@pytest.mark.parametrize(
    ("keys", "quotas", "short"),
    [
        ({}, {"NVIDIA_L4_GPUS": 0, "PREEMPTIBLE_NVIDIA_L4_GPUS": 1}, None),
        (
            {"count": 2},
            {"NVIDIA_L4_GPUS": 8, "PREEMPTIBLE_NVIDIA_L4_GPUS": 1},
            "PREEMPTIBLE_NVIDIA_L4_GPUS",
        ),
        (
            {"max_lifetime": "8d"},
            {"NVIDIA_L4_GPUS": 0, "PREEMPTIBLE_NVIDIA_L4_GPUS": 1},
            "NVIDIA_L4_GPUS",
        ),
        (
            {"gcp_flex_start": True, **H100},
            {"PREEMPTIBLE_NVIDIA_H100_GPUS": 1},
            "PREEMPTIBLE_NVIDIA_H100_GPUS",
        ),
        ({"gcp_disk": 300}, {"SSD_TOTAL_GB": 250}, "SSD_TOTAL_GB"),
        ({}, {"GPUS_ALL_REGIONS": 0}, "GPUS_ALL_REGIONS"),
    ],
)
def test_doctor_and_a_launch_agree_on_the_quota(steps, sandbox, keys, quotas, short):
    sandbox.gce.quotas = quotas
    listed = google(**ONE_ZONE | keys)
    failed = re.findall(r"(?m)^failed .*: quota (\w+)", steps.run("doctor", [listed]).log)
    refused = re.findall(r"QUOTA_EXCEEDED \((\w+)\)", steps.start(listed).error)
    assert failed == refused == ([short] if short else [])


def test_our_stopped_vms_are_deleted_when_they_fill_a_quota(steps, sandbox):
    steps.started(google(), env={"GITHUB_REPOSITORY": "acme/kernels", "GITHUB_RUN_ID": "7"})
    steps.started(google(runs_on="working"))
    steps.started(google(runs_on="theirs"))
    stopped, working, theirs = sandbox.gce.vms
    lease = next(i for i in theirs.body["metadata"]["items"] if i["key"] == "provisioner-lease")
    lease["value"] = lease["value"].replace("acme/kernels", "acme/other")
    stopped.end()
    theirs.end()
    sandbox.clock.sleep(60)
    sandbox.gce.quotas = {"SSD_TOTAL_GB": 150}
    steps.started(google(runs_on="new"))
    assert [vm.has_disk for vm in (stopped, working, theirs)] == [False, True, True]


class TokenService(Service):
    """Google's tokens last so briefly here that each request renews its own."""

    def identify(self, call):
        return "token"

    def serve(self, call):
        return Answer.json(200, {"access_token": "a-short-token", "expires_in": 1})


@pytest.mark.parametrize(("failing", "status"), [(lambda n: n % 3 == 0, 0), (lambda n: True, 1)])
def test_a_failed_renewal_passes_but_credentials_that_never_worked_fail(
    steps, sandbox, clock, tmp_path, monkeypatch, failing, status
):
    service = TokenService(clock, threading.RLock(), lambda: None)
    denied = Answer.json(400, {"error": "invalid_grant", "error_description": "Try later."})
    service.fault("token", lambda *_: denied, times=None, when=lambda _: failing(len(service.log)))
    (tmp_path / "subject").write_text("a-token-of-githubs")
    credentials = identity_pool.Credentials(
        "audience", "jwt", service.url, credential_source={"file": str(tmp_path / "subject")}
    )
    monkeypatch.setattr(GceApi, "_find_credentials", lambda *_: credentials)
    result = steps.start(google(count=2))
    service.close()
    assert result.status == status, result.log
    assert len(sandbox.gce.vms) == (0 if status else 2)
    assert ("google-github-actions/auth" in result.error) == bool(status)
