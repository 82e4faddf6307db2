"""Images that are pulled during the boot, and Docker on Google's default image."""

import pytest

from provisioner.boot.console import Console
from provisioner.sandbox import Boot
from tests.rig.steps import entry, google
from tests.rig.vm import RUNS_A_JOB, archive, runner_with

pytestmark = pytest.mark.slow


def test_pulls_hold_nothing_back_and_one_that_fails_only_warns(boot, vm, steps, sandbox):
    pull = """[[ $1 == pull ]] || exit 0
        echo "with $DOCKER_CONFIG" >>/mnt/events
        [[ $3 != typo ]] && /usr/bin/sleep 600"""
    vm.fake("docker", pull)
    late_job = "until grep -q 'pull -q slow' /mnt/events; do sleep 1; done" + RUNS_A_JOB
    boot(
        archive(late_job.format(job="")),
        docker_pull="typo, docker://slow:1",
        pre_runner_script="export DOCKER_CONFIG=/own",
    )
    assert vm.wait() == 0, vm.console
    assert vm.events.index("docker info") < vm.events.index("docker pull -q typo")
    assert {"docker pull -q slow:1", "with /own", "job 1001"} <= set(vm.events)
    assert "\n::warning::docker-pull could not fetch typo\n" in vm.console
    sandbox.machines.default = Boot(console=vm.console)
    started = steps.started(entry(runs_on="next"), env={"GITHUB_STEP_SUMMARY": str(steps.summary)})
    assert started.warnings == "next: docker-pull could not fetch typo"


# Each package puts its program on the PATH.
APT = """case ${*: -1} in
  docker.io) install /bin/true /usr/local/bin/docker ;;
  nvidia-container-toolkit) install /usr/local/sbin/record /usr/local/bin/nvidia-ctk ;;
esac"""


@pytest.fixture
def boot_google(steps, sandbox, vm):
    def boot_google(*, has_docker=False, has_toolkit=False, apt=APT):
        vm.path = f"{vm.path}:/usr/local/bin"
        vm.image = "rm -rf /usr/local/bin/* /etc/docker /etc/apt/sources.list.d/*"
        vm.fake("record", 'echo "${0##*/} $*" >>/mnt/events', log=False)
        vm.image += "; install /usr/local/sbin/record /usr/local/bin/nvidia-ctk" * has_toolkit
        vm.fit_a_gpu()
        vm.fake("apt-get", apt)
        vm.fake("curl", '[[ $* == */gpgkey ]] || exec /usr/bin/curl "$@"', log=False)
        vm.hidden = ["docker", "dockerd", "nvidia-ctk"]
        if not has_docker:
            vm.remove_fakes("docker", "dockerd")
        sandbox.github.archives["x64"] = runner_with("id -Gn >/mnt/groups; cp -r /etc/docker /mnt")
        steps.started(google())
        vm.boot(sandbox.gce.vms[0].script)
        assert vm.wait() == 0, vm.console
        before_job = vm.events[: vm.events.index("job 1001")]
        return [event.split()[-1] for event in before_job if " install " in event]

    return boot_google


def test_googles_image_gets_the_toolkit_and_docker_before_the_job(boot_google, vm):
    assert boot_google() == ["nvidia-container-toolkit", "docker.io"]
    assert "nvidia-ctk runtime configure --runtime=docker" in vm.events
    assert "docker" in vm.read("groups").split()
    assert "cgroupfs" in vm.read("docker/daemon.json")
    assert Console(vm.console).warnings == []


def test_a_docker_that_is_there_is_restarted_to_see_the_toolkit(boot_google, vm):
    assert boot_google(has_docker=True) == ["nvidia-container-toolkit"]
    assert "systemctl restart docker" in vm.events


def test_a_failed_install_only_warns(boot_google, vm):
    boot_google(apt="exit 100")
    toolkit, docker = Console(vm.console).warnings
    assert "toolkit could not be installed" in toolkit
    assert "Docker could not be installed" in docker


def test_a_toolkit_that_is_there_is_registered_with_the_new_docker(boot_google, vm):
    assert boot_google(has_toolkit=True) == ["docker.io"]
    assert "nvidia-ctk runtime configure --runtime=docker" in vm.events
