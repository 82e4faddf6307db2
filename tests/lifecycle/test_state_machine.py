"""Random histories of runs in two repositories, with faults, on a fake clock."""

import tempfile
from collections import Counter
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from provisioner.sandbox import Boot, FakeClock, Sandbox, ec2, github
from provisioner.sandbox.github_state import Run
from provisioner.sandbox.service import lose_reply, lose_request
from tests.rig.bystanders import add_bystanders
from tests.rig.steps import AMI, WEST, WEST_AMI, Steps, entry, leftovers

pytestmark = pytest.mark.slow

REPOSITORIES = {101: "acme/kernels", 102: "acme/kernels", 103: "acme/other"}
RUN_IDS = st.sampled_from(list(REPOSITORIES))
EC2_CALLS = ["RunInstances", "DescribeInstances", "TerminateInstances"]


def faults_of(*operations):
    """Draws faults only for calls that the step makes, so that few draws are wasted."""
    kinds = st.sampled_from(["lost reply", "lost request", "error", "throttled", "stale"])
    return st.tuples(st.sampled_from(operations), kinds, st.sampled_from([7, 1])) | st.none()


START_FAULTS = faults_of(*EC2_CALLS, "mint", "get_runner", "delete_runner")
STOP_FAULTS = faults_of(*EC2_CALLS[1:], "list_runners", "jobs", "delete_runner")
REAP_FAULTS = faults_of("run", "list_runners", *EC2_CALLS[1:])
BOOTS = st.sampled_from(
    [
        Boot(),
        Boot(online_after_s=8, unlisted_for_s=4),
        Boot(online_after_s=None),
        Boot(
            online_after_s=None, dies_after_s=2, state_reason="Server.InsufficientInstanceCapacity"
        ),
    ]
)


