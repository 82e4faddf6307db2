"""Seeded histories of several runs, in which serve is killed at any call and started again.

In some, the runs are of several repositories, and deliveries are lost, late and doubled.
Set STATE_MACHINE_SEEDS to a larger number for a soak.
"""

import itertools
import os
import random
from collections import Counter
from contextlib import closing

import pytest

from provisioner.errors import Denied, NoAnswer
from provisioner.lifecycle.serve import giving_up, launching, unserved
from provisioner.lifecycle.supply import seats
from provisioner.lifecycle.supply.record import MachineRecord, Phase
from provisioner.model import Refusal, ServedJob
from provisioner.model.lease import lease_name
from provisioner.sandbox import Boot
from provisioner.sandbox.github import refuse
from provisioner.sandbox.service import lose_reply, lose_request
from tests.rig.killing import kill_serve_when
from tests.rig.memory_cluster import IN_THE_CLUSTER, MemoryCluster
from tests.rig.scene import FROM_THE_FILE, OWN_JOB, job
from tests.rig.steps import WEST, entry, leftovers, shared
from tests.rig.webhook import Courier, FunctionUrl

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("STATE_MACHINE_SEEDS", 8))
MOST = {"gpu": 2, "l4": 1, "h100": 2, "spot": 1, "new": 1, "sound": 1}
TYPES = {"l4": "g6.xlarge", "h100": "p5.4xlarge"}
ENTRIES = {
    label: entry(
        runs_on=label,
        aws_type=TYPES.get(label, "g5.xlarge"),
        max_machines=most,
        aws_spot="only" if label == "spot" else True,
        capacity_wait="1h" if label == "spot" else "2m",
        fallback=[WEST] if label == "sound" else None,
    )
    for label, most in MOST.items()
}
ENTRIES["pods"], MOST["pods"] = {"runs-on": "pods", "max-machines": 2, **IN_THE_CLUSTER}, 2
ENTRIES["shared"], MOST["shared"] = (
    shared(runs_on="shared", gpu="A10G:2", aws_spot=True, max_machines=2),
    2,
)
HOLD_S = 1800
ENTRIES["held"], MOST["held"] = (
    entry(runs_on="held", hold_on_failure=f"{HOLD_S}s", aws_instance_profile="a", max_machines=4),
    4,
)
CALLS = ["jobs", "runs", "run", "list_runners", "mint", "delete_runner", "cancel", "rerun_failed"]
BOOTS = [
    Boot(online_after_s=10),
    Boot(online_after_s=70),
    Boot(online_after_s=20, unlisted_for_s=15),
    Boot(online_after_s=None, dies_after_s=15),
]
TAKEN_BACK = Boot(
    online_after_s=None, dies_after_s=9, state_reason="Server.SpotInstanceTermination"
)
# Each of these is a method of History, which submits a run and makes its trouble.
PLOTS = [
    *("max_parallel", "approval", "sold_out", "refused", "always_taken_back"),
    *("mistyped", "new_entry", "fork_between_jobs"),
]


