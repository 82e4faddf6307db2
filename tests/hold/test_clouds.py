"""The hold on a booted machine, and the commands that a shell in a cloud runs.

Neither cloud's program is here, so these tests show only what each is asked for.
"""

import json
import os
import subprocess
import time

import pytest

from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot
from provisioner.sandbox.service import Answer, reply
from tests.rig.broker import Broker
from tests.rig.steps import entry, google, until
from tests.rig.terminal import COMMAND
from tests.rig.vm import real_runner

pytestmark = [pytest.mark.slow, pytest.mark.moto]

HOLDING = entry(hold_on_failure="30m", aws_instance_profile="shell")
A_FORKS = {"pull_request": {"head": {"repo": {"id": 2}}}}


@pytest.fixture
def programs(tmp_path, env):
    """Installs stand-ins that write down their arguments, and then run the given script."""
    (folder := tmp_path / "programs").mkdir()
    env["PATH"] = str(folder)

    def install(name, script=""):
        (folder / name).write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >{folder}/said\n{script}\n')
        (folder / name).chmod(0o755)

    install.asked = lambda: (folder / "said").read_text().splitlines()
    return install


@pytest.fixture
def by_hand(env):
    return lambda *words: subprocess.run(
        [*COMMAND, *words], env=os.environ | env, capture_output=True, text=True
    )


@pytest.fixture
def on_ec2(steps, sandbox, programs):
    with_a_profile(sandbox)
    steps.started(HOLDING | {"aws-region": "us-west-2", "aws-ami": "ami-0000000000000west"})
    sandbox.ec2.account.with_an_agent.add(name := sandbox.ec2.running[0].id)
    programs("session-manager-plugin")
    programs("aws", "echo provisioner: exit status 5")
    return name


def with_a_profile(sandbox):
    from moto.iam.models import iam_backends

    backend = iam_backends[sandbox.ec2.account.id]["aws"]
    if "shell" not in backend.instance_profiles:
        backend.create_instance_profile("shell", "/", [])


def test_ec2_is_entered_through_session_manager_in_whichever_region(on_ec2, programs, by_hand):
    assert by_hand("shell", on_ec2, "--", "nvidia-smi").returncode == 5
    assert programs.asked()[:5] == [
        *("ssm", "start-session", "--region=us-west-2", f"--target={on_ec2}"),
        "--document-name=AWS-StartInteractiveCommand",
    ]


@pytest.mark.parametrize(
    ("lack", "said"),
    [
        ("aws", "Install the AWS CLI."),
        ("session-manager-plugin", "Session Manager plugin"),
        ("the agent", "has not connected"),
        ("a profile", "provisioner init --shell"),
        ("a permission", "Allow ssm:StartSession"),
        ("a hold", "No machines are held. Give one of these ids"),
        ("the machine", "There is no leased machine"),
        ("the repository", "Add --repository acme/kernels"),
    ],
)
def test_what_is_lacking_is_named(steps, sandbox, on_ec2, programs, by_hand, tmp_path, lack, said):
    (tmp_path / "programs" / lack).unlink(missing_ok=True)
    if lack == "a profile":
        on_ec2 = steps.started(entry()).outputs["ec2-instance-id"]
    if lack == "the agent":
        sandbox.ec2.account.with_an_agent.clear()
    if lack == "a permission":
        programs("aws", "exit 254")
    words = {"a hold": [], "the machine": ["i-0123456789abcdef0"]}.get(lack, [on_ec2])
    done = by_hand("shell", *words, *["--repository", "acme/other"] * (lack == "the repository"))
    assert (done.returncode in (1, 2), said in done.stderr) == (True, True), done.stderr


def test_doctor_finds_those_beforehand(sandbox, on_ec2, cli, tmp_path):
    def said(listed):
        shown = cli("doctor", "--runs-on-list", json.dumps(listed)).stdout
        return " ".join(shown.partition("shell: ")[2].split())

    assert said(HOLDING).startswith("this computer and login can open one")
    assert "provisioner init --shell" in said(entry(hold_on_failure="5m"))
    denied = Answer.json(400, {"__type": "AccessDeniedException"})
    sandbox.ec2.fault("StartSession", reply(denied))
    assert "Allow ssm:StartSession" in said(HOLDING)
    (tmp_path / "programs/session-manager-plugin").unlink()
    assert "Session Manager plugin" in said(HOLDING)