def expiry(instance):
    return datetime.strptime(
        instance.tags["provisioner:expires"], "%Y-%m-%dT%H:%M:%S%z"
    ).timestamp()


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.sandbox = self.stack.enter_context(Sandbox(FakeClock()))
        self.sandbox.ec2.add_image(AMI)
        self.sandbox.ec2.add_image(WEST_AMI, "us-west-2")
        self.steps = Steps(
            self.sandbox, Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        )
        self.bystanders = add_bystanders(self.steps, self.sandbox)
        self.needed = {}  # This maps a machine's id to the run that has not yet given it up.
        self.shared_a_runner = False
        launched = self.sandbox.ec2.on_launch

        def check_each_launch(instance):
            launched(instance)
            names = Counter(other.tags["Name"] for other in self.sandbox.ec2.running)
            self.shared_a_runner |= max(names.values()) > 1

        self.sandbox.ec2.on_launch = check_each_launch

    def act(self, mode, run_id, fault, *entries, **inputs):
        """Runs a step of the run with the fault in place, and only while it runs."""
        sandbox = self.sandbox
        if fault:
            operation, kind, times = fault
            service = sandbox.ec2 if operation in EC2_CALLS else sandbox.github
            service.fault(operation, self.effect(service, kind), times=times)
        env = {"GITHUB_RUN_ID": str(run_id), "GITHUB_REPOSITORY": REPOSITORIES[run_id]}
        env["GITHUB_RUN_ATTEMPT"] = str(sandbox.github.runs.get(run_id, Run()).attempt)
        result = self.steps.run(mode, entries, env=env, **inputs)
        sandbox.ec2.faults.clear()
        sandbox.github.faults.clear()
        return result

    def effect(self, service, kind):
        def stale(call, proceed):
            def asked(other):
                region = ec2.region_of(other)
                return other.operation, other.path, other.parameters, region

            reads = call.method == "GET" or call.operation == "DescribeInstances"
            earlier = [c.answer for c in service.log if c.answer and asked(c) == asked(call)]
            earlier = [answer for answer in earlier if answer.status == 200]
            return earlier[-1] if reads and earlier else proceed()

        is_ec2 = service is self.sandbox.ec2
        return {
            "lost reply": lose_reply,
            "lost request": lose_request,
            "stale": stale,
            "error": ec2.refuse("InternalError", status=500)
            if is_ec2
            else github.refuse(502, "Bad"),
            "throttled": ec2.refuse("RequestLimitExceeded", status=503)
            if is_ec2
            else github.refuse(429, "Slow down", {"Retry-After": "5"}),
        }[kind]

    def ours(self, run_id):
        mine = f"{run_id}/"
        return [
            i
            for i in self.sandbox.ec2.running
            if i.tags.get("provisioner:run", "").startswith(mine)
        ]

    def release(self, run_id):
        self.needed = {machine: run for machine, run in self.needed.items() if run != run_id}

    @initialize(fault=START_FAULTS)
    def begin(self, fault):
        self.start(101, 1, Boot(), fault)

    @rule(run_id=RUN_IDS, count=st.integers(1, 2), boot=BOOTS, fault=START_FAULTS)
    def start(self, run_id, count, boot, fault):
        runs = self.sandbox.github.runs
        run = runs.setdefault(run_id, Run(repository=REPOSITORIES[run_id]))
        if run.status == "completed":
            run.status, run.attempt = "in_progress", run.attempt + 1
        before = {instance.id for instance in self.ours(run_id)}
        self.sandbox.machines.next = [boot]
        listed = entry(count=count, boot_timeout="15s", max_lifetime="2h", fallback=[WEST])
        result = self.act("start", run_id, fault, listed)
        self.sandbox.machines.next = []
        made = {instance.id for instance in self.ours(run_id)} - before
        handed_over = set(filter(None, result.outputs.get("ec2-instance-id", "").split(",")))
        self.needed |= dict.fromkeys(handed_over, run_id)
        assert len(handed_over) == (count if result.status == 0 else 0)
        # Whatever else it made is gone, or it has said that it may not be.
        assert made == handed_over or "the stop step ends it" in result.log.lower(), result.log

    @rule(run_id=RUN_IDS, fault=STOP_FAULTS)
    def stop(self, run_id, fault):
        self.release(run_id)
        result = self.act("stop", run_id, fault, entry(fallback=[WEST]))
        if result.status == 0 and fault is None:
            assert self.ours(run_id) == [], result.log
        assert result.status == 0 or "To end it, run:" in result.error

    @rule(run_id=RUN_IDS)
    def complete(self, run_id):
        self.release(run_id)
        if run_id in self.sandbox.github.runs:
            self.sandbox.github.runs[run_id].status = "completed"

    @rule(run_id=RUN_IDS, fault=REAP_FAULTS)
    def reap(self, run_id, fault):
        self.act("reap", run_id, fault, aws_region="all")

    @rule(seconds=st.sampled_from([60, 3600, 8000]))
    def wait(self, seconds):
        self.sandbox.clock.sleep(seconds)

    @invariant()
    def nothing_foreign_is_touched(self):
        assert set(self.bystanders) <= set(leftovers(self.sandbox))

    @invariant()
    def no_runner_ever_has_two_live_machines(self):
        assert not self.shared_a_runner

    @invariant()
    def no_machine_is_ended_while_its_run_needs_it(self):
        for instance in self.sandbox.ec2.instances:
            if instance.id in self.needed and self.sandbox.clock.now() < expiry(instance):
                assert instance.running

    def teardown(self):
        with self.stack:
            self.sandbox.clock.sleep(10)
            for run_id in REPOSITORIES:
                self.complete(run_id)
            for run_id in (101, 103):
                assert self.act("reap", run_id, None, aws_region="all").status == 0
            assert leftovers(self.sandbox) == self.bystanders


@pytest.mark.parametrize("part", range(5))
def test_random_histories_leave_nothing(part):
    """Each part has a seed of its own, so that the workers can share the histories."""
    few = settings(max_examples=6, stateful_step_count=12, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(seed(part)(lambda: Fleet()), settings=few)