class History:
    def __init__(self, seed, scene, plots):
        self.random, self.scene, self.sandbox = random.Random(seed), scene, scene.sandbox
        self.runs, self.cancelled_by_a_person, self.taken_back = [], set(), set()
        self.violations, self.never_served, self.serves = [], set(), 1
        self.trouble_until = {}  # For each label, this says until when no machine could be had.
        self.boots = self.random.choices(BOOTS, [4, 2, 2, 1], k=30)
        self.cluster, self.inputs, self.courier = self.sandbox.kubernetes, dict(FROM_THE_FILE), None
        self.sandbox.ec2.on_launch = self.cluster.on_launch = self.boot
        scene.commit(*(listed for label, listed in ENTRIES.items() if label != "new"))
        for moment in (0, 0, 40, 150):
            scene.at(moment, self.submit)
        for plot in plots:
            scene.at(self.random.uniform(0, 200), getattr(self, plot))
        self.expected_runs = 4 + len(plots)
        for _ in range(6):
            event = self.random.choice([self.cancel, self.take_back, self.misreport, self.spoil])
            scene.at(self.random.uniform(0, 300), event)
        scene.when(self.check, lambda: None)
        self.sandbox.github.fault("cancel", None, times=None, when=self.judge_a_cancel)

    @property
    def launched(self):
        """A pod costs nothing worth counting until it is given a runner."""
        return [*self.sandbox.ec2.instances, *(pod for pod in self.cluster.instances if pod.script)]

    def boot(self, machine):
        label, machines = machine.lease.label, self.sandbox.machines
        if label == "spot":
            machines.next = [TAKEN_BACK]
        elif label != "sound" and self.boots:
            machines.next = [self.boots.pop()]
        machines.launched(machine)

    def add(self, *specs, **details):
        run_id = 9000 + len(self.runs)
        self.runs.append(run_id)
        known = self.scene.github.repositories
        name = known[run_id % len(known)].name
        return self.scene.submit(*specs, run_id=run_id, repository=name, **details)

    def spread_over_an_organization(self, monkeypatch, url):
        """One repository is renamed, and another cannot be read for a while."""
        scene, draw, github = self.scene, self.random, self.scene.github
        self.inputs |= {"workflows": "", "repositories": "all"}
        _, closed = scene.add_repositories(2)
        scene.at(draw.uniform(0, 250), lambda: github.rename(github.repositories[1], "acme/new"))
        since_s = draw.uniform(0, 200)
        github.fault(
            "*",
            refuse(403, "Forbidden"),
            times=None,
            when=lambda call: closed in call.path and 0 < scene.elapsed_s - since_s < 60,
        )
        if url:
            fates = [[], [0], [0], [0, 0], [40], [0, 200]]
            self.courier = Courier(scene, url, monkeypatch, lambda: draw.choice(fates))
            self.courier.inputs = self.inputs

    def serve_to_the_end(self):
        """Runs each dispatcher that the webhook starts, and now and then the schedule's."""
        for _ in range(8):
            self.courier.run_until(lambda: False, within_s=300)
            self.courier.run_a_dispatcher()
            held = {m.id for m in self.launched if m.lease.label == "held"}
            if self.is_over() and held.issuperset(leftovers(self.sandbox)):
                break
        return self.courier.results

    def later(self, least_s, most_s, action):
        self.scene.at(self.scene.elapsed_s + self.random.uniform(least_s, most_s), action)

    def submit(self):
        draw, specs, run_id = self.random, [], 9000 + len(self.runs)
        for number in range(draw.randint(1, 3)):
            specs.append(
                job(
                    f"job {number}",
                    draw.choice(["gpu", "pods", "l4", f"gpu-{run_id}", "ubuntu-latest"]),
                    needs=[spec.name for spec in specs if draw.random() < 0.3],
                    takes_s=draw.choice([1, 30, 150]),
                    result=draw.choice(["success"] * 4 + ["failure"]),
                    always=draw.random() < 0.2,
                )
            )
        self.add(*specs, is_fork=draw.random() < 0.15)

    def max_parallel(self):
        held = {"matrix": "m", "max_parallel": 1}
        self.add(job("first", "gpu", takes_s=700, **held), job("second", "h100", takes_s=5, **held))

    def crowd(self):
        """Three runs want the shared entry, and the last has its id in its label."""
        self.expected_runs += 2
        for suffix in ("", "", f"-{9002 + len(self.runs)}"):
            times = self.random.choices([1, 30, 100], k=3)
            self.add(*(job(f"job {n}", f"shared{suffix}", takes_s=s) for n, s in enumerate(times)))

    def red_matrix(self):
        """In half of the histories, a held machine hangs and never ends itself."""
        queue, goes_on = self.scene.queue, self.scene.queue.on_finish
        if self.random.random() < 0.5:
            queue.on_finish = lambda runner: "held" in runner.labels or goes_on(runner)
        results = ["failure", "failure", "failure", "success"]
        times = self.random.choices([1, 30, 100], k=4)
        self.add(*(job(f"job {n}", "held", takes_s=times[n], result=results[n]) for n in range(4)))

    def see_the_holds_out(self):
        """Serve has left. Only its first two failures may be on, and a reaper ends them in time."""
        ours = {m.lease.runner: m for m in self.launched if m.lease.label == "held"}
        failed = [
            each
            for each in self.sandbox.github.jobs
            if each.runner_name in ours.keys() - self.taken_back and each.conclusion == "failure"
        ]
        held = [each for each in failed if ours[each.runner_name].running]
        if len(held) > 2 or sum(machine.running for machine in ours.values()) > len(held):
            self.violations.append("More than two failed jobs' machines were kept.")
        now = self.sandbox.clock.now()
        if not held and any(now < each.completed_at + HOLD_S for each in failed):
            self.violations.append("A failed job's machine was not held.")
        for each in sorted(held, key=lambda each: each.completed_at):
            self.sandbox.clock.sleep(
                max(0, each.completed_at + HOLD_S + 1 - self.sandbox.clock.now())
            )
            self.scene.steps.reap(repositories=self.inputs.get("repositories", ""))
            if ours[each.runner_name].running:
                self.violations.append("A held machine outlived its hold.")

    def approval(self):
        run = self.add(job(needs_approval=True, takes_s=5))
        self.later(30, 400, lambda: self.scene.queue.approve(run))

    def sold_out(self):
        self.sandbox.ec2.sell_out(TYPES["l4"])
        self.trouble("l4")

    def refused(self):
        refusal = Refusal(
            reason="No quota.",
            remedy="",
            permanent=True,
            rules_out=lambda offer: offer.machine_type == TYPES["h100"],
        )
        self.sandbox.ec2.refusals[TYPES["h100"]] = refusal
        self.trouble("h100")

    def trouble(self, label):
        def mend():
            self.sandbox.ec2.restock()
            self.trouble_until[label] = self.sandbox.clock.now()
            self.add(job("after", label, takes_s=5))

        self.trouble_until[label] = float("inf")
        self.expected_runs += 1
        self.add(job("during", label, takes_s=5))
        self.later(30, 250, mend)

    def always_taken_back(self):
        self.add(job("test", "spot"))

    def mistyped(self):
        self.never_served.add(self.add(job("mistyped", "self-hosted", "l4", "gpu")))

    def new_entry(self):
        self.add(job("test", "new", takes_s=5))
        self.later(0, 90, lambda: self.scene.commit(*ENTRIES.values()))

    def fork_between_jobs(self):
        names = [f"step {number}" for number in range(6)]
        steps = [
            job(name, "ubuntu-latest", needs=names[:number], takes_s=70 + number)
            for number, name in enumerate(names)
        ]
        self.add(job("test", f"gpu-{9000 + len(self.runs)}"), *steps, is_fork=True)

    def cancel(self):
        run = self.random.choice(self.runs[:2])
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
        effect = self.random.choice(
            [lose_reply, lose_request, refuse(502, "Bad Gateway"), refuse(401, "Bad credentials")]
        )
        times = self.random.choice([1, 8])
        self.sandbox.github.fault(self.random.choice(CALLS), effect, times=times)

    def jobs_of(self, run):
        attempt = self.sandbox.github.runs[run].attempt
        return [j for j in self.sandbox.github.jobs if (j.run_id, j.attempt) == (run, attempt)]

    def working(self):
        jobs = (each for each in self.sandbox.github.jobs if each.status == "in_progress")
        return [each.runner_name for each in jobs if each.runner_name.startswith("provisioner-")]

    def wasted(self, machines):
        used = {lease_name(each.runner_name or "") for each in self.sandbox.github.jobs}
        return [machine for machine in machines if machine.lease.runner not in used]

    def check(self):
        running = [machine for machine in self.launched if machine.running]
        for name in set(map(lease_name, self.working())) - {
            machine.lease.runner for machine in running
        }:
            self.violations.append(f"The machine of {name} was ended during its job.")
        for label, most in MOST.items():
            # Two serves may each launch for the same job, so each gets the limit to itself.
            if sum(machine.lease.label == label for machine in running) > most * self.serves:
                self.violations.append(f"{label} had more than {most} machines.")

        for machine in (machine for machine in running if machine.lease.share):
            self.check_seats(machine.lease)

    def check_seats(self, lease):
        lines = self.sandbox.s3.objects.get(f"machines/{lease.runner}/mailbox", "").splitlines()[1:]
        sent = {f"{lease.runner}-{line.partition(' ')[0]}" for line in ["1", *lines]}
        own = [
            r for r in self.sandbox.github.runners.values() if lease_name(r.name) == lease.runner
        ]
        if sum(r.online or r.name in sent for r in own) > lease.share.seats * self.serves:
            self.violations.append("A machine was sent more runners than it has cards for.")
        labels = {label for runner in own for label in runner.labels}
        if labels - {"-".join(filter(None, ("shared", lease.share.only_run)))}:
            self.violations.append(f"A runner for {labels} was outside its machine's scope.")

    def judge_a_cancel(self, call):
        """Returns False, so that the call goes on."""
        run = int(call.path.split("/")[-2])
        jobs, now = self.jobs_of(run), self.sandbox.clock.now()
        # A runner's guard can fail a fork's job at any moment, and none of its steps runs.
        ran = [j for j in jobs if j.runner_name and j.started_at != j.completed_at]
        if run not in self.cancelled_by_a_person and self.scene.conclusion(run) != "cancelled":
            if any(now - (each.completed_at or now) < 60 for each in ran):
                self.violations.append(f"A cancel came within a minute of a running job: {jobs}")
            if not any(self.has_a_reason(run, each) for each in jobs if each.status == "queued"):
                self.violations.append(f"Run {run} was cancelled for no reason of its own.")
        return False

    def has_a_reason(self, run, queued):
        label = queued.labels[0].partition("-")[0]
        dead = [
            m
            for m in self.launched
            if m.lease.label == label and (m.reason if label == "pods" else m.seen_as.ending)
        ]
        was_refused = self.trouble_until.get(label, 0) >= queued.created_at
        return self.sandbox.github.runs[run].is_fork or was_refused or len(self.wasted(dead)) >= 3

    def serve(self, serves=1):
        """Returns each serve's result, once they have left or been killed."""
        self.serves, earlier = max(serves, self.serves), {m.id for m in self.launched}
        try:
            if serves == 2:
                return self.scene.two_dispatchers(**self.inputs)
            return [self.scene.dispatcher(**self.inputs)]
        finally:
            self.count_machines([m for m in self.launched if m.id not in earlier], serves)

    def count_machines(self, launched, serves):
        wasted = Counter((m.lease.served_run, m.lease.label) for m in self.wasted(launched))
        for (run, label), count in wasted.items():
            own = [j for j in self.jobs_of(int(run.id)) if j.labels[0].startswith(label)]
            if count > 6 * serves * len(own):
                self.violations.append("A job had more than six machines from one serve.")

    def add_a_bystander(self):
        """Its first machine dies, while another run cannot be read and its fallback is down."""
        scene, unreadable = self.scene, self.scene.submit(job("lint", "ubuntu-latest"))
        until_s = scene.elapsed_s + 400
        self.sandbox.github.fault(
            "jobs",
            refuse(502, "Bad Gateway"),
            times=None,
            when=lambda call: f"/{unreadable}/" in call.path and scene.elapsed_s < until_s,
        )
        self.sandbox.ec2.errors["us-west-2"] = self.random.choice(
            [Denied("No."), NoAnswer("Down.")]
        )
        self.sandbox.machines.next = []
        scene.when(
            lambda: any(m.lease.label == "sound" for m in self.sandbox.ec2.running),
            lambda: next(m for m in self.sandbox.ec2.running if m.lease.label == "sound").end(
                "Server.InternalError"
            ),
        )
        return scene.submit(job("test", "sound", takes_s=5))

    def is_over(self):
        self.sandbox.tick()
        runs = [self.sandbox.github.runs[run] for run in set(self.runs) - self.never_served]
        return len(self.runs) == self.expected_runs and all(r.status == "completed" for r in runs)


