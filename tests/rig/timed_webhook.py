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
def world():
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
        with closing(FunctionUrl(sandbox, store, patch)) as url:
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


def among_busy_runs():
    """A job on a spot machine keeps the dispatcher awake. The others are in old runs."""
    with world() as (scene, courier):
        github, now, waits = scene.github, scene.sandbox.clock.now, []
        for number in range(100_000, 101_000):
            github.runs[number] = Run(updated_at=now())
            busy = Job(id=number, run_id=number, status="in_progress", labels=["ubuntu-latest"])
            github.jobs.append(busy)
            courier.told[number] = busy.status
        scene.submit(job(takes_s=400))

        def queue_one(number, at):
            github.jobs.append(
                Job(
                    id=number,
                    run_id=number - 100_000,
                    labels=[f"gpu-{number - 100_000}"],
                    created_at=at,
                )
            )
            waits.append(github.jobs[-1])

        def cancel_them():
            for each in waits:
                each.status = "completed"

        for number in range(6):
            # The job counts as queued from the moment itself, though a call notices it later.
            after_s = 41 + 63 * number
            scene.at(after_s, partial(queue_one, 200_001 + 150 * number, now() + after_s))
        scene.at(420, cancel_them)
        courier.run_until(lambda: courier.results, entry(aws_spot=True))
        launched = {
            i.tags["provisioner:runner"].split("-")[1]: i.launched_at
            for i in reversed(scene.sandbox.ec2.instances)
        }
        return {
            "waits_s": [round(launched[str(each.run_id)] - each.created_at, 1) for each in waits]
        }


print(json.dumps(hosted_minutes_and_rerun() | among_busy_runs()))
