"""Prints the figures of the webhook for scripts/bench. The boot takes three simulated minutes."""

import json
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

from provisioner.sandbox import Boot, FakeClock, Sandbox
from provisioner.sandbox.github_state import Job, Run
from tests.rig.scene import Scene, job
from tests.rig.steps import AMI, Steps, entry
from tests.rig.webhook import Courier, FunctionUrl


@contextmanager
def world(organization=""):
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(FakeClock()) as sandbox,
        pytest.MonkeyPatch.context() as patch,
    ):
        sandbox.ec2.add_image(AMI)
        sandbox.machines.default, sandbox.github.hourly_limit = Boot(online_after_s=180), 5000
        sandbox.github.strays_every = None  # A read that fails costs a round.
        scene = Scene(Steps(sandbox, Path(folder)))
        scene.steps.inputs["store"] = store = sandbox.s3.add_bucket()
        with closing(FunctionUrl(sandbox, store, patch, organization)) as url:
            yield scene, Courier(scene, url, patch)


def hosted_minutes_and_rerun():
    with world() as (scene, courier):
        build = job("build", "ubuntu-latest", takes_s=1800)
        run = scene.submit(build, job(needs=["build"], takes_s=1800, result="failure"))
        courier.run_until(lambda: scene.conclusion(run) == "failure", entry())
        scene.queue.rerun(run, only_failed=True)
        scene.sandbox.s3.latency_s = scene.github.latency_s = 0.05
        started, began = len(scene.github.dispatches), time.monotonic()
        while len(scene.github.dispatches) == started:
            scene.sandbox.clock.sleep(1)
        return {"hosted_minutes": courier.hosted_minutes, "rerun_s": time.monotonic() - began}


def waits_s(scene, jobs):
    launched = {
        i.tags["provisioner:runner"].split("-")[1]: i.launched_at
        for i in reversed(scene.sandbox.ec2.instances)
    }
    return [round(launched[str(each.run_id)] - each.created_at, 1) for each in jobs]


def queue_jobs(scene, run_for, *, first_s, apart_s):
    """Queues six jobs, and returns the list that will hold them. Each is cancelled later."""
    jobs = []

    def queue_one(number, at):
        run_id = run_for(number)
        jobs.append(
            Job(id=200_000 + number, run_id=run_id, labels=[f"gpu-{run_id}"], created_at=at)
        )
        scene.github.jobs.append(jobs[-1])

    def cancel_them():
        for each in jobs:
            each.status = scene.github.runs[each.run_id].status = "completed"

    for number in range(6):
        # The job counts as queued from the moment itself, though a call notices it later.
        after_s = first_s + apart_s * number
        scene.at(after_s, partial(queue_one, number, scene.sandbox.clock.now() + after_s))
    scene.at(first_s + apart_s * 6, cancel_them)
    return jobs


def use_of_the_limits(github):
    """Returns the most points in any minute, and the requests that counted, as a rate an hour."""
    calls = [call for call in github.log if call.answer]
    points = [(call.at, 1 if call.method == "GET" else 5) for call in calls]
    busiest = max(sum(n for at, n in points if 0 <= at - since < 60) for since, _ in points[::10])
    counted = sum(call.answer.status != 304 for call in calls)
    return busiest, round(counted * 3600 / (calls[-1].at - calls[0].at))


def as_an_app(scene):
    app = scene.github.app
    given = {"github_app_id": app.id, "github_app_key": app.key}
    return {"workflows": "", "repositories": "all", **given}


def among_busy_runs():
    """A job on a spot machine keeps the dispatcher awake. The others are in old runs."""
    with world("acme") as (scene, courier):
        github, names = scene.github, scene.add_repositories(199)
        for number in range(100_000, 101_000):
            now = scene.sandbox.clock.now()
            github.runs[number] = Run(repository=names[number % 199], updated_at=now)
            busy = Job(id=number, run_id=number, status="in_progress", labels=["ubuntu-latest"])
            github.jobs.append(busy)
            courier.told[number] = busy.status
        scene.submit(job(takes_s=1500))
        courier.inputs = as_an_app(scene)
        jobs = queue_jobs(scene, lambda number: 100_001 + 150 * number, first_s=41, apart_s=263)
        courier.run_until(lambda: courier.results, entry(aws_spot=True))
        return {"waits_s": waits_s(scene, jobs), "limits": use_of_the_limits(github)}


def among_quiet_repositories():
    """There is no webhook, and each repository has more old runs than one list holds."""
    with world() as (scene, _):
        del scene.steps.inputs["store"]
        names = scene.add_repositories(99, old_runs=31)

        def new_run(number):
            run = Run(repository=names[17 * number], updated_at=scene.sandbox.clock.now())
            scene.github.runs[2_000_000 + number] = run
            return 2_000_000 + number

        scene.submit(job("build", "ubuntu-latest", takes_s=600))
        jobs = queue_jobs(scene, new_run, first_s=3, apart_s=93)
        scene.dispatcher(entry(), **as_an_app(scene))
        return {
            "quiet_waits_s": waits_s(scene, jobs),
            "quiet_limits": use_of_the_limits(scene.github),
        }


print(json.dumps(hosted_minutes_and_rerun() | among_busy_runs() | among_quiet_repositories()))
