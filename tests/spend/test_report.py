"""The spend command and the reaper's summary."""

import csv
import io
import json
from dataclasses import replace

import pytest

from provisioner.app import spend_report
from provisioner.lifecycle.spend.report import Grouping, Spending, Total
from provisioner.model.spend import Books, Month, day_of
from provisioner.runtime.clock import SystemClock
from tests.rig.books import PRICES, charge, go_to, true_cost
from tests.rig.scene import shards
from tests.rig.steps import entry

LAST = Month.of(Month.of(SystemClock().now()).begins_at - 1)
HOUR = 3600


@pytest.fixture
def spend(cli, store):
    def spend(*flags):
        result = cli("spend", "--store", store, *flags)
        assert result.exit_code == 0, result.output
        return result.stdout

    return spend


@pytest.fixture
def last_month(sandbox, store):
    """It has $6 on-demand, and $8 of spot of which half was on each of two days."""
    first = charge("a", LAST.begins_at, 1, in_jobs_s=0.75 * HOUR, workflow="=cmd|'x'\x1b[2J")
    spot = {"market": "spot", "price": 2.0, "on_demand_price": 6.0, "repository": "acme/other"}
    second = charge("b", LAST.begins_at + 22 * HOUR, 4, is_exact=False, **spot)
    key = f"spend/{day_of(LAST.begins_at)}.jsonl"
    sandbox.s3.objects[key] = "".join(f"{json.dumps(c.as_stored())}\n" for c in (first, second))
    sandbox.s3.objects["books.json"] = Books(100, {str(LAST): 14}).as_text()
    return key


@pytest.mark.parametrize(
    ("by", "rows"),
    [
        ("Repository", {"acme/other": 8, "acme/kernels": 6}),
        ("entry", {"gpu": 14}),
        ("day", {f"{LAST}-01": 10, f"{LAST}-02": 4}),
    ],
)
def test_each_grouping_adds_up(spend, last_month, by, rows):
    found = json.loads(spend("--month", "last", "--by", by, "--json"))
    assert [(row["name"], row["usd"]) for row in found["rows"]] == list(rows.items())
    assert found["total"] == {
        "usd": 14,
        "machines": 2,
        "machine-hours": 5,
        "share-in-jobs": 0.75,
        "spot-saved-usd": 16,
    }
    assert found["notes"][0] == "Machines that may have ended sooner than they are counted: 1."


def test_a_name_stays_text(spend, last_month):
    rows = list(csv.reader(io.StringIO(spend("--month", str(LAST), "--csv"))))
    assert (rows[0][:2], rows[2][0][:6], rows[2][1]) == (["workflow", "usd"], "'=cmd|", "6.0")
    text = spend("--month", str(LAST))
    assert ("\x1b" in text, "█" in text, "list prices" in text) == (False, False, True)


@pytest.mark.parametrize(("line", "said"), [("{", "is damaged"), ('{"schema": 2}', "has schema 2")])
def test_a_record_that_cannot_be_read_is_named_and_still_counted(
    spend, sandbox, last_month, line, said
):
    first, _ = sandbox.s3.objects[last_month].splitlines()
    sandbox.s3.objects[last_month] = f"{first}\n{line}\n"
    text = " ".join(spend("--month", "last").split())
    assert f"Line 2 of s3://in-memory/{last_month} {said}" in text
    assert "$14.00 was spent" in text
    assert "(records that cannot be read) 8.00" in text


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--month", "13"], "Give a month such as"),
        (["--month", "2099-01"], "or an earlier month"),
        (["--by", "gpu"], "Give one of repository, workflow, entry, day"),
        (["--csv", "--json"], "Give one"),
        ([], "Give --store"),
    ],
)
def test_a_wrong_flag_is_named(cli, flags, said):
    result = cli("spend", *flags)
    assert (result.exit_code, said in result.output) == (2, True), result.output


def test_a_terminal_gets_bars_that_fit_and_the_projection():
    rows = {"Nightly": Total(usd=60), "CI": Total(usd=15)}
    counts = {"reserved_usd": 0, "running": 0, "inexact": 0, "unpriced": 0, "problems": []}
    found = Spending(
        month=LAST,
        by=Grouping.WORKFLOW,
        rows=rows,
        total=Total(usd=75),
        budget=100,
        projected_usd=150,
        **counts,
    )
    lines = spend_report.as_text(found, 76).splitlines()
    assert lines[0].endswith("on course for $150.00. The budget will stop launches before then.")
    assert (len(lines[3]), [line.count("█") for line in lines[3:5]]) == (76, [21, 5])
    assert "94% already" in spend_report.headline(replace(found, budget=80))


def test_the_reapers_summary_is_within_two_percent_of_the_true_cost(scene, steps, sandbox, store):
    sandbox.ec2.prices |= PRICES
    month = go_to(sandbox, 0.01)
    scene._began_at = sandbox.clock.now()
    scene.submit(*shards(3, takes_s=600))
    scene.dispatcher(entry(aws_spot=True))
    steps.started(entry(runs_on="own"))
    [runner] = sandbox.github.runners.values()
    started = sandbox.github.begin_job(runner, sandbox.run_id)
    started.started_at = sandbox.clock.now()
    sandbox.clock.sleep(900)
    sandbox.github.finish_job(runner, started)
    steps.stop(entry(runs_on="own"))
    summary = steps.reap(env={"GITHUB_STEP_SUMMARY": str(steps.summary)}).summary
    _, _, usd, machines, _, in_jobs, saved, _ = next(
        line for line in summary.splitlines() if line.startswith("| total")
    ).split("|")
    assert float(usd) == pytest.approx(true_cost(sandbox, month), rel=0.02)
    assert (int(machines), 85 <= int(in_jobs.strip(" %")) < 100) == (4, True), summary
    assert float(saved) == pytest.approx(3 * 4 * 650 / HOUR, rel=0.05)
