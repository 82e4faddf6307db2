"""The books against a real S3 service and the two clouds' stand-ins, and the stack's function."""

import re
import time
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import yaml

from provisioner.backends.ec2 import backstop
from provisioner.model.lease import FIELDS
from provisioner.model.spend import Books
from provisioner.runtime.clock import parse_timestamp
from provisioner.sandbox.ec2 import refuse
from provisioner.sandbox.service import lose_reply
from tests.rig import iam
from tests.rig.bystanders import add_bystanders
from tests.rig.minio import BUCKET
from tests.rig.needs import ROOT
from tests.rig.steps import WEST, BriskClock, entry, google, in_region

pytestmark = [pytest.mark.slow, pytest.mark.moto]

TEMPLATE = yaml.safe_load((ROOT / "iam/github-oidc-role.yml").read_text())


@pytest.fixture
def clock():
    return BriskClock()


@pytest.fixture(autouse=True)
def prices(sandbox):
    sandbox.ec2.account.prices["g5.xlarge"] = 6
    sandbox.ec2.market.spot_prices |= {("g5.xlarge", f"us-east-1{zone}"): 2 for zone in "abcdef"}


def books_in(sandbox, store):
    return Books.read(sandbox.s3.read(f"http://s3/{store[5:]}/books.json"))


def test_processes_that_compete_in_a_real_service_get_only_what_the_budget_has(
    steps, sandbox, minio, with_the_role
):
    listed = entry(max_lifetime="40m")
    starts = [steps.spawn("start", listed, monthly_budget="20") for _ in range(5)]
    statuses = sorted(steps.finish(process).status for process in starts)
    books = Books.read(minio.s3.get_object(Bucket=BUCKET, Key="books.json")["Body"].read().decode())
    # A machine that is launched just before a month's end reserves in two, and so more fit.
    fits = (
        3
        if all(len(list(c.months())) == 1 for c in books.reserved.values())
        else len(books.reserved)
    )
    assert (statuses.count(0), len(books.reserved), len(sandbox.ec2.instances)) == (fits,) * 3


def test_the_check_is_two_calls_and_a_lost_reply_counts_once(steps, sandbox, store):
    steps.started(entry(), monthly_budget="1000")
    sandbox.s3.log.clear()
    steps.started(entry())
    assert [call.operation for call in sandbox.s3.log if "Object" in call.operation] == [
        "GetObject",
        "PutObject",
    ]
    sandbox.s3.fault("PutObject", lose_reply)
    steps.started(entry())
    assert len(books_in(sandbox, store).reserved) == 3
    sandbox.s3.fault("PutObject", lose_reply, when=lambda call: call.path.endswith("jsonl"))
    sandbox.s3.fault("PutObject", lose_reply, when=lambda call: call.path.endswith("books.json"))
    assert steps.stop(entry()).warnings == ""
    assert sum(books_in(sandbox, store).settled.values()) == pytest.approx(3 * 0.1, abs=0.05)


def test_spot_reserves_its_maximum_and_is_settled_at_its_highest_price(steps, sandbox, store):
    listed = entry(aws_spot="only", max_hourly_price=4)
    steps.started(listed, monthly_budget="1000")
    assert [c.highest_price for c in books_in(sandbox, store).reserved.values()] == [4]
    launched_at = sandbox.clock.now()
    sandbox.clock.sleep(3600)
    sandbox.ec2.market.spot_prices = dict.fromkeys(sandbox.ec2.market.spot_prices, 3)
    steps.stop(listed)
    assert sum(books_in(sandbox, store).settled.values()) == pytest.approx(3, abs=0.05)
    asked = sandbox.ec2.calls("DescribeSpotPriceHistory")[-1].parameters["StartTime"]
    assert parse_timestamp(asked) <= launched_at


