"""The functions that the package's root exports, as a program calls them."""

import io
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import provisioner
from tests.rig.needs import ROOT
from tests.rig.steps import WEST, entry, leftovers


@pytest.fixture(autouse=True)
def outside_a_workflow(sandbox, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", sandbox.github.token)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "b")
    monkeypatch.delenv("GITHUB_RUN_ID")


@pytest.mark.slow
@pytest.mark.usefixtures("default_image")
@pytest.mark.moto
def test_the_manuals_example_starts_a_runner_and_leaves_nothing(sandbox, monkeypatch, capsys):
    monkeypatch.delenv("GITHUB_REPOSITORY")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1])
    [instance] = sandbox.ec2.instances
    assert capsys.readouterr().out == f"my-gpu is online on {instance.id}\n"
    assert leftovers(sandbox) == []


def test_stop_ends_only_what_it_is_given_in_whichever_region(sandbox):
    kept, ended = provisioner.start([entry(), entry(runs_on="west") | WEST])
    assert provisioner.stop([]).ended == []
    result = provisioner.stop([ended])
    assert [machine.id for machine in result.ended] == [ended.machine.id]
    assert result.registrations == [ended.runner]
    assert leftovers(sandbox) == [kept.machine.id, kept.runner]


def test_what_a_workflow_started_can_be_listed_and_stopped(steps, sandbox):
    steps.started(entry())
    steps.started(entry(), env={"GITHUB_REPOSITORY": "acme/other"})
    ours, theirs = sandbox.ec2.running
    machines = provisioner.list_machines()
    assert [machine.id for machine in machines] == [ours.id]
    provisioner.stop(machines)
    assert sandbox.ec2.running == [theirs]


def test_reap_ends_an_expired_machine_except_in_a_dry_run(steps, sandbox, clock):
    clock.sleep(-2 * 3600)  # The API has the real clock, so the machine is started in the past.
    steps.started(entry(max_lifetime="1h"))
    machine, registration = provisioner.reap(dry_run=True).verdicts
    assert machine.end
    assert registration.end
    assert len(sandbox.ec2.running) == 1
    assert provisioner.reap().problems == []
    assert leftovers(sandbox) == []


def test_bad_input_raises_before_any_call(sandbox):
    with pytest.raises(provisioner.InputError) as raised:
        provisioner.start(entry(count="many"))
    assert "'count'" in raised.value.cause
    assert sandbox.ec2.log == []


@pytest.mark.moto
def test_a_failed_start_raises_and_leaves_nothing(sandbox):
    sandbox.ec2.account.quotas["L-DB2E81BA"] = 0
    with pytest.raises(provisioner.ProvisionerError, match="No machine could be started"):
        provisioner.start(entry())
    assert leftovers(sandbox) == []


def test_it_works_on_any_thread_and_keeps_the_token_out_of_its_log(sandbox):
    log = io.StringIO()
    options = provisioner.Options(github_token=sandbox.github.token, log=log)
    with ThreadPoolExecutor() as pool:
        [runner] = pool.submit(provisioner.start, json.dumps([entry()]), options).result()
    assert runner.machine.id in log.getvalue()
    assert sandbox.github.token not in log.getvalue() + repr(options)
