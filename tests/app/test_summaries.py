"""The summaries of doctor and reap, and the table of refusals, as Markdown renders them."""

import re

import pytest
from markdown_it import MarkdownIt

from provisioner.sandbox import ec2, github_state
from tests.rig.scene import job
from tests.rig.steps import entry


@pytest.fixture(autouse=True)
def _in_a_job(steps):
    steps.env["GITHUB_STEP_SUMMARY"] = str(steps.summary)


def rows_of(summary):
    html = MarkdownIt().enable("table").render(summary)
    return [re.findall("<t[hd]>(.*?)</t", row) for row in re.findall("(?s)<tr>.*?</tr>", html)]


@pytest.mark.moto
def test_the_refusals_are_a_table_with_the_advice_after_it(steps, sandbox):
    sandbox.ec2.sell_out(market="spot")
    sandbox.ec2.fault("RunInstances", ec2.refuse("Odd", "a | *b*  <i>"), times=None)
    summary = steps.start(entry(aws_spot=True)).summary
    assert rows_of(summary)[:3] == [
        ["Type", "Market", "Where", "Why"],
        ["g5.xlarge", "spot", "us-east-1", "InsufficientInstanceCapacity"],
        ["g5.xlarge", "on-demand", "us-east-1", "Odd: a | *b* &lt;i&gt;"],
    ]
    assert "|\n\nNext: " in summary


def test_serve_gives_its_refusals_once_in_the_log_and_once_in_the_summary(scene, sandbox):
    sandbox.ec2.sell_out()
    result = scene.companion(job(), capacity_wait="1m")
    assert result.log.count("WHERE") == 1
    assert rows_of(result.summary).count(["Type", "Market", "Where", "Why"]) == 1


@pytest.mark.moto
def test_doctor_lists_each_check_with_its_fix(steps, sandbox):
    sandbox.ec2.account.quotas["L-DB2E81BA"] = 0
    result = steps.run("doctor", [entry()])
    assert result.summary.startswith("### provisioner doctor: failed")
    heads, *rows = rows_of(result.summary)
    assert heads == ["Result", "Check", "Found", "Fix"]
    [failed] = (row for row in rows if row[0] != "ok")
    assert failed[2] == "0 vCPUs, and 4 are needed"
    assert "--quota-code L-DB2E81BA" in failed[3]


def test_reap_lists_what_it_ended_before_what_it_spared(steps, sandbox):
    assert "No leased machine was found." in steps.reap().summary
    for run, status in ((7, "in_progress"), (8, "completed")):
        steps.started(entry(), env={"GITHUB_RUN_ID": str(run)})
        sandbox.github.runs[run] = github_state.Run(status=status)
    assert "dry run" in steps.reap(dry_run="true").summary
    working, finished = sandbox.ec2.instances
    rows = [(row[0], row[1].split()[0]) for row in rows_of(steps.reap().summary)[1:]]
    assert rows[0] == ("end", finished.id)
    assert rows[-1] == ("spare", working.id)


@pytest.mark.parametrize("mode", ["doctor", "reap"])
@pytest.mark.moto
def test_bad_input_is_in_the_summary_and_an_unwritable_one_only_warns(steps, mode):
    assert "**Why:** Input 'aws-region' is 'mars'" in steps.run(mode, [], aws_region="mars").summary
    result = steps.run(mode, [], env={"GITHUB_STEP_SUMMARY": "/"})
    assert result.status == 0
    assert "The summary could not be written" in result.warnings