def test_compute_engine_is_held_to_the_same_books(steps, sandbox, store):
    for part, usd in (
        ("G2 Instance Core", 0.025),
        ("G2 Instance Ram", 0.003),
        ("Nvidia L4 GPU", 0.56),
    ):
        sandbox.gce.prices.add_sku(f"{part} running in Americas", usd)
    assert "over the whole monthly budget" in steps.start(google(), monthly_budget="1").error
    steps.started(google(), monthly_budget="100")
    sandbox.clock.sleep(3600)
    steps.stop(google())
    books = books_in(sandbox, store)
    assert (len(sandbox.gce.calls("insert")), books.reserved) == (1, {})
    assert sum(books.settled.values()) == pytest.approx(4 * 0.025 + 16 * 0.003 + 0.56, rel=0.02)


def test_the_template_has_the_functions_source_and_runs_it_often_enough():
    resources = TEMPLATE["Resources"]
    function = resources["BackstopFunction"]["Properties"]
    assert function["Code"]["ZipFile"] == Path(backstop.__file__).read_text(), (
        "Run scripts.write_template."
    )
    every_s = 60 * int(
        re.findall("[0-9]+", resources["BackstopSchedule"]["Properties"]["ScheduleExpression"])[0]
    )
    assert backstop.GRACE_S + every_s + function["Timeout"] <= 900
    assert backstop.FIELDS == FIELDS


@pytest.fixture
def run_the_function(sandbox, monkeypatch):
    """It runs with only the rights of its role."""

    def run(after_s, organization=""):
        own = "" if organization else "Acme/Kernels"
        role = iam.deployed_role(TEMPLATE, "BackstopRole", Subjects="repo:a/b:c", Repository=own)
        iam.enforce(role["Policies"][0]["PolicyDocument"], sandbox)
        given = {
            "REPOSITORY": own,
            "ORGANIZATION": organization,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        for name, value in (
            given | {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
        ).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
        monkeypatch.setattr(backstop, "time", SimpleNamespace(time=lambda: time.time() + after_s))
        backstop.handler({}, None)
        return role["Policies"][0]["PolicyDocument"]

    return run


def test_the_function_ends_expired_machines_in_every_region_and_nothing_else(
    steps, sandbox, run_the_function
):
    add_bystanders(steps, sandbox)
    steps.started(entry(max_lifetime="10m"), env={"GITHUB_REPOSITORY": "acme/other"})
    steps.started(entry(max_lifetime="10m"))
    sandbox.ec2.moto().create_tags([sandbox.ec2.running[-1].id], {"provisioner:expires": "soon"})
    steps.started(entry(max_lifetime="2h"))
    steps.started(entry(max_lifetime="10m"), entry(max_lifetime="10m") | WEST)
    doomed = {machine.id for machine in sandbox.ec2.running[-2:]}
    before = {machine.id for machine in sandbox.ec2.running}
    policy = run_the_function(after_s=900)
    assert before - {machine.id for machine in sandbox.ec2.running} == doomed
    for tags in ({}, {"schema": "1", "expires": "x", "repository": "acme/other"}):
        context = {f"aws:ResourceTag/provisioner:{name}": value for name, value in tags.items()}
        assert not iam.permits(
            policy, iam.Question("ec2:TerminateInstances", iam.ec2_arn("instance/i-1"), context)
        )


def test_an_organizations_function_ends_only_its_own(steps, sandbox, run_the_function):
    for name in ("acme/other", "acme2/kernels"):
        steps.started(entry(max_lifetime="10m"), env={"GITHUB_REPOSITORY": name})
    run_the_function(after_s=900, organization="Acme")
    assert [i.tags["provisioner:repository"] for i in sandbox.ec2.running] == ["acme2/kernels"]


def test_one_regions_fault_and_one_protected_machine_hold_up_no_other(
    steps, sandbox, run_the_function
):
    steps.started(entry(max_lifetime="10m", count=2))
    first = sandbox.ec2.running[0].id
    sandbox.ec2.fault(
        "DescribeInstances", refuse("AuthFailure"), times=None, when=in_region("us-west-2")
    )
    sandbox.ec2.fault(
        "TerminateInstances",
        refuse("OperationNotPermitted"),
        when=lambda call: first in call.parameters.values(),
    )
    with pytest.raises(RuntimeError, match=f"(?=.*us-west-2)(?=.*{first})"):
        run_the_function(after_s=900)
    assert [machine.id for machine in sandbox.ec2.running] == [first]
