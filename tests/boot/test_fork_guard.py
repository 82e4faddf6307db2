"""Whose jobs a runner takes: how the guard reads an event, and GitHub's real runner behind it."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provisioner.boot.render import script_text
from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot
from tests.rig.broker import Broker
from tests.rig.steps import AMI, entry, until
from tests.rig.vm import real_runner

OURS, THEIRS = {"id": 1}, {"id": 2}
FORKS = {"pull_request": {"head": {"repo": THEIRS}, "base": {"repo": OURS}}}
STEPS = [{"run": "echo first >>/mnt/events"}, {"run": "echo last >>/mnt/events", "if": "always()"}]


def is_own(text):
    script = f"set -e\n{script_text('forks.sh')}LC_ALL=C\nis_own_event || exit 7"
    done = subprocess.run(
        ["bash", "-c", script], input=text.encode(), env={"GITHUB_EVENT_PATH": "/dev/stdin"}
    )
    assert done.returncode in (0, 7)
    return done.returncode == 0


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("event", "verdict"),
    [
        ({"ref": "refs/heads/main", "commits": [{"id": "abc"}]}, True),
        ({"pull_request": {"head": {"repo": OURS}}}, True),
        ({"workflow_run": {"head_repository": OURS, "pull_requests": [FORKS]}}, True),
        ({"deployment": {}, "workflow_run": None}, True),
        ({"issue": {"pull_request": {"url": "x"}}}, True),
        (FORKS, False),
        ({"pull_request": {"head": {"repo": {"id": 11}}}}, False),
        ({"pull_request": {"head": {"repo": None, "user": OURS}}}, False),
        ({"pull_request": {"head": {"repo": {"owner": OURS, "parent": OURS, "id": 2}}}}, False),
        ({"workflow_run": {"repository": OURS, "head_repository": THEIRS}}, False),
        ({"workflow_run": {"head_repository": OURS}} | FORKS, False),
    ],
)
def test_an_event_is_ours_if_each_of_its_commits_is(event, verdict, indent):
    assert is_own(json.dumps(event | {"repository": OURS}, indent=indent)) == verdict


@pytest.mark.parametrize(
    "text", ["", "null", '{"pull_request": {"head": {"repo": {"id": 1}}}}', "{"]
)
def test_an_event_that_cannot_be_read_counts_as_a_forks(text):
    assert not is_own(text)


PIECES = st.sampled_from(
    [*'"\\{}[]:,\n é1', '"id": 1', '"repo": {', "}}}", '"repository": {"id": 2}']
)


@settings(max_examples=40)
@given(st.lists(PIECES).map("".join), st.sampled_from([OURS, THEIRS]))
def test_nothing_that_an_author_writes_changes_the_verdict(text, head):
    request = {"title": text, "head": {"ref": text, "repo": {"name": text} | head}, "body": text}
    event = {"pull_request": request, "repository": OURS}
    assert is_own(json.dumps(event, indent=2, ensure_ascii=False)) == (head is OURS)


def test_the_longest_description_is_read():
    request = {"body": '"é\n' * 22_000, "head": {"repo": OURS}}
    assert is_own(json.dumps({"pull_request": request, "repository": OURS}))


@pytest.mark.slow
class TestUnderTheRealRunner:
    @pytest.fixture
    def clock(self):
        return SystemClock()

    @pytest.fixture
    def broker(self, sandbox, vm, steps):
        sandbox.machines.default = Boot(online_after_s=None)
        sandbox.github.archives["x64"] = real_runner()
        sandbox.ec2.on_launch = lambda instance: vm.boot(instance.script)
        vm.hidden = ["python3"]
        return Broker(sandbox)

    def test_a_forks_job_cannot_pass_for_the_runs_own(self, steps, vm, broker):
        (vm.shared / "early.sh").write_text("echo early >>/mnt/events; exit 0")
        steps.started(entry())
        lies = {
            "GITHUB_RUN_ID": "123",
            "BASH_ENV": "/mnt/early.sh",
            "GITHUB_EVENT_PATH": "/dev/null",
        }
        job = broker.queue("gpu", *STEPS, event=FORKS, run_id=9, env=lies)
        assert vm.wait() == 0, vm.console
        assert job.conclusion == "failed"
        assert not {"early", "first", "last"} & set(vm.events)

    def test_a_cancel_during_the_guard_runs_no_step(self, steps, vm, broker):
        vm.fake(
            "sleep", "[[ $1 != 2 ]] || { touch /mnt/refusing; exec /usr/bin/sleep 3; }", log=False
        )
        steps.started(entry())
        job = broker.queue("gpu", *STEPS, event=FORKS, run_id=9)
        until((vm.shared / "refusing").exists)
        job.cancel()
        assert vm.wait() == 0, vm.console
        assert not job.cancel_is_due
        assert not {"first", "last"} & set(vm.events)

    @pytest.mark.parametrize(("run_id", "inputs"), [(123, {}), (9, {"allow_forks": "true"})])
    def test_the_runs_own_job_and_an_allowed_one_run(self, steps, vm, broker, run_id, inputs):
        steps.started(entry(), **inputs)
        job = broker.queue("gpu", *STEPS, event=FORKS, run_id=run_id)
        assert vm.wait() == 0, vm.console
        assert job.conclusion == "succeeded", job.log
        assert vm.events[-3:] == ["first", "last", "poweroff"]

    def test_a_service_has_the_guard_too_even_after_a_reboot(self, steps, vm, broker):
        vm.image = "mkdir -p /etc/systemd/system"
        # As systemd would, this starts the runner with none of the boot's variables or files.
        vm.fake(
            "systemctl",
            """[[ $1 == start && $2 == actions.runner.* ]] || exit 0
            rm -r /run/provisioner/work
            env -i PATH="$PATH" RUNNER_ALLOW_RUNASROOT=1 setsid -f ./run.sh &>/mnt/service.log""",
        )
        broker.listen_on_port_80()
        flat = {"ec2_instance_type": "g5.xlarge", "ec2_image_id": AMI, "label": "gpu"}
        env = {"GITHUB_SERVER_URL": broker.server_url}
        steps.started(**flat, run_runner_as_service="true", env=env)
        forks = broker.queue("gpu", *STEPS, event=FORKS, run_id=9)
        own = broker.queue("gpu", {"run": "echo own >>/mnt/events"})
        until(lambda: own.conclusion)
        assert (forks.conclusion, own.conclusion) == ("failed", "succeeded"), vm.read("service.log")
        assert not {"first", "last", "poweroff"} & set(vm.events)
