"""What the budget lets through. A machine of 40 minutes reserves an hour, which is $6."""

import json
import math

import pytest

from provisioner.errors import InputError, NoAnswer
from provisioner.inputs.account import read_budget
from provisioner.model.spend import Month
from provisioner.runtime.text.fields import Fields
from tests.rig.books import PRICES, books_of, go_to
from tests.rig.memory_cluster import IN_THE_CLUSTER, MemoryCluster
from tests.rig.scene import job
from tests.rig.steps import entry, leftovers


@pytest.fixture(autouse=True)
def month(sandbox, store):
    sandbox.ec2.prices |= PRICES
    return go_to(sandbox, 10)


def short(**keys):
    return entry(max_lifetime="40m", **keys)


def use(steps, minutes, **inputs):
    steps.started(short(), **inputs)
    steps.sandbox.clock.sleep(minutes * 60)
    return steps.stop(short())


@pytest.mark.parametrize(
    ("typed", "usd"),
    [
        ("500", 500),
        (" $1,500.50\n", 1500.5),
        ("2 000 USD", 2000),
        ("0", 0),
        ("None", math.inf),
        ("", None),
    ],
)
def test_the_budget_is_read_as_people_type_it(typed, usd):
    assert read_budget(Fields("Input", {"monthly-budget": typed})) == usd


@pytest.mark.parametrize("typed", ["-5", "1.000", "1,5", "5k", "€500", "nan", "1e9", "9" * 20])
def test_an_unclear_sum_is_refused(typed):
    with pytest.raises(InputError, match="Give US dollars for the month"):
        read_budget(Fields("Input", {"monthly-budget": typed}))


def test_a_budget_needs_a_store(steps, sandbox):
    assert (
        "'monthly-budget' needs 'store'" in steps.start(short(), monthly_budget="9", store="").error
    )
    assert sandbox.ec2.tried == []


def test_a_machine_is_recorded_with_no_budget_and_settled_by_stop(steps, sandbox, month):
    steps.started(short())
    [reserved] = books_of(sandbox).reserved.values()
    assert reserved.most_in(month) == pytest.approx(6, abs=0.01)
    sandbox.clock.sleep(1800)
    assert steps.stop(short(), dry_run="true").status == 0
    assert books_of(sandbox).settled == {}
    assert steps.stop(short()).warnings == ""
    books = books_of(sandbox)
    assert (books.reserved, books.settled) == ({}, {str(month): pytest.approx(3, abs=0.05)})


def test_a_spent_month_says_what_went_on_what_and_a_step_with_no_budget_is_held_to_it(
    steps, sandbox, month
):
    use(steps, 30, monthly_budget="8", env={"GITHUB_WORKFLOW": "Nightly"})
    began_at = sandbox.clock.now()
    result = steps.start(short(capacity_wait="1h"))
    assert (result.status, len(sandbox.ec2.instances), leftovers(sandbox)) == (1, 1, [])
    assert sandbox.clock.now() - began_at < 60
    for said in (
        f"{month} has $",
        "of $8.00 is spent, $3.0",
        "on 'Nightly'",
        "raise 'monthly-budget'",
    ):
        assert said in result.error
    steps.started(short(), monthly_budget="none")
    assert books_of(sandbox).budget is None


def test_a_reservation_over_the_whole_budget_names_the_two_keys(steps):
    error = steps.start(entry(capacity_wait="1h"), monthly_budget="20").error
    assert "over the whole monthly budget of $20.00" in error
    assert "Lower 'max-lifetime' or set 'max-cost'" in error


def test_a_running_machines_reservation_is_a_shortage(steps):
    steps.started(short(), monthly_budget="10")
    error = steps.start(short(capacity_wait="5m")).error
    assert "within 5m" in error
    assert "running machines hold $6.00 of the budget" in error


def test_serve_runs_jobs_in_the_waves_that_the_budget_allows(scene, sandbox):
    runs = [scene.submit(job(takes_s=300)) for _ in range(4)]
    assert scene.dispatcher(short(capacity_wait="1m"), monthly_budget="15").status == 0
    assert set(map(scene.conclusion, runs)) == {"success"}
    assert (scene.peak, books_of(sandbox).reserved) == (2, {})


