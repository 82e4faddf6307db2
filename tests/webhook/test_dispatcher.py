"""A dispatcher that the webhook starts, in simulated time."""

import json
import os
import random

import pytest

from provisioner.sandbox.github import refuse
from provisioner.sandbox.service import Answer, reply
from tests.rig.scene import job, shards
from tests.rig.steps import entry, leftovers
from tests.rig.webhook import Courier

pytestmark = [pytest.mark.slow, pytest.mark.moto]


@pytest.fixture
def courier(scene, url, monkeypatch):
    return Courier(scene, url, monkeypatch)


def is_over(scene, *runs):
    return lambda: all(scene.github.runs[run].status == "completed" for run in runs)


def build_and_test(scene, **test):
    return scene.submit(job("build", "ubuntu-latest", takes_s=1800), job(needs=["build"], **test))


def test_it_is_there_for_the_launch_and_the_end_and_not_for_the_build_or_the_job(
    scene, courier, sandbox, store
):
    sandbox.ec2.account.prices["g5.xlarge"] = 6
    run = build_and_test(scene, takes_s=1800)
    courier.run_until(is_over(scene, run), entry())
    assert (scene.conclusion(run), leftovers(sandbox)) == ("success", [])
    assert ([result.status for result in courier.results], scene.waited_s(run) < 70) == (
        [0, 0],
        True,
    )
    assert courier.hosted_minutes <= 4
    objects = sandbox.s3.moto.get_bucket(store[5:]).keys
    assert not any(key.startswith("notes/") for key in objects)
    assert sum(json.loads(objects["books.json"].value)["settled"].values()) == pytest.approx(
        3.1, abs=0.1
    )


def test_a_rerun_and_an_approval_each_wake_it(scene, courier):
    run = scene.submit(
        job(takes_s=5, result="failure"), job("deploy", takes_s=5, needs_approval=True)
    )
    courier.run_until(lambda: False, entry(), within_s=400)
    assert scene.queue.job(run, "deploy").status == "waiting"
    scene.queue.approve(run)
    courier.run_until(is_over(scene, run), entry(), within_s=300)
    assert scene.conclusion(run) == "failure"
    scene.queue.rerun(run, only_failed=True)
    courier.run_until(is_over(scene, run), entry(), within_s=300)
    assert (scene.queue.job(run, "test").attempt, scene.waited_s(run) < 100) == (2, True)


def test_it_stays_for_a_spot_machine_and_runs_its_job_again(scene, courier, sandbox):
    run = scene.submit(job(takes_s=200))

    def take_back():
        sandbox.machines.give_notice(scene.queue.job(run, "test").runner_name, taken_back_after_s=5)

    scene.at(200, take_back)
    courier.run_until(
        lambda: scene.conclusion(run) == "success", entry(aws_spot=True), within_s=900
    )
    assert (scene.conclusion(run), sandbox.github.runs[run].attempt) == ("success", 2)


@pytest.mark.parametrize("call", [0, 1], ids=["as it gives up the marker", "after its last look"])
def test_a_job_that_is_queued_as_it_leaves_is_not_missed(scene, courier, sandbox, call):
    runs, is_leaving = [], []

    def queue_a_job(_, proceed):
        answer = proceed() if call else None
        runs.append(scene.submit(job(takes_s=5)))
        courier.deliver()
        return answer or proceed()

    def gives_up_the_marker(put):
        is_leaving.extend([True] * (b'"awake-until": 0' in put.body))
        return bool(is_leaving) and not call

    sandbox.s3.fault("PutObject", queue_a_job, when=gives_up_the_marker)
    sandbox.s3.fault("ListObjectsV2", queue_a_job, when=lambda _: bool(is_leaving and call))
    courier.run_a_dispatcher(entry())
    courier.run_until(is_over(scene, *runs), entry(), within_s=300)
    assert [scene.conclusion(run) for run in runs] == ["success"]
    assert len(courier.results) == 1 + call


