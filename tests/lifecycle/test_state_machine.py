"""Random histories of runs in two repositories, with two faults in each step, on a fake clock."""

import json
import os
import random
import tempfile
from collections import Counter
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from provisioner.backends.gce.parameters import DEFAULT_IMAGE
from provisioner.model.lease import lease_name
from provisioner.sandbox import Boot, FakeClock, Sandbox
from provisioner.sandbox.gce import Vm
from provisioner.sandbox.github_state import Run
from tests.rig.bystanders import add_bystanders
from tests.rig.faults import Trickle, clear_faults, draw_fault
from tests.rig.memory_cluster import IN_THE_CLUSTER, MemoryCluster, MemoryPod
from tests.rig.steps import AMI, WEST, WEST_AMI, Steps, entry, google, leftovers, shared

pytestmark = pytest.mark.slow

REPOSITORIES = {101: "acme/kernels", 102: "acme/kernels", 103: "acme/other"}
# Hypothesis favours the simplest choices, so each step draws its details from a seed instead.
DRAWS = st.integers(0, 2**32)
BOOTS = [
    Boot(),
    Boot(online_after_s=8, unlisted_for_s=4),
    Boot(online_after_s=None),
    Boot(online_after_s=None, dies_after_s=2, state_reason="Server.InsufficientInstanceCapacity"),
]
ON_GOOGLE = {"gcp-project": "acme-ci", "gcp-type": "g2-standard-4"}
ZONES = json.dumps([{"imageId": AMI}, {"imageId": WEST_AMI, "region": "us-west-2"}])
EVERY_PLACE = [WEST, ON_GOOGLE, IN_THE_CLUSTER]
EVERY_SERVICE = ["ec2", "gce", "kubernetes"]
# The jobs that take other runs' runners belong to these runs.
FOREIGN_RUNS = {"acme/kernels": 901, "acme/other": 903}
HOLD_S = 1800


def lease_of(machine):
    if isinstance(machine, Vm):
        return json.loads(machine.metadata["provisioner-lease"])
    return {key.removeprefix("provisioner:"): value for key, value in machine.tags.items()}


def expiry(machine):
    return datetime.strptime(lease_of(machine)["expires"], "%Y-%m-%dT%H:%M:%S%z").timestamp()


def start_inputs(draw, label):
    """Returns a start's entries, its other inputs, how many runners it wants, and its clouds."""
    count = draw.choice([1, 2])
    keys = {"runs_on": label, "count": count, "one_job": draw.choice([True, False])}
    keys |= {"boot_timeout": "15s", "max_lifetime": "2h"}
    sharing = keys | {"count": count + 1, "one_job": True, "share": True}
    if keys["one_job"]:
        keys |= {"hold_on_failure": f"{HOLD_S}s"}
    machulav = {"ec2-instance-type": "g5.xlarge", "availability-zones-config": ZONES}
    machulav |= {"label": label, "max-lifetime": "2h", "startup-timeout-minutes": "0.1"}
    return draw.choice(
        [
            ([entry(**keys, fallback=[WEST])], {}, count, ["ec2"]),
            ([], machulav, 1, ["ec2"]),
            ([google(**keys)], {}, count, ["gce"]),
            ([entry(**keys, fallback=[ON_GOOGLE])], {}, count, ["ec2", "gce"]),
            ([entry(**keys, fallback=[IN_THE_CLUSTER])], {}, count, ["ec2", "kubernetes"]),
            ([{**keys, **IN_THE_CLUSTER}], {}, count, ["kubernetes"]),
            ([shared(**sharing, gpu="A10G:2")], {}, count + 1, ["ec2"]),
            ([google(**sharing, gpu="L4", gcp_type="g2-standard-24")], {}, count + 1, ["gce"]),
        ]
    )


