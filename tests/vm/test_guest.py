"""The user data that start sent, under real cloud-init and systemd, in QEMU with no network."""

import shlex
import subprocess
import time
from datetime import datetime

import pytest

from provisioner.boot.console import Console
from tests.rig import needs
from tests.rig.steps import entry
from tests.rig.vm import RUNS_A_JOB

GUEST = needs.ROOT / ".cache/guest"
# Long enough for two boots under emulation.
LIFETIME = "5m"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def boot(steps, sandbox, tmp_path):
    """Returns the console once the guest has powered off, and the seconds to its deadline then."""
    needs.loopback_only()
    qemu = needs.program("qemu-system-x86_64")

    def boot(job, before="", **keys):
        runner = "#!/bin/bash\n" + RUNS_A_JOB.format(job=job).replace(">>/mnt/events", "")
        script = f"""{before}
            echo '#1001 ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/runner
            printf %s {shlex.quote(runner)} >run.sh; chmod +x run.sh"""
        steps.started(entry(pre_runner_script=script, **keys))
        [instance], seed = sandbox.ec2.running, tmp_path / "seed"
        seed.mkdir()
        (seed / "meta-data").write_text(f"instance-id: {instance.id}\n")
        (seed / "user-data").write_bytes(instance.user_data)
        command = [qemu, "-accel", "tcg", "-m", "1024", "-nic", "none", "-display", "none"]
        command += ["-kernel", GUEST / "kernel", "-initrd", GUEST / "initrd"]
        command += ["-append", "root=/dev/vda rw console=ttyS0", "-serial", f"file:{tmp_path}/tty"]
        command += ["-drive", f"if=virtio,format=raw,snapshot=on,file={GUEST}/disk"]
        command += ["-drive", f"if=virtio,driver=vvfat,readonly=on,label=cidata,dir={seed}"]
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=600)
        console = (tmp_path / "tty").read_text(errors="replace")
        assert "reboot: Power down" in console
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
    assert left_s < 2


def test_the_deadline_survives_a_reboot(boot):
    # A gentler reboot ends the boot script first, which may then power off by itself.
    job = "sync; sudo systemctl reboot --force --force; sleep infinity"
    console, left_s = boot(job, max_lifetime=LIFETIME)
    assert console.count("Linux version") == 2
    assert "provisioner: step" not in console.rpartition("Linux version")[2]
    assert left_s < 2