@pytest.mark.parametrize("trouble", ["no deliveries", "a dead token", "no store"])
def test_without_a_webhook_that_works_it_stays_as_it_always_did(
    scene, url, sandbox, monkeypatch, trouble
):
    courier = Courier(scene, url, monkeypatch, lambda: [0] * (trouble != "no deliveries"))
    if trouble == "a dead token":
        sandbox.github.fault("dispatch", refuse(401, "Bad credentials"), times=None)
        scene.submit(job(takes_s=5))
    sandbox.clock.sleep(900)
    if trouble == "no store":
        courier.fate = list
        scene.steps.inputs["monthly-budget"] = "none"
        sandbox.s3.fault(
            "*", reply(Answer(403, b"<Error><Code>AccessDenied</Code></Error>")), times=None
        )
    run = scene.submit(job("build", "ubuntu-latest", takes_s=120), job(needs=["build"], takes_s=5))
    courier.run_a_dispatcher(entry())
    assert (scene.conclusion(run), leftovers(sandbox)) == ("success", [])


@pytest.mark.parametrize("seed", range(int(os.environ.get("STATE_MACHINE_SEEDS", 3))))
def test_deliveries_that_are_lost_late_and_doubled_cost_only_time(
    scene, url, sandbox, monkeypatch, seed
):
    draw = random.Random(seed)
    courier = Courier(
        scene, url, monkeypatch, lambda: draw.choice([[], [0], [0], [0, 0], [40], [0, 200]])
    )
    runs = []
    for _ in range(3):
        specs = [job("build", "ubuntu-latest", takes_s=draw.choice([5, 150]))]
        specs += shards(2, needs=["build"], takes_s=draw.choice([5, 120]))
        scene.at(draw.uniform(0, 300), lambda specs=specs: runs.append(scene.submit(*specs)))
    for _ in range(4):
        courier.run_until(lambda: False, entry(max_machines=3), within_s=500)
        courier.run_a_dispatcher(entry(max_machines=3))  # This is the schedule's.
        if len(runs) == 3 and is_over(scene, *runs)() and not leftovers(sandbox):
            break
    assert [scene.conclusion(run) for run in runs] == ["success"] * 3
    assert (len(sandbox.ec2.instances), scene.peak <= 3, leftovers(sandbox)) == (6, True, [])
    assert {result.status for result in courier.results} == {0}


@pytest.fixture
def of_an_organization(scene, courier, url):
    os.environ["ORGANIZATION"], courier.inputs = "acme", {"workflows": "", "repositories": "all"}
    url.deliver({}, "ping")
    return scene.add_repositories(40)


def test_a_note_sends_it_to_one_repository_of_many(scene, courier, sandbox, of_an_organization):
    run = scene.submit(job(takes_s=600), repository=of_an_organization[7])
    courier.run_until(is_over(scene, run), entry())
    assert (scene.conclusion(run), scene.waited_s(run) < 70) == ("success", True)
    assert (courier.hosted_minutes <= 4, leftovers(sandbox)) == (True, [])


@pytest.mark.parametrize("is_woken_by_a_note", [False, True])
def test_a_lost_delivery_is_made_good_within_the_hour(
    scene, courier, sandbox, of_an_organization, is_woken_by_a_note
):
    courier.run_a_dispatcher(entry())
    courier.fate = list
    runs = [scene.submit(job(takes_s=5), repository=name) for name in of_an_organization[::8]]
    sandbox.clock.sleep(3600 if is_woken_by_a_note else 60)
    courier.fate = lambda: [0]
    if is_woken_by_a_note:
        scene.submit(job(takes_s=5))
    courier.run_a_dispatcher(entry())
    assert "queued" not in [scene.conclusion(run) for run in runs]


def test_one_repositorys_hook_is_not_trusted_for_the_others(scene, courier, steps):
    courier.inputs, courier.fate = {"workflows": "", "repositories": "all"}, list
    specs = job("build", "ubuntu-latest", takes_s=120), job(needs=["build"], takes_s=5)
    run = scene.submit(*specs, repository=scene.add_repositories(1)[0])
    courier.run_a_dispatcher(entry())
    assert scene.conclusion(run) == "success"
    assert "only of one repository" in steps.run("doctor", [entry()], repositories="all").log