class Fleet(RuleBasedStateMachine):
    def __init__(self, monkeypatch, trickling, salt):
        super().__init__()
        self.trickling, self.salt, self.acts = trickling, salt, 0
        self.stack = ExitStack()
        self.sandbox = sandbox = self.stack.enter_context(Sandbox(FakeClock()))
        sandbox.ec2.add_image(AMI)
        sandbox.ec2.add_image(WEST_AMI, "us-west-2")
        sandbox.gce.images[DEFAULT_IMAGE] = 50
        self.cluster = MemoryCluster(sandbox, monkeypatch)
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.steps = Steps(sandbox, self.folder)
        self.steps.inputs["store"] = sandbox.s3.add_bucket()
        self.bystanders = add_bystanders(self.steps, sandbox)
        self.needed = {}  # This maps a machine's id to the run that has not yet given it up.
        self.working = {}  # This maps a machine's id to its runner, which has another run's job.
        self.held = {}  # This maps a machine's id to the time at which its hold is over.
        self.shared_a_runner = False
        self.on_launch = lambda: None
        self.dying = set()  # Start hands such a machine over if GitHub wrongly calls it online.

        def check_each_launch(machine):
            if any(boot.dies_after_s for boot in sandbox.machines.next):
                self.dying.add(machine.id)
            sandbox.machines.launched(machine)
            names = Counter(lease_of(other).get("runner") for other in self.running())
            self.shared_a_runner |= max(names.values()) > 1
            self.on_launch()

        sandbox.ec2.on_launch = sandbox.gce.on_launch = self.cluster.on_launch = check_each_launch

    def random(self, number):
        self.acts += 1
        return random.Random(f"{self.salt} {self.acts} {number}")

    def running(self):
        return [
            *self.sandbox.ec2.running,
            *self.cluster.running,
            *(vm for vm in self.sandbox.gce.vms if vm.running),
        ]

    def ours(self, run_id):
        return [m for m in self.running() if lease_of(m).get("run", "").startswith(f"{run_id}/")]

    def run_of(self, run_id):
        return self.sandbox.github.runs.setdefault(run_id, Run(repository=REPOSITORIES[run_id]))

    def label(self, run_id):
        return f"gpu-{run_id}-{self.run_of(run_id).attempt}"

    def act(self, mode, run_id, faults, *entries, env=None, **inputs):
        """Runs a step of the run with the faults in place, and only while it runs."""
        self.sandbox.clock.sleep(6)  # A job takes some seconds to begin.
        for fault in faults:
            fault.inject(self.sandbox, self.trickling)
        env = {
            "GITHUB_RUN_ID": str(run_id),
            "GITHUB_REPOSITORY": REPOSITORIES[run_id],
            **(env or {}),
        }
        env["GITHUB_RUN_ATTEMPT"] = str(self.run_of(run_id).attempt)
        result = self.steps.run(mode, entries, env=env, **inputs)
        note(f"{mode} of {run_id}: {entries} {inputs} {faults}\n{result.log}")
        clear_faults(self.sandbox)
        return result

    def release(self, run_id):
        self.needed = {machine: run for machine, run in self.needed.items() if run != run_id}

    def output_that_fills(self):
        """Returns a file for the outputs whose disk is full from the next launch on."""
        link = self.folder / f"link-{self.acts}"
        link.symlink_to(self.folder / "room")

        def fill():
            link.unlink()
            link.symlink_to("/dev/full")

        self.on_launch = fill
        return {"GITHUB_OUTPUT": str(link)}

    @initialize(number=DRAWS)
    def begin(self, number):
        self.start(number, 101)

    @rule(number=DRAWS)
    def start(self, number, run_id=None):
        draw = self.random(number)
        run_id = run_id or draw.choice(list(REPOSITORIES))
        self.reopen(run_id)
        entries, inputs, count, clouds = start_inputs(draw, self.label(run_id))
        faults, env = [draw_fault(draw, "start", clouds) for _ in range(2)], {}
        if draw.random() < 0.15:
            faults, env = faults[:1], self.output_that_fills()
        if draw.random() < 0.5:
            self.sandbox.ec2.sell_out(region="us-east-1")
        before = {machine.id for machine in self.ours(run_id)}
        self.sandbox.machines.next = [draw.choice(BOOTS)]
        result = self.act("start", run_id, faults, *entries, env=env, **inputs)
        self.sandbox.machines.next, self.on_launch = [], lambda: None
        handed_over = Counter(
            item["id"] for item in json.loads(result.outputs.get("runners", "[]"))
        )
        self.needed |= {m.id: run_id for m in self.ours(run_id) if m.id in handed_over}
        assert handed_over.total() == (count if result.status == 0 else 0)
        for machine in self.ours(run_id):
            assert handed_over[machine.id] <= int(lease_of(machine).get("seats", 1))
        # Whatever else it made is gone, or it has said that it may not be.
        for left in {machine.id for machine in self.ours(run_id)} - before - handed_over.keys():
            assert f"Spared {left}" in result.log or "the stop step ends it" in result.log.lower()

    @rule(number=DRAWS)
    def stop(self, number):
        draw = self.random(number)
        run_id = draw.choice([run for run in REPOSITORIES if self.ours(run)] or [101])
        if draw.random() < 0.3:  # Only the stop job is re-run.
            self.complete(run_id)
        self.reopen(run_id)
        self.release(run_id)
        label, selected = self.label(run_id), self.ours(run_id)
        how = draw.choice(["list", "label", "nothing"])
        entries = [entry(runs_on=label, fallback=EVERY_PLACE)] if how == "list" else []
        if how != "list":  # Only the list can tell stop of a Google project or a cluster.
            selected = [machine for machine in selected if not isinstance(machine, Vm | MemoryPod)]
        clouds = EVERY_SERVICE if how == "list" else ["ec2"]
        faults = [draw_fault(draw, "stop", clouds) for _ in range(2)]
        result = self.act("stop", run_id, faults, *entries, label=label if how == "label" else "")
        assert result.status == 0 or "To end it, run:" in result.log
        if result.status == 0:
            unnamed = [m.id for m in selected if m.running and f"Spared {m.id}" not in result.log]
            assert unnamed == []
        # Two faults of GitHub's can hide both signs of a job: 'busy', and the job's own record.
        if all(fault.service == "github" for fault in faults):
            for machine in selected:
                if not machine.running:
                    self.working.pop(machine.id, None)

    @rule(number=DRAWS)
    def another_runs_job_begins(self, number):
        github = self.sandbox.github
        idle = {lease_name(r.name): r for r in github.runners.values() if r.online and not r.busy}
        free = [m for run in REPOSITORIES for m in self.ours(run) if lease_of(m)["runner"] in idle]
        if free:
            machine = self.random(number).choice(free)
            lease = lease_of(machine)
            runner, run_id = idle[lease["runner"]], FOREIGN_RUNS[lease["repository"]]
            github.runs[run_id] = Run(repository=lease["repository"])
            self.working[machine.id] = runner
            github.begin_job(runner, run_id)

    @rule(number=DRAWS)
    def a_job_fails_and_its_machine_hangs(self, number):
        """The machine never ends itself, so only a stop or a reap can end its hold."""
        github = self.sandbox.github
        idle = {r.name: r for r in github.runners.values() if r.online and not r.busy}
        leases = {m.id: lease_of(m) for run in REPOSITORIES for m in self.ours(run)}
        free = [
            name for name, own in leases.items() if "hold-seconds" in own and own["runner"] in idle
        ]
        if free:
            name = self.random(number).choice(free)
            runner, (run_id, attempt) = idle[leases[name]["runner"]], leases[name]["run"].split("/")
            github.finish_job(runner, job := github.begin_job(runner, int(run_id)))
            job.conclusion, job.attempt = "failure", int(attempt)
            self.held[name] = job.completed_at + HOLD_S
            self.needed.pop(name, None)

    def reopen(self, run_id):
        if (run := self.run_of(run_id)).status == "completed":
            run.status, run.attempt = "in_progress", run.attempt + 1

    def complete(self, run_id):
        self.release(run_id)
        self.run_of(run_id).status = "completed"

    @rule(number=DRAWS)
    def reap(self, number):
        draw = self.random(number)
        run_id = draw.choice(list(REPOSITORIES))
        if draw.random() < 0.6:
            self.complete(run_id)
        faults = [draw_fault(draw, "reap", EVERY_SERVICE) for _ in range(2)]
        self.act("reap", run_id, faults, *EVERY_PLACE[1:], aws_region="all")

    @rule(seconds=st.sampled_from([60, 3600, 8000]))
    def wait(self, seconds):
        self.sandbox.clock.sleep(seconds)
        self.see_the_holds_out()

    def see_the_holds_out(self):
        """Whatever faults came before, the first sound reap after a hold ends its machine."""
        over = {name for name, until in self.held.items() if until <= self.sandbox.clock.now()}
        if over.intersection(machine.id for machine in self.running()):
            self.reap_everything()
        assert over.isdisjoint(machine.id for machine in self.running())

    def reap_everything(self):
        for run_id in (101, 103):
            assert self.act("reap", run_id, [], *EVERY_PLACE[1:], aws_region="all").status == 0

    @invariant()
    def nothing_foreign_is_touched(self):
        assert set(self.bystanders) <= set(leftovers(self.sandbox))

    @invariant()
    def no_runner_ever_has_two_live_machines(self):
        assert not self.shared_a_runner

    @invariant()
    def no_machine_is_ended_while_its_run_needs_it_or_it_has_a_job(self):
        for machine in (
            *self.sandbox.ec2.instances,
            *self.sandbox.gce.vms,
            *self.cluster.instances,
        ):
            is_in_use = machine.id in self.needed or machine.id in self.working
            if is_in_use and self.sandbox.clock.now() < expiry(machine):
                assert machine.running or machine.id in self.dying, machine.id

    def teardown(self):
        with self.stack:
            github = self.sandbox.github
            for job in github.jobs:
                job.status = "completed"
            for runner in github.runners.values():
                runner.busy = False
            for run_id in FOREIGN_RUNS.values():
                github.runs.pop(run_id, None)
            for run_id in REPOSITORIES:
                self.complete(run_id)
            self.reap_everything()
            if self.held:
                self.wait(HOLD_S)
            assert leftovers(self.sandbox) == self.bystanders
            assert self.cluster.existing == []


@pytest.mark.parametrize("part", range(int(os.environ.get("STATE_MACHINE_SEEDS", "6"))))
def test_random_histories_leave_nothing(part, monkeypatch):
    """Each part has a seed of its own, so that the workers can share the histories."""
    # This limit is in real time, and a slow computer must not count as a third fault.
    monkeypatch.setattr("provisioner.lifecycle.ending.retire.ANSWER_WITHIN_S", 30)
    trickling = Trickle(monkeypatch)
    few = settings(
        max_examples=4,
        stateful_step_count=12,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(seed(part)(lambda: Fleet(monkeypatch, trickling, part)), settings=few)
