"""What the job's user may do, and what it finds on the machine."""

import re

import pytest

from tests.rig import needs
from tests.rig.vm import runner_with

pytestmark = pytest.mark.slow

# Google's agent makes this group and this rule before our script runs.
GOOGLES_IMAGE = """groupadd -g 1001 google-sudoers
echo '%google-sudoers ALL=(ALL:ALL) NOPASSWD:ALL' >/etc/sudoers.d/google_sudoers"""


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_the_job_has_sudo_only_if_it_is_asked_for(boot, vm, is_asked_for):
    needs.program("sudo")
    vm.image = GOOGLES_IMAGE
    # No process of the sandbox can gain rights, so root asks the real sudo what the user may do.
    vm.fake("poweroff", "sudo -l -U runner >/mnt/rights; echo poweroff >>/mnt/events", log=False)
    boot(runner_with("id -Gn >/mnt/groups"), runner_sudo=is_asked_for)
    assert vm.wait() == 0, vm.console
    assert "job 1001" in vm.events
    assert "google-sudoers" not in vm.read("groups")
    expected = "(ALL : ALL) NOPASSWD: ALL" if is_asked_for else "is not allowed to run sudo"
    assert expected in vm.read("rights")


def test_a_group_of_the_users_name_is_not_taken_over(boot, vm):
    vm.image = "groupadd runner"
    boot(runner_with("id -gn >/mnt/group"))
    assert vm.wait() == 0, vm.console
    assert vm.read("group") == "provisioner\n"


@pytest.mark.parametrize("has_cuda", [False, True])
def test_cudas_programs_come_last_on_the_jobs_path(boot, vm, has_cuda):
    vm.image = "mkdir -p /usr/local/cuda/bin" if has_cuda else "rm -rf /usr/local/cuda"
    boot(runner_with("printenv PATH >/mnt/path"), pre_runner_script="export PATH=/own:$PATH")
    assert vm.wait() == 0, vm.console
    folders = vm.read("path").strip().split(":")
    assert (folders[0], folders[-1] == "/usr/local/cuda/bin") == ("/own", has_cuda)
    assert re.search(r"provisioner: disk: [\d.]+[kMGT]B free", vm.console)
