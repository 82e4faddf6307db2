"""Prices: shown without holding anything up, and capped."""

import json

import pytest
from click.testing import CliRunner

from provisioner.app.cli import main
from provisioner.app.evidence import keeping
from provisioner.sandbox import ec2
from provisioner.sandbox.service import Answer, reply
from tests.rig.steps import Hang, entry, leftovers, tried

pytestmark = pytest.mark.moto

DENIED = ec2.refuse("UnauthorizedOperation", status=403)


@pytest.fixture(autouse=True)
def prices(sandbox):
    sandbox.ec2.account.prices |= {"g5.xlarge": 1.006, "g5.12xlarge": 5.672}
    sandbox.ec2.market.spot_prices |= {
        ("g5.xlarge", "us-east-1a"): 0.4,
        ("g5.xlarge", "us-east-1b"): 1.2,
        ("g5.12xlarge", "us-east-1a"): 2.5,
    }


@pytest.fixture
def summarised(steps):
    return {"env": {"GITHUB_STEP_SUMMARY": str(steps.summary)}}


def test_the_summary_has_the_price_and_the_cost_so_far(steps, sandbox, summarised):
    spot = entry(aws_spot="only", aws_subnet=sandbox.ec2.subnet("us-east-1b"))
    summary = steps.started(entry(), spot, **summarised).summary
    assert "| 1.01 | 0.00 |" in summary
    assert "| 1.20 | 0.00 |" in summary
    sandbox.clock.sleep(2 * 3600)
    assert "| 1.01 | 2.01 |" in steps.stop(**summarised).summary


def test_list_has_them_too_or_says_unknown(steps, sandbox):
    steps.started(entry(), entry(aws_spot="only"))
    sandbox.ec2.fault("DescribeSpotPriceHistory", DENIED, times=None)
    env = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    listed = json.loads(CliRunner().invoke(main, ["list", "--json"], env=env).stdout)
    assert {m["market"]: m["usd-per-hour"] for m in listed} == {"on-demand": 1.006, "spot": None}
    rows = CliRunner().invoke(main, ["list"], env=env | {"COLUMNS": "200"}).stdout.splitlines()
    assert sorted(row.split()[-2:] for row in rows[1:]) == [["1.01", "0.00"], ["unknown"] * 2]


def test_a_price_that_hangs_delays_no_launch_and_no_teardown(
    steps, sandbox, summarised, monkeypatch
):
    monkeypatch.setattr(keeping, "_PRICES_WITHIN_S", 0)
    sandbox.ec2.fault("GetProducts", hang := Hang(), times=None)
    assert "| unknown | unknown |" in steps.started(entry(count=2), **summarised).summary
    assert steps.stop(**summarised).status == 0
    assert leftovers(sandbox) == []
    assert not any(call.answer for call in sandbox.ec2.calls("GetProducts"))
    hang.release.set()


def test_the_cap_passes_over_dearer_and_unpriced_offers_in_both_markets(steps, sandbox):
    subnets = [sandbox.ec2.subnet("us-east-1b"), sandbox.ec2.subnet("us-east-1a")]
    listed = entry(aws_type="g5.12xlarge, g6.xlarge, g5.xlarge", aws_spot=True, aws_subnet=subnets)
    sandbox.ec2.sell_out(market="spot")
    steps.started(listed, max_hourly_price="$1.10")
    spot, _ = (call.parameters for call in sandbox.ec2.calls("RunInstances"))
    assert tried(sandbox) == [("g5.xlarge", "spot"), ("g5.xlarge", "on-demand")]
    assert spot["SubnetId"] == subnets[1]
    assert float(spot["InstanceMarketOptions.SpotOptions.MaxPrice"]) == 1.1


def test_with_nothing_under_the_cap_start_fails_at_once_and_says_why(steps, sandbox, clock):
    began = clock.now()
    result = steps.start(entry(max_hourly_price=1, capacity_wait="1h"))
    assert "$1.006 an hour is over 'max-hourly-price' ($1)" in result.error
    sandbox.ec2.fault(
        "GetProducts", reply(Answer.json(400, {"__type": "AccessDeniedException"})), times=None
    )
    assert "Allow pricing:GetProducts" in steps.start(entry(max_hourly_price=9)).error
    assert tried(sandbox) == []
    assert sandbox.github.calls("mint") == []
    assert clock.now() == began