def test_serve_gives_up_once_the_month_is_spent(scene, steps, sandbox):
    use(steps, 30, monthly_budget="8")
    run = scene.submit(job())
    assert "of $8.00 is spent" in scene.dispatcher(short()).warnings
    assert (scene.conclusion(run), len(sandbox.ec2.instances)) == ("cancelled", 1)


def test_a_cluster_is_still_tried(steps, sandbox, monkeypatch):
    cluster = MemoryCluster(sandbox, monkeypatch)
    steps.started(short(fallback=[IN_THE_CLUSTER]), monthly_budget="0")
    assert (len(cluster.running), sandbox.ec2.instances) == (1, [])


def test_an_unpriced_offer_is_passed_over_only_under_a_budget(steps, sandbox):
    both = short(aws_type=["g6.xlarge", "g5.xlarge"])
    steps.started(both)
    assert "its price is unknown" in steps.started(both, monthly_budget="100").log
    assert [name for name, _ in sandbox.ec2.tried] == ["g6.xlarge", "g5.xlarge"]


def test_a_refusal_frees_its_reservation_and_spot_reserves_the_on_demand_price(steps, sandbox):
    sandbox.ec2.sell_out()
    assert steps.start(short(aws_spot=True), monthly_budget="7").status == 1
    assert (len(sandbox.ec2.tried), books_of(sandbox).reserved) == (2, {})
    sandbox.ec2.restock()
    steps.started(short(aws_spot=True))
    [reserved] = books_of(sandbox).reserved.values()
    assert (reserved.price, reserved.highest_price) == (2, 6)


def test_an_unanswered_launch_counts_until_a_late_listing_lacks_it(
    steps, sandbox, monkeypatch, month
):
    def silent(offer, payload):
        payload()
        raise NoAnswer("No answer.")

    monkeypatch.setattr(sandbox.ec2, "launch", silent)
    assert steps.start(short(), monthly_budget="100").status == 1
    for pause_s, reserved in ((600, 1), (1260, 0)):
        sandbox.clock.sleep(pause_s)
        steps.reap()
        assert len(books_of(sandbox).reserved) == reserved
    assert 3.1 < books_of(sandbox).settled[str(month)] < 4


def test_a_machine_reserves_in_each_month_that_it_can_touch(steps, sandbox):
    month = go_to(sandbox, -10 / 1440)
    steps.started(short(count=2), monthly_budget="11")
    assert "running machines hold $10.0" in steps.start(short()).error
    sandbox.clock.sleep(1800)
    steps.stop(short())
    before = Month.of(month.begins_at - 1)
    assert books_of(sandbox).settled == pytest.approx({str(before): 2, str(month): 4}, abs=0.3)


@pytest.mark.parametrize(("budget", "launches"), [("100", 0), ("", 0), ("none", 1)])
def test_with_the_store_down_only_a_step_that_has_no_budget_launches(
    steps, sandbox, budget, launches
):
    sandbox.s3.error = NoAnswer("The store is down.")
    result = steps.start(short(), monthly_budget=budget)
    assert len(sandbox.ec2.instances) == launches
    assert "The store is down." in (result.warnings if launches else result.error)
    stopped = steps.stop(short())
    assert (stopped.status, leftovers(sandbox)) == (0, [])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"schema": 2}, "has schema 2, which needs a newer"),
        ({"settled": {"2027-01": -1}}, "is damaged"),
        ({"reserved": [{}]}, "is damaged"),
    ],
)
def test_books_that_cannot_be_read_are_named_and_left_as_they_are(steps, sandbox, change, said):
    use(steps, 1, monthly_budget="100")
    text = sandbox.s3.objects["books.json"] = json.dumps(
        json.loads(sandbox.s3.objects["books.json"]) | change
    )
    assert f"s3://in-memory/books.json {said}" in steps.start(short()).error
    assert (len(sandbox.ec2.instances), sandbox.s3.objects["books.json"]) == (1, text)


def test_summaries_warn_from_four_fifths(steps):
    env = {"GITHUB_STEP_SUMMARY": str(steps.summary)}
    steps.env |= env
    steps.started(short(count=4), monthly_budget="25")
    steps.sandbox.clock.sleep(48 * 60)
    assert "of the budget" not in steps.reap(dry_run="true").warnings
    steps.sandbox.clock.sleep(180)
    assert "% of the budget for " in steps.stop(short()).summary
