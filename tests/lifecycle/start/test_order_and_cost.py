"""The order of offers by price, the limit on a machine's cost, and what a dry run says of both."""

from datetime import datetime

import pytest

from provisioner.sandbox import ec2
from tests.rig.scene import job
from tests.rig.steps import WEST, Hang, entry, google, planned, tried

pytestmark = pytest.mark.moto

PRICE_CALLS = ("GetProducts", "DescribeSpotPriceHistory")
L40S = {"aws_type": None, "gpu": "L40S:4", "aws_spot": True}  # Two types have four of them.


@pytest.fixture(autouse=True)
def prices(sandbox):
    sandbox.ec2.account.prices |= {"g5.xlarge": 1, "g6.xlarge": 0.8}
    sandbox.ec2.account.prices |= {"g6e.12xlarge": 10, "g6e.24xlarge": 15}
    sandbox.ec2.account.regional_prices["us-west-2", "g5.xlarge"] = 0.9
    sandbox.ec2.market.spot_prices |= {
        ("g5.xlarge", "us-east-1a"): 0.4,
        ("g5.xlarge", "us-east-1b"): 0.5,
        ("g6.xlarge", "us-east-1a"): 1.9,
        ("g6e.12xlarge", "us-east-1a"): 11,
        ("g6e.24xlarge", "us-east-1a"): 12,
    }


def test_price_order_spans_types_markets_regions_and_clouds(steps, sandbox):
    sandbox.gce.prices.spot_history["g2-standard-4"] = [0.1, 0.6]
    in_google = {"gcp-type": "g2-standard-4", "gcp-project": "acme-ci", "gcp-zone": "us-central1-a"}
    fallback = [WEST | {"aws-type": "g5.xlarge", "aws-spot": False}, in_google | {"gcp-spot": True}]
    listed = entry(aws_type="g6.xlarge,g5.xlarge", aws_spot=True, fallback=fallback)
    result = steps.started(listed | {"offer-order": "Price"}, dry_run="true")
    assert planned(result) == [
        "g5.xlarge spot us-east-1",
        "g2-standard-4 spot us-central1-a",
        "g6.xlarge on-demand us-east-1",
        "g5.xlarge on-demand us-west-2",
        "g5.xlarge on-demand us-east-1",
        "g6.xlarge spot us-east-1",
        "g2-standard-4 on-demand us-central1-a",
    ]
    assert "Offers with no price are tried last. Google lists none" in result.warnings
    steps.started(listed | {"offer-order": "price"})
    assert tried(sandbox) == [("g5.xlarge", "spot")]


def test_the_users_own_order_is_kept_and_reads_no_price(steps, sandbox):
    sandbox.ec2.sell_out()
    steps.start(entry(aws_type="g6.xlarge,g5.xlarge", aws_spot=True))
    assert tried(sandbox) == [
        (t, m) for m in ("spot", "on-demand") for t in ("g6.xlarge", "g5.xlarge")
    ]
    assert not any(map(sandbox.ec2.calls, PRICE_CALLS))


def test_after_a_refusal_dear_spot_comes_after_cheaper_on_demand(steps, sandbox):
    sandbox.ec2.sell_out()
    steps.start(entry(**L40S))
    assert tried(sandbox) == [
        ("g6e.12xlarge", "spot"),
        ("g6e.12xlarge", "on-demand"),
        ("g6e.24xlarge", "spot"),
        ("g6e.24xlarge", "on-demand"),
    ]
    operations = [call.operation for call in sandbox.ec2.log]
    assert not set(PRICE_CALLS) & set(operations[: operations.index("RunInstances")])


@pytest.mark.parametrize("operation", PRICE_CALLS)
@pytest.mark.parametrize("is_late", [False, True])
def test_with_unknown_prices_spot_stays_first(steps, sandbox, monkeypatch, operation, is_late):
    monkeypatch.setattr("provisioner.lifecycle.supply.offers._PRICES_WITHIN_S", 0.3)
    hang, denied = Hang(), ec2.refuse("UnauthorizedOperation", status=403)
    sandbox.ec2.fault(operation, hang if is_late else denied, times=None)
    sandbox.ec2.sell_out()
    steps.start(entry(**L40S))
    hang.release.set()
    assert [market for _, market in tried(sandbox)] == ["spot", "spot", "on-demand", "on-demand"]


