"""Seeded histories of several runs, in which serve is killed at any call and started again.

Set STATE_MACHINE_SEEDS to a larger number for a soak.
"""

import itertools
import os
import random

import pytest

from provisioner.sandbox import Boot
from provisioner.sandbox.github import refuse
from provisioner.sandbox.service import lose_reply, lose_request
from tests.rig.killing import kill_serve_when
from tests.rig.scene import OWN_JOB, job
from tests.rig.steps import entry, leftovers

pytestmark = pytest.mark.slow

MOST = {"gpu": 2, "l4": 1}
ENTRIES = [entry(runs_on=label, max_machines=n, aws_spot=True) for label, n in MOST.items()]
CALLS = ["jobs", "runs", "run", "list_runners", "mint", "delete_runner", "cancel", "rerun_failed"]
BOOTS = [
    Boot(online_after_s=10),
    Boot(online_after_s=70),
    Boot(online_after_s=20, unlisted_for_s=15),
    Boot(online_after_s=None, dies_after_s=15),
]


class History:
    def __init__(self, seed, scene):
        self.random, self.scene, self.sandbox = random.Random(seed), scene, scene.sandbox
        self.runs, self.cancelled_by_a_person, self.taken_back = [], set(), set()
        self.violations = []
        self.sandbox.machines.next = self.random.choices(BOOTS, [4, 2, 2, 1], k=30)
        for moment in (0, 0, 40, 150):
            scene.at(moment, self.submit)
        for _ in range(6):
            event = self.random.choice([self.cancel, self.take_back, self.misreport, self.spoil])
            scene.at(self.random.uniform(0, 300), event)
        scene.when(self.check, lambda: None)

    def submit(self):
        draw, specs, run_id = self.random, [], 9000 + len(self.runs)
        for number in range(draw.randint(1, 3)):
            specs.append(
                job(
                    f"job {number}",
                    draw.choice(["gpu", "gpu", "l4", f"gpu-{run_id}", "ubuntu-latest"]),
                    needs=[spec.name for spec in specs if draw.random() < 0.3],
                    takes_s=draw.choice([1, 30, 150]),
                    result=draw.choice(["success"] * 4 + ["failure"]),
                    always=draw.random() < 0.2,
                )
            )
        self.runs.append(self.scene.submit(*specs, run_id=run_id, is_fork=draw.random() < 0.15))

    def cancel(self):
        run = self.random.choice(self.runs)
        self.cancelled_by_a_person.add(run)
        self.scene.queue.cancel(run, by_force=False)

    def take_back(self):
        working = [name for name in self.working() if name not in self.taken_back]
        if working:
            self.taken_back.add(name := self.random.choice(working))
            self.sandbox.machines.give_notice(name, taken_back_after_s=30)

    def misreport(self):
        for runner in self.sandbox.github.runners.values():
            runner.busy = False

    def spoil(self):
        effect = self.random.choice([lose_reply, lose_request, refuse(502, "Bad Gateway")])
        times = self.random.choice([1, 8])
        self.sandbox.github.fault(self.random.choice(CALLS), effect, times=times)

    def working(self):
        jobs = (each for each in self.sandbox.github.jobs if each.status == "in_progress")
        return [each.runner_name for each in jobs if each.runner_name.startswith("provisioner-")]

    def check(self):
        running = self.sandbox.ec2.running
        for name in set(self.working()) - {machine.lease.runner for machine in running}:
            self.violations.append(f"The machine of {name} was ended during its job.")
        for label, most in MOST.items():
            if sum(machine.lease.label == label for machine in running) > most:
                self.violations.append(f"{label} had more than {most} machines.")

    def is_over(self):
        self.sandbox.tick()
        runs = [self.sandbox.github.runs[run] for run in self.runs]
        return len(runs) == 4 and all(run.status == "completed" for run in runs)


@pytest.mark.parametrize("seed", range(int(os.environ.get("STATE_MACHINE_SEEDS", 10))))
def test_every_job_runs_or_is_told_why_not_and_nothing_is_left(scene, sandbox, monkeypatch, seed):
    history, draw = History(seed, scene), random.Random(-seed)
    for _ in range(8):
        calls, last = itertools.count(), draw.randint(1, 250)
        with kill_serve_when(sandbox, monkeypatch, lambda c=calls, n=last: next(c) >= n):
            scene.dispatcher(*ENTRIES)
        for each in sandbox.github.jobs:
            if each.name == OWN_JOB.name and each.status != "completed":
                scene.queue.finish(each, "failure")
        sandbox.clock.sleep(draw.choice([0, 5, 60]))
    sandbox.clock.sleep(max(0, 300 - scene.elapsed_s))
    # A serve fails if GitHub is down as it begins. Each event of a run then begins another.
    assert any(scene.dispatcher(*ENTRIES).status == 0 for _ in range(8))

    assert history.is_over()
    assert set(history.violations) == set()
    cancelled = {run for run in history.runs if scene.conclusion(run) == "cancelled"}
    assert len(cancelled - history.cancelled_by_a_person) <= len(sandbox.github.statuses)
    used = {each.runner_name for each in sandbox.github.jobs}
    bad_boots = [
        m for m in sandbox.ec2.instances if m.seen_as.ending and m.lease.runner not in used
    ]
    for run in cancelled - history.cancelled_by_a_person:
        assert sandbox.github.runs[run].is_fork or len(bad_boots) >= 3
    assert leftovers(sandbox) == []
