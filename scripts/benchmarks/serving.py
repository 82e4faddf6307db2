"""How soon serve launches for a queued job, and what an hour in a busy repository costs it."""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.common import ACTION, IMAGE, Figure, speed_up_listings, step_environ
from benchmarks.shared_clock import SharedClock
from provisioner.sandbox import Boot, JobSpec, Sandbox
from provisioner.sandbox.service import Call

SAMPLES, LATENCY_S = 10, 0.05
RUNS, JOBS, BURST_AT_S = 100, 256, 1200
G_QUOTA = "L-DB2E81BA"
ON_A_SHARED_CLOCK = """
import os, sys
from benchmarks.shared_clock import SharedClock
from provisioner.app.action import run_action
from provisioner.app.prepare import Process
from provisioner.runtime.log import Log

run_action(Process(environ=os.environ, log=Log(sys.stderr), clock=SharedClock(sys.argv[1])))
print(open("/proc/self/status").read())
"""


def _environ(sandbox: Sandbox, **inputs: str) -> dict[str, str]:
    sandbox.ec2.add_image(IMAGE)
    sandbox.ec2.account.quotas[G_QUOTA] = 4 * JOBS
    entry = {"runs-on": "gpu", "aws-type": "g5.xlarge", "aws-ami": IMAGE, "aws-spot": False}
    listed = json.dumps(entry | {"max-machines": JOBS})
    return step_environ(sandbox, mode="serve", **{"runs-on-list": listed}, **inputs)


def queued_to_launch() -> Iterator[Figure]:
    name = f"serve: seconds from queued to launch, worst of {SAMPLES}"
    yield Figure(f"{name}, companion", _worst_wait_s(is_companion=True), 5)
    yield Figure(f"{name}, dispatcher of {SAMPLES} runs", _worst_wait_s(is_companion=False), 10)


def _worst_wait_s(*, is_companion: bool) -> float:
    """Each GPU job is behind a build, which ends at a moment that serve cannot foresee."""
    with Sandbox() as sandbox:
        queue, draw, waits = sandbox.github.queue, random.Random(0), []
        queue.needs_lag_s = 0  # The wait is timed from the end of the build.
        sandbox.ec2.latency_s = sandbox.github.latency_s = LATENCY_S
        own = JobSpec(name="serve", takes_s=None)
        pairs = [
            (
                JobSpec(name=f"build {n}", takes_s=None),
                JobSpec(name=f"test {n}", runs_on=["gpu"], needs=[f"build {n}"], takes_s=None),
            )
            for n in range(SAMPLES)
        ]
        beside = [spec for pair in pairs for spec in pair] if is_companion else []
        queue.submit(own, *beside, workflow="Own", run_id=sandbox.run_id)
        runs = [sandbox.run_id if is_companion else queue.submit(*pair) for pair in pairs]
        environ = _environ(sandbox, workflows="" if is_companion else "CI")
        environ["RUNNER_NAME"] = queue.job(sandbox.run_id, "serve").runner_name or ""
        with subprocess.Popen(ACTION, env=environ, stdout=subprocess.DEVNULL) as process:
            for number, run_id in enumerate(runs):
                time.sleep(draw.uniform(3, 7))
                with sandbox.github.lock:
                    queue.finish(queue.job(run_id, f"build {number}"), "success")
                    queue.tick()
                began = time.time()
                while len(sandbox.ec2.instances) <= number and time.time() < began + 60:
                    time.sleep(0.02)
                waits.append(time.time() - began)
            process.kill()
        return max(waits)


def busy_hour() -> Iterator[Figure]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(bytes(8))
        file.flush()
        with Sandbox(SharedClock(file.name)) as sandbox:
            sandbox.github.hourly_limit = 5000
            sandbox.machines.default = Boot(online_after_s=60)
            speed_up_listings(sandbox)
            _keep_busy(sandbox)
            environ = _environ(sandbox, workflows="CI") | {"GITHUB_RUN_ID": ""}
            command = [sys.executable, "-c", ON_A_SHARED_CLOCK, file.name]
            done = subprocess.run(command, env=environ, capture_output=True, text=True, check=True)
            yield from _figures(sandbox)
    peak = int(re.findall(r"VmHWM:\s+(\d+) kB", done.stdout)[0])
    yield Figure("busy hour: peak memory, MB", round(peak * 1024 / 1e6), 200)


def _keep_busy(sandbox: Sandbox) -> None:
    """Each run's list of jobs changes every 30 s, and all the GPU jobs are queued at one moment."""
    queue, began, runs = sandbox.github.queue, sandbox.clock.now(), range(1001, 1001 + RUNS)
    for run_id in runs:
        tests = [
            JobSpec(name=f"{n}", runs_on=[f"gpu-{run_id}-{n}"], needs=["build"], takes_s=600)
            for n in range(run_id - runs[0], JOBS, RUNS)
        ]
        hosted = JobSpec(name="lint", takes_s=3600), JobSpec(name="build", takes_s=BURST_AT_S)
        queue.submit(*hosted, *tests, run_id=run_id)
    tick, ticked_at = queue.tick, 0.0

    def tick_and_change() -> None:
        nonlocal ticked_at
        if (now := sandbox.clock.now()) > ticked_at + 1:  # More often would only slow the sandbox.
            ticked_at = now
            tick()
            for run_id in runs:
                queue.job(run_id, "lint").name = f"lint {(now - began + run_id * 0.3) // 30}"

    queue.tick = tick_and_change  # type: ignore[method-assign]


def _figures(sandbox: Sandbox) -> Iterator[Figure]:
    github = sandbox.github
    jobs = {job.labels[0]: job for job in github.jobs if job.labels[0].startswith("gpu-")}
    mints = (json.loads(call.body) for call in github.calls("mint"))
    job_of = {mint["name"]: jobs[mint["labels"][0]] for mint in mints}
    waits = [
        machine.launched_at - (job_of[machine.tags["provisioner:runner"]].created_at or 0)
        for machine in sandbox.ec2.instances
    ]
    passed = sum(job.status == "completed" and job.conclusion == "success" for job in jobs.values())
    counted = [call for call in github.log if call.answer and call.answer.status != 304]
    yield Figure("busy hour: jobs that ran", passed, JOBS, JOBS)
    yield Figure("busy hour: machines launched", len(waits), JOBS, JOBS)
    yield Figure("busy hour: machines left", len(sandbox.ec2.running), 0)
    yield Figure("busy hour: longest wait for a launch, s", round(max(waits)), 180)
    yield Figure("busy hour: counted requests in any hour", _most(counted, 3600, write=1), 5000)
    yield Figure("busy hour: points in any minute", _most(github.log, 60, write=5), 900)


def _most(calls: list[Call], window_s: int, *, write: int) -> int:
    by_second: Counter[int] = Counter()
    for call in calls:
        by_second[int(call.at)] += 1 if call.method == "GET" else write
    return max(sum(by_second[s] for s in range(first, first + window_s)) for first in by_second)
