"""What people put in pre-runner-script works, and the job starts in the state that it left."""

import base64
import random

import pytest

from provisioner.boot.console import Console
from tests.rig.steps import BriskClock, entry, until
from tests.rig.vm import runner_with

pytestmark = pytest.mark.slow

SETS_STATE = """
ulimit -Sn 3000; ulimit -Ss 16384; umask 027; unset NEEDRESTART_SUSPEND
greet() { echo hello; }; export -f greet
export GPU=7 SERVICE=web state=texas token=mine
"""
SHOWS_STATE = (
    'echo "$(ulimit -Sn) $(ulimit -Ss) $(umask) ${NEEDRESTART_SUSPEND-unset} $(greet)'
    ' $GPU $SERVICE $state $token"'
)
STATE = "3000 16384 0027 unset hello 7 web texas mine\n"


def test_with_machulavs_inputs_the_job_starts_in_the_state_that_the_script_left(boot_flat, vm):
    script = f"{SETS_STATE}\nexport HOME=/tmp; renice -n 3 -p $$"
    boot_flat(f'{SHOWS_STATE} >/mnt/job; echo "$HOME $(nice)" >/mnt/more', pre_runner_script=script)
    assert vm.wait() == 0, vm.console
    assert vm.read("job") == STATE
    assert vm.read("more") == "/tmp 3\n"


def test_user_1001_gets_that_state_too_on_top_of_the_images_limits(boot, vm):
    vm.image = "printf '* soft %s\\n' 'nofile 2000' 'msgqueue 4096' >/etc/security/limits.d/a.conf"
    job = f'{SHOWS_STATE} >/mnt/job; echo "$(ulimit -Sq) $HOME $(id -Gn)" >/mnt/more'
    boot(runner_with(job), pre_runner_script=SETS_STATE)
    assert vm.wait() == 0, vm.console
    assert vm.events[-2:] == ["job 1001", "poweroff"]
    assert vm.read("job") == STATE
    limit, home, *groups = vm.read("more").split()
    assert limit == "4096"
    assert home == "/home/runner"
    assert "docker" in groups


@pytest.mark.parametrize("clock", [BriskClock()])
def test_a_job_on_a_host_gets_that_state_too(steps, site):
    steps.started({"runs-on": "gpu", "ssh-host": "one", "pre-runner-script": SETS_STATE})
    site.give_job(f"{SHOWS_STATE} >~/new; mv ~/new ~/state")
    until((site.home / "state").exists)
    assert (site.home / "state").read_text() == STATE
    assert steps.stop({"runs-on": "gpu", "ssh-host": "one"}).status == 0


def test_the_scripts_own_trap_runs_before_the_job_and_its_tracing_ends(boot, vm, sandbox):
    script = """set -x; export SHELLOPTS; exec >/mnt/own-log 2>&1
        trap 'echo cleaned >>/mnt/events' EXIT; export KEPT=yes"""
    boot(runner_with('echo "$KEPT" >>/mnt/events'), pre_runner_script=script)
    assert vm.wait() == 0, vm.console
    assert vm.events[-5:] == ["cleaned", "docker info", "job 1001", "yes", "poweroff"]
    assert "provisioner: step runner" in vm.console
    assert "rsaparams" not in vm.console + vm.read("own-log")


@pytest.mark.parametrize("script", ["exec true", "trap true EXIT; exit 0"])
def test_a_script_that_leaves_its_shell_still_gets_a_runner(boot, vm, script):
    boot(pre_runner_script=script)
    assert vm.wait() == 0, vm.console
    assert vm.events[-2:] == ["job 1001", "poweroff"]
    assert "the job lacks its exports" in vm.console


def test_a_failure_after_the_script_is_not_blamed_on_it(boot, vm):
    boot(pre_runner_script="userdel runner")
    assert vm.wait() != 0
    assert "the image has no user" in Console(vm.console).failure
    assert "FAILED pre-runner-script" not in vm.console
    assert vm.events[-2:] == ["sleep 90", "poweroff"]


def test_what_the_runner_lacks_is_installed_after_the_script_and_through_its_proxy(boot, vm):
    vm.fake("ldconfig", log=False)
    vm.fake("apt-cache", "echo libicu74", log=False)
    vm.fake("apt-get", "[[ $https_proxy == http://proxy:3128 ]]")
    boot(pre_runner_script="echo script >>/mnt/events; export https_proxy=http://proxy:3128")
    assert vm.wait() == 0, vm.console
    script, update, install = vm.events[2:5]
    assert script == "script"
    assert update == "apt-get -q update"
    assert install.endswith("install libicu74")


@pytest.mark.parametrize("has_systemd", [True, False])
def test_the_script_and_the_job_can_wait_for_cloud_init(boot, vm, has_systemd):
    vm.fake("cloud-init", "until [[ -e /mnt/cloud-init-done ]]; do /usr/bin/sleep 0.1; done")
    if has_systemd:
        vm.image = "mkdir -p /run/systemd/system /etc/systemd/system"
        unit = "/run/systemd/system/provisioner.service"
        start = f"env -i $(sed -n 's/^ExecStart=//p' {unit}) &"
        vm.fake("systemctl", f'if [[ $* == "start --no-block provisioner" ]]; then {start} fi')
    wait = "cloud-init status --wait"
    boot(runner_with(wait), pre_runner_script=wait)
    assert vm.wait() == 0, vm.console
    assert vm.events[-3:] == ["job 1001", wait, "poweroff"]
    assert vm.events.count("poweroff") == 1


def test_the_documented_room_for_a_script_remains(steps, sandbox):
    script = base64.b64encode(random.Random(0).randbytes(7 * 768)).decode()
    steps.started(entry(gpu="A10G", pre_runner_script=f": {script}"))
    assert script in sandbox.ec2.running[0].script
