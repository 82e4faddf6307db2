"""The user data that start sent, under real cloud-init and systemd, in QEMU with no network."""

import re
import shlex
import time
from datetime import datetime

import pytest

from provisioner.boot.console import Console
from tests.rig import needs
from tests.rig.guest import run_guest
from tests.rig.steps import entry
from tests.rig.vm import RUNS_A_JOB

# This is long enough for two boots under emulation.
LIFETIME = "5m"

pytestmark = [pytest.mark.timeout(900), pytest.mark.moto]


@pytest.fixture
def boot(steps, sandbox, tmp_path):
    """Returns the console once the guest has powered off, and the seconds to its deadline then."""

    def boot(job, before="", **keys):
        runner = "#!/bin/bash\n" + RUNS_A_JOB.format(job=job).replace(">>/mnt/events", "")
        script = f"""{before}
            echo '#1001 ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/runner
            printf %s {shlex.quote(runner)} >run.sh; chmod +x run.sh"""
        steps.started(entry(pre_runner_script=script, **keys))
        [instance] = sandbox.ec2.running
        console = run_guest(instance.user_data, tmp_path)
        expires = datetime.strptime(instance.tags["provisioner:expires"], "%Y-%m-%dT%H:%M:%S%z")
        return console, expires.timestamp() - time.time()

    return boot


def test_the_guest_powers_off_after_its_job(boot, sandbox):
    padding = "\n".join(f"# line {number}" for number in range(1000))
    console, left_s = boot('echo "ran as $(id -u)" | sudo tee /dev/console', before=padding)
    assert sandbox.ec2.running[0].user_data.startswith(b"\x1f\x8b")
    assert "ran as 1001" in console
    assert "provisioner: ended: the runner exited" in console
    assert left_s > 0


def test_the_guest_says_why_a_step_failed_and_powers_off(boot):
    console, left_s = boot("", before="echo 'E: no such package'; exit 100")
    assert Console(console).failure.endswith("'pre-runner-script': exit status 100")
    assert "E: no such package" in Console(console).excerpt
    assert left_s > 0


def test_the_deadline_survives_a_job_that_cancels_shutdown(boot):
    job = "sudo shutdown -c; echo cancelled | sudo tee /dev/console; sleep infinity"
    console, left_s = boot(job, max_lifetime=LIFETIME)
    assert "cancelled" in console
    assert "provisioner: ended: max-lifetime is over" in console
    assert "provisioner: FAILED" not in console
    assert left_s < 2


def test_the_deadline_survives_a_reboot(boot):
    # A hard reboot gives the boot script no chance to power off by itself.
    job = "sync; sudo systemctl reboot --force --force; sleep infinity"
    console, left_s = boot(job, max_lifetime=LIFETIME)
    assert console.count("Linux version") == 2
    assert "provisioner: step" not in console.rpartition("Linux version")[2]
    assert left_s < 2


def test_the_runner_is_outside_cloud_init_and_keeps_the_scripts_limits(boot):
    before = "cloud-init status --wait --long; ulimit -Sn 3000; ulimit -l unlimited"
    job = """sudo systemctl restart provisioner
        echo "seen: $(cloud-init status), $(cat /proc/self/cgroup), $(ulimit -Sn), $(ulimit -l)"
        sleep 3"""
    console, _ = boot(job, before)
    assert "seen: status: done, 0::/system.slice/provisioner.service, 3000, unlimited" in console
    assert "provisioner: ended: the runner exited" in console


def test_the_image_builder_stays_up_until_its_timer(tmp_path):
    user_data = (needs.ROOT / "ami/user-data.yml").read_text().replace("=120min", "=150s")
    on_disk = "$(find /etc/systemd -name build-deadline.timer | wc -l)"
    probe = f"runcmd: ['echo built, {on_disk} timers on disk >/dev/console']\n"
    console = run_guest(f"{user_data}{probe}".encode(), tmp_path)
    assert "built, 0 timers on disk" in console
    powered_off_at = re.search(r"\[ *([0-9.]+)\] reboot: Power down", console)[1]
    assert float(powered_off_at) > 150