def lifetime_s(instance):
    expires = datetime.strptime(instance.tags["provisioner:expires"], "%Y-%m-%dT%H:%M:%S%z")
    return pytest.approx(expires.timestamp() - instance.launched_at, abs=2)


def test_max_cost_shortens_the_life_to_what_it_buys_and_says_so(steps, sandbox):
    result = steps.started(entry(max_cost="$2.50"), env={"GITHUB_STEP_SUMMARY": str(steps.summary)})
    [instance] = sandbox.ec2.running
    assert lifetime_s(instance) == 9000
    assert "\nLIFETIME_S=9000\n" in instance.script
    assert "ends after 2h30m, which is what 'max-cost' ($2.5) buys" in result.log
    assert "ends after 2h30m" in result.summary


def test_a_spot_machine_is_budgeted_for_its_dearest_zone_and_capped(steps, sandbox):
    steps.started(entry(aws_spot="only", max_cost=1.1))
    [instance] = sandbox.ec2.running
    assert lifetime_s(instance) == 7200
    assert instance.parameters["InstanceMarketOptions.SpotOptions.MaxPrice"] == "0.5500"


@pytest.mark.parametrize(
    ("keys", "lasts_s"), [({"max_cost": 99}, 23400), ({"max_cost": 0.1, "max_lifetime": "5m"}, 300)]
)
def test_a_life_that_the_sum_covers_is_left(steps, sandbox, keys, lasts_s):
    assert "max-cost" not in steps.started(entry(**keys)).log
    assert lifetime_s(sandbox.ec2.running[0]) == lasts_s


def test_an_offer_with_no_price_or_under_ten_minutes_is_passed_over(steps, sandbox):
    result = steps.started(entry(aws_type="g4dn.xlarge,g5.xlarge,g6.xlarge", max_cost=0.15))
    assert tried(sandbox) == [("g6.xlarge", "on-demand")]
    assert "its price is unknown, and 'max-cost' is set" in result.log
    assert "$1 an hour leaves 9m, under 10 minutes, within 'max-cost' ($0.15)" in result.log


def test_a_dry_run_gives_the_most_that_the_start_could_cost(steps, sandbox):
    sandbox.ec2.account.quotas["L-3819A6DF"] = 4
    listed = [entry(aws_spot=True, count=2), entry(aws_type="g6e.12xlarge", max_cost=20)]
    lines = [
        " ".join(line.split()) for line in steps.started(*listed, dry_run="true").log.splitlines()
    ]
    assert "1. g5.xlarge 1 x A10G 4 16 GB us-east-1 spot 0.40 no: 4 of 8 vCPUs 6h30m" in lines
    assert "1. g6e.12xlarge 4 x L40S 48 384 GB us-east-1 on-demand 10.00 yes 2h" in lines
    assert lines[-2].startswith("This start could cost at most $33.00 ")
    unpriced = steps.started(entry(aws_type="g5.xlarge,g4dn.xlarge"), dry_run="true")
    assert "The most that this start could cost is unknown" in unpriced.log


def test_the_summary_gives_a_total(steps, sandbox):
    steps.started(entry(), entry(aws_type="g6.xlarge"), entry(aws_type="g4dn.xlarge"))
    sandbox.clock.sleep(2 * 3600)
    summary = steps.stop(env={"GITHUB_STEP_SUMMARY": str(steps.summary)}).summary
    assert "**Total so far:** 3.60 USD, without 1 of 3 machines, whose price is unknown." in summary


def test_machines_are_tagged_with_their_workflow_if_there_is_room(steps, sandbox):
    full = entry(tags={f"t{number}": "x" for number in range(42)})
    steps.started(entry(), google(), full, env={"GITHUB_WORKFLOW": "Nightly: CUDA\t12"})
    tags = [instance.tags.get("provisioner:workflow", "") for instance in sandbox.ec2.running]
    assert sorted(tags) == ["", "Nightly: CUDA12"]
    assert sandbox.gce.vms[0].body["labels"]["provisioner-workflow"] == "nightly--cuda12"


def test_a_served_machine_is_tagged_with_its_jobs_workflow(scene, steps, sandbox):
    steps.env["GITHUB_WORKFLOW"] = "The dispatcher"
    scene.submit(job(takes_s=0))
    scene.dispatcher(entry())
    assert sandbox.ec2.instances[0].tags["provisioner:workflow"] == "CI"