def play(scene, monkeypatch, seed, plots, kills, *, has_many=False, url=None):
    """Returns the history, whose violations say which invariants were broken."""
    MemoryCluster(scene.sandbox, monkeypatch)
    scene.steps.inputs["store"] = scene.sandbox.s3.add_bucket()
    history, draw, sandbox = History(seed, scene, plots), random.Random(-seed), scene.sandbox
    if has_many:
        history.spread_over_an_organization(monkeypatch, url)
    for _ in range(kills):
        calls, last = itertools.count(), draw.randint(1, 250)
        with kill_serve_when(sandbox, monkeypatch, lambda c=calls, n=last: next(c) >= n):
            history.serve()
        for each in sandbox.github.jobs:
            if each.name == OWN_JOB.name and each.status != "completed":
                scene.queue.finish(each, "failure")
        sandbox.clock.sleep(draw.choice([0, 5, 60]))
    if not kills:
        history.serve()
    while scene.elapsed_s < 300:
        sandbox.clock.sleep(10)
        sandbox.tick()
    sandbox.github.faults[1:] = []
    bystander, violations = history.add_a_bystander(), history.violations
    results = history.serve(serves=2 if seed % 3 == 2 and not has_many else 1)
    results += history.serve_to_the_end() if url else []

    if [result.status for result in results] != [0] * len(results):
        violations.append(f"Serve failed: {[result.error for result in results]}")
    # An approval makes each launch wait for 25 s, and each boot takes 40.
    if scene.conclusion(bystander) != "success" or scene.waited_s(bystander) > 150:
        violations.append("A fault in one run or place delayed a job of another.")
    warnings = "".join(result.warnings for result in results)
    for each in (each for each in sandbox.github.jobs if each.status == "queued"):
        if f"run {each.run_id} waits with {each.name!r}" not in warnings:
            violations.append("A queued job was neither served nor named.")
    jobs = [each for each in sandbox.github.jobs if each.name != OWN_JOB.name]
    if not url and sandbox.clock.now() - max(each.completed_at or 0 for each in jobs) > 600:
        violations.append("Serve stayed with nothing to do.")
    history.see_the_holds_out()
    return history