def test_compute_engine_is_entered_through_its_proxy(steps, sandbox, programs, by_hand, cli):
    listed = json.dumps(google(hold_on_failure="5m"))
    steps.started(runs_on_list=listed)
    [vm] = sandbox.gce.vms
    assert (
        "Install the Google Cloud CLI" in by_hand("shell", vm.id, "--runs-on-list", listed).stderr
    )
    programs("gcloud", "exit 255")
    assert "35.235.240.0/20" in by_hand("shell", vm.id, "--runs-on-list", listed).stderr
    assert programs.asked()[:6] == [
        *("compute", "ssh", vm.id, "--project=acme-ci", "--zone=us-central1-a"),
        "--tunnel-through-iap",
    ]
    for ports, is_open in ((["20-25"], True), (["80"], False)):
        rule = {"sourceRanges": ["0.0.0.0/0"], "allowed": [{"IPProtocol": "tcp", "ports": ports}]}
        programs("gcloud", f"echo '{json.dumps([rule])}'")
        assert ("no firewall rule" in cli("doctor", "--runs-on-list", listed).stdout) != is_open


def test_logs_prints_the_console_as_text(sandbox, on_ec2, by_hand):
    sandbox.ec2.running[
        0
    ].console = f"step gpu\n\x1b[2J{sandbox.github.token}\n::stop-commands::a\n"
    assert by_hand("logs", on_ec2).stdout == "step gpu\n***\n: :stop-commands::a\n"


class TestOnABootedMachine:
    @pytest.fixture
    def clock(self):
        return SystemClock()

    @pytest.fixture
    def broker(self, sandbox, vm):
        sandbox.machines.default = Boot(online_after_s=None)
        sandbox.github.archives["x64"] = real_runner()
        sandbox.ec2.on_launch = lambda instance: vm.boot(instance.script)
        return Broker(sandbox)

    def test_what_ec2_is_sent_opens_the_failed_jobs_folder_until_the_machine_ends_itself(
        self, steps, sandbox, vm, broker, programs, by_hand
    ):
        # This stands for the agent, which runs the session's command with sh.
        vm.fake("sudo", 'exec "$@"')
        vm.image = "{ until [[ -e /mnt/session ]]; do /usr/bin/sleep 0.1; done; "
        vm.image += "sh /mnt/session >/mnt/shown 2>&1; } &"
        broker.queue("gpu", {"run": "echo evidence >left; exit 1"})
        name = steps.started(entry(hold_on_failure="15s")).outputs["ec2-instance-id"]
        until(lambda: "held for 15 s" in vm.console)
        sandbox.ec2.account.with_an_agent.add(name)
        for program in ("aws", "session-manager-plugin"):
            programs(program)
        script = 'echo "$(id -un) $HOME $(cat left) $(find ~ -name ".cred*")."; exit 4'
        by_hand("shell", name, "--", "sh", "-c", script)
        [line] = json.loads(programs.asked()[5].partition("=")[2])["command"]
        (vm.shared / "draft").write_text(line)
        (vm.shared / "draft").rename(vm.shared / "session")
        assert (vm.wait(), vm.events[-1]) == (0, "poweroff")
        assert vm.read("shown") == "runner /home/runner evidence .\nprovisioner: exit status 4\n"
        assert "ended: its hold is over" in vm.console

    @pytest.mark.parametrize("how", ["its worker is killed", "its runner is removed at once"])
    def test_a_job_is_held_though(self, steps, sandbox, vm, broker, how):
        def answer_late(call, proceed):
            answer = broker._serve_runner(call)
            time.sleep(2)  # The listener's next poll finds that it has been removed.
            return answer

        if "removed" in how:
            sandbox.github.fault("unknown", answer_late, when=lambda c: "completejob" in c.path)
            sandbox.github.faults.insert(0, sandbox.github.faults.pop())
        broker.queue("gpu", {"run": "kill -9 $PPID" if "killed" in how else "false"})
        steps.started(entry(hold_on_failure="1s"))
        assert (vm.wait(), "held for 1 s" in vm.console) == (0, True), vm.console
        assert ("result: Canceled" in vm.console) == ("removed" in how)

    @pytest.mark.parametrize("why", ["succeeded", "canceled", "a fork's"])
    def test_no_other_job_is_held(self, steps, vm, broker, why):
        script = {"succeeded": "true", "canceled": "touch /mnt/begun; /usr/bin/sleep 60"}
        event = A_FORKS if why == "a fork's" else {}
        job = broker.queue("gpu", {"run": script.get(why, "false")}, event=event)
        steps.started(entry(hold_on_failure="10m", allow_forks=True))
        if why == "canceled":
            until((vm.shared / "begun").exists)
            job.cancel()
        assert (vm.wait(), "held for" in vm.console) == (0, False)
        assert job.conclusion == (why if why in script else "failed")
