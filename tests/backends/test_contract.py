"""What holds on every back end."""

import json

import pytest

from provisioner.app.prepare import Process, prepare_survey
from provisioner.lifecycle.search import survey
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields
from provisioner.sandbox.github_state import Run
from tests.rig import grounds
from tests.rig.steps import BriskClock

pytestmark = pytest.mark.slow

ODD_LABEL = 'G_pu/1.0 ü&"x"=%2F $(id)|*'


@pytest.fixture
def clock():
    return BriskClock()


@pytest.fixture(
    params=[pytest.param(n, marks=[pytest.mark.moto] * (n == "ec2")) for n in grounds.NAMES]
)
def ground(request):
    return grounds.ground(request.param, request)


def test_the_lease_comes_back_exactly_and_stop_can_run_twice(steps, sandbox, ground, tmp_path):
    listed = ground.entry | {"runs-on": ODD_LABEL, "max-lifetime": "2h"}
    [started] = json.loads(
        steps.started(listed, env={"GITHUB_RUN_ATTEMPT": "3"}).outputs["runners"]
    )
    [runner] = sandbox.github.runners.values()

    given = Fields("Input", {"runs-on-list": json.dumps(listed), **sandbox.secrets, **steps.inputs})
    with (tmp_path / "log").open("w") as log:
        process = Process(environ=sandbox.environ | steps.env, log=Log(log), clock=sandbox.clock)
        with process.cleanup:
            found = survey(*prepare_survey(given, process)).machines
    [machine] = (machine for machine in found if machine.id == started["id"])
    assert machine.lease.fields() == {
        "schema": "1",
        "repository": "acme/kernels",
        "run": "123/3",
        "label": ODD_LABEL,
        "runner": runner.name,
        "expires": started["expires"],
        "one-job": "true",
        **({"regions": ground.regions} if ground.regions else {}),
    }
    assert machine.lease.expires.timestamp() == pytest.approx(sandbox.clock.now() + 7200, abs=300)
    for _ in range(2):
        assert steps.stop(listed).status == 0
        assert ground.leftovers() == []


@pytest.mark.parametrize("other", [{"GITHUB_RUN_ID": "124"}, {"GITHUB_REPOSITORY": "acme/other"}])
def test_stop_spares_another_run_and_another_repository(steps, ground, other):
    steps.started(ground.entry, env=other)
    steps.started(ground.entry)
    assert steps.stop(ground.entry).status == 0
    assert ground.machines() == 1
    assert steps.stop(ground.entry, env=other).status == 0
    assert ground.leftovers() == []


def test_reap_ends_what_is_over_or_expired_and_nothing_else(steps, sandbox, ground):
    sandbox.github.runs |= {1: Run(), 2: Run()}
    for run_id in sandbox.github.runs:
        steps.started(ground.entry, env={"GITHUB_RUN_ID": str(run_id)})
    assert steps.reap(ground.entry).status == 0
    assert ground.machines() == 2
    sandbox.github.runs[1].status = "completed"
    assert steps.reap(ground.entry).status == 0
    assert ground.machines() == 1
    sandbox.clock.sleep(7 * 3600)
    assert steps.reap(ground.entry).status == 0
    assert ground.machines() == 0


@pytest.mark.parametrize("after_effect", [False, True])
def test_a_launch_that_is_lost_on_the_way_makes_one_machine(steps, ground, after_effect):
    ground.spoil(ground.launching, after_effect=after_effect, times=2)
    steps.started(ground.entry)
    assert ground.machines() == 1
    is_found_instead = after_effect and not ground.repeats_safely
    assert len(ground.service.calls(ground.launching)) == (1 if is_found_instead else 3)


def test_a_start_that_fails_leaves_nothing(steps, sandbox, ground):
    sandbox.github.fault("get_runner", lambda call, proceed: None, times=None)
    result = steps.start(ground.entry | {"boot-timeout": "1m"})
    assert result.status == 1
    assert ground.leftovers() == []
    assert ground.service.calls(ground.launching)


def test_a_place_that_does_not_answer_is_not_an_empty_one(steps, ground):
    steps.started(ground.entry)
    ground.spoil(ground.listing, after_effect=False, times=None)
    for mode in ("stop", "reap"):
        result = steps.run(mode, [ground.entry])
        assert result.status == 1
        assert "could not be searched" in result.error
    assert ground.machines() == 1


def test_doctor_and_a_dry_run_make_nothing(steps, ground):
    result = steps.run("doctor", [ground.entry])
    assert result.status == 0, result.log
    assert "  1. " in steps.started(ground.entry, dry_run="true").log
    assert ground.leftovers() == []