@pytest.mark.parametrize(
    ("seed", "shape"),
    [(seed, "one repository") for seed in range(SEEDS)]
    + [(seed, "a webhook" if seed % 2 else "polling") for seed in range(SEEDS // 2)],
)
def test_every_job_runs_or_is_told_why_not_and_nothing_is_left(
    scene, sandbox, monkeypatch, seed, shape
):
    plots = {"crowd", "red_matrix", PLOTS[seed % len(PLOTS)], *random.Random(seed).sample(PLOTS, 2)}
    with closing(FunctionUrl(sandbox, sandbox.s3.add_bucket(), monkeypatch, "acme")) as url:
        given = {
            "has_many": shape != "one repository",
            "url": url if shape == "a webhook" else None,
        }
        history = play(scene, monkeypatch, seed, sorted(plots), kills=8, **given)
    if given["has_many"]:  # Serve does not read the runners of a quiet repository.
        scene.steps.reap(repositories="all")

    assert set(history.violations) == set()
    assert history.is_over()
    cancelled = {run for run in history.runs if scene.conclusion(run) == "cancelled"}
    assert len(cancelled - history.cancelled_by_a_person) <= len(sandbox.github.statuses)
    assert leftovers(sandbox) + sandbox.kubernetes.existing == []


def for_ever(record):
    return record.lease.expires.timestamp() if record.phase is Phase.HELD else None


@pytest.mark.parametrize(
    ("plot", "where", "name", "value", "found"),
    [
        ("always_taken_back", launching, "why_spent", None, "more than six machines"),
        ("fork_between_jobs", giving_up, "_QUIET_S", 0, "within a minute of a running job"),
        ("mistyped", unserved, "_NAMED_AFTER_S", 86400, "neither served nor named"),
        ("crowd", seats, "free_seats", lambda record: 1, "more runners than it has cards for"),
        ("crowd", ServedJob, "has_run_id", False, "outside its machine's scope"),
        ("red_matrix", MachineRecord, "held_until", property(for_ever), "outlived its hold"),
        ("red_matrix", MachineRecord, "may_be_held", False, "was not held"),
    ],
)
def test_it_finds_a_fault_that_is_put_back(scene, monkeypatch, plot, where, name, value, found):
    def a_higher_bound(journal, slot):
        return "Spent." if len(slot.machines) >= 9 else None

    monkeypatch.setattr(where, name, a_higher_bound if value is None else value)
    history = play(scene, monkeypatch, 0, [plot], kills=0)
    assert any(found in violation for violation in history.violations)
