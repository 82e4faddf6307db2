"""A repository with a queue of jobs, in which serve runs while a test watches and interferes."""

import json
import threading
from contextlib import suppress
from unittest import mock

from provisioner.lifecycle.serve.coordinator import Coordinator
from provisioner.runtime.threads import gather
from provisioner.sandbox import JobSpec
from provisioner.sandbox.github_state import Run
from tests.rig.steps import entry

OWN_JOB = JobSpec(name="serve", takes_s=None)
FROM_THE_FILE = {"runs_on_list": "", "env": {"GITHUB_SHA": "abc"}}
_TOO_LONG_S = 3 * 3600


def job(name="test", *labels, **details):
    return JobSpec(name=name, runs_on=labels or ("gpu",), **details)


def shards(count, *labels, **details):
    return [job(f"shard {n}", *labels, matrix="shards", **details) for n in range(count)]


class Scene:
    def __init__(self, steps):
        self.steps, self.sandbox = steps, steps.sandbox
        self.github, self.queue = self.sandbox.github, self.sandbox.github.queue
        self.count_machines = lambda: len(self.sandbox.ec2.running)
        self.peak = 0
        self._cues, self._began_at = [], self.sandbox.clock.now()
        self._tick_the_queue, self.queue.tick = self.queue.tick, self._tick
        self._is_ticking = False
        self.github.private = True  # In a public one, serve stays for ten minutes after a failure.

    @property
    def elapsed_s(self):
        return self.sandbox.clock.now() - self._began_at

    def when(self, condition, action):
        """Does the action once, at the first call to any service that finds the condition true."""
        self._cues.append((condition, action))

    def at(self, seconds, action):
        self.when(lambda: self.elapsed_s >= seconds, action)

    def submit(self, *specs, **details):
        return self.queue.submit(*specs, **details)

    def is_running(self, run_id, name="test"):
        return lambda: any(
            (each.run_id, each.name, each.status) == (run_id, name, "in_progress")
            for each in self.github.jobs
        )

    def conclusion(self, run_id):
        self.sandbox.tick()
        run = self.github.runs[run_id]
        return run.conclusion if run.status == "completed" else run.status

    def companion(self, *specs, entries=None, is_fork=False, **inputs):
        """Runs serve as a job of run 123, beside the given jobs. With none, the run exists."""
        run_id = self.sandbox.run_id
        if specs:
            self.submit(OWN_JOB, *specs, run_id=run_id, is_fork=is_fork)
        return self._as_a_job(run_id, entries, inputs)

    def dispatcher(self, *entries, workflows="CI", **inputs):
        with self.github.lock:
            self.queue.workflow_id("CI")
            run_id = self.submit(OWN_JOB, workflow="Serve")
        return self._as_a_job(run_id, entries, {"workflows": workflows, **inputs})

    def add_repositories(self, count, *, old_runs=0):
        """Returns their names. With over 30 old runs, a list of the newest is not all of them."""
        names = [self.github.add_repository(f"acme/r{number}").name for number in range(count)]
        for number, name in enumerate(names * old_runs):
            self.github.runs[1_000_000 + number] = Run(repository=name, status="completed")
        return names

    def two_dispatchers(self, *entries, **inputs):
        """They begin each round at the same moment, until one leaves."""
        together, run_one = threading.Barrier(2), Coordinator.run_one

        def in_step(coordinator):
            with suppress(threading.BrokenBarrierError):
                together.wait()
            return run_one(coordinator)

        def serve(_):
            try:
                return self.dispatcher(*entries, **inputs)
            finally:
                together.abort()

        with mock.patch.object(Coordinator, "run_one", in_step):
            return gather(serve, range(2))

    def commit(self, *entries, text=None):
        """Puts a runners file on the default branch. The dispatcher's commit has the first."""
        data, path = (text or json.dumps(entries)).encode(), ".github/runners.yml"
        self.github.files.setdefault((self.sandbox.repository, path, "abc"), data)
        self.github.files[self.sandbox.repository, path, "refs/heads/main"] = data

    def waited_s(self, run_id, name="test"):
        found = self.queue.job(run_id, name)
        return found.started_at - found.created_at

    def _as_a_job(self, run_id, entries, inputs):
        self.sandbox.tick()
        own = self.queue.job(run_id, OWN_JOB.name)
        env = {
            "GITHUB_RUN_ID": str(run_id),
            "GITHUB_RUN_ATTEMPT": str(own.attempt),
            "GITHUB_REF": "refs/heads/main",
            "RUNNER_NAME": own.runner_name,
            **inputs.pop("env", {}),
        }
        listed = () if "runs_on_list" in inputs else entries or [entry()]
        result = self.steps.run("serve", listed, env=env, **inputs)
        if own.status != "completed":
            self.queue.finish(own, "failure" if result.status else "success")
        print(result.log)  # Pytest shows this if the test fails.
        return result

    def _tick(self):
        self._tick_the_queue()
        if self._is_ticking:
            return
        self._is_ticking = True
        self.peak = max(self.peak, self.count_machines())
        for cue in [cue for cue in self._cues if cue[0]()]:
            self._cues.remove(cue)
            cue[1]()
        if self.elapsed_s > _TOO_LONG_S:  # This makes a serve that would never leave fail instead.
            self.github.token = self.github.workflow_token = "revoked"
        self._is_ticking = False
