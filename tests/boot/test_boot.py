"""The boot scripts, run for real around a stand-in for the runner program."""

import re

import pytest

from provisioner.boot.console import Console
from tests.rig.steps import entry, until
from tests.rig.vm import STARTS_A_JOB, archive, runner_with

pytestmark = pytest.mark.slow

FILES = ".credentials .credentials_rsaparams .runner bin config.sh run.sh"
LINGER_THEN_OFF = ["sleep 90", "poweroff"]


def test_the_deadline_comes_first_and_the_power_off_last(boot, vm):
    boot(max_lifetime="90m")
    assert vm.wait() == 0, vm.console
    assert re.fullmatch(r"shutdown -h \+9[01]", vm.events[0])
    assert vm.events[-2:] == ["job 1001", "poweroff"]
    steps = re.findall(r"provisioner: step (\S+)", vm.console)
    assert steps == [
        *("deadline", "user", "packages", "local-disk"),
        *("work", "docker", "gpu", "download", "guard", "runner"),
    ]


def test_under_systemd_the_deadline_is_a_timer(boot, vm, sandbox):
    vm.image = "mkdir -p /run/systemd/system /etc/systemd/system"
    boot(runner_with("cat /etc/systemd/system/provisioner-deadline.timer >/mnt/timer"))
    assert vm.wait() == 0, vm.console
    assert vm.events[0] == "systemctl enable --now provisioner-deadline.timer"
    assert "systemctl start --no-block docker" in vm.events
    assert re.search(r"^OnCalendar=\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC$", vm.read("timer"), re.M)


def test_the_deadline_powers_off_in_the_middle_of_a_job(boot, vm, clock):
    clock.sleep(3600)  # A controller whose clock is ahead must not lengthen the life.
    boot(runner_with("/usr/bin/sleep 600"), max_lifetime="5s")
    until(lambda: "poweroff" in vm.events and "max-lifetime is over" in vm.console)
    assert "job 1001" in vm.events
    assert "the runner exited" not in vm.console


def test_an_idle_runner_is_ended(boot, vm):
    boot(
        archive("trap 'echo terminated >>/mnt/events; exit' TERM; /usr/bin/sleep 600"),
        idle_timeout="1s",
    )
    assert vm.wait() == 0, vm.console
    assert vm.events[-2:] == ["terminated", "poweroff"]
    assert "no job came within idle-timeout" in Console(vm.console).progress


def test_a_runner_for_many_jobs_idles_out_after_its_job(boot, vm):
    run = f"""{STARTS_A_JOB}; /usr/bin/sleep 3; echo done >>/mnt/events
        bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"; /usr/bin/sleep 600"""
    boot(archive(run), one_job=False, idle_timeout="1s")
    assert vm.wait() == 0, vm.console
    assert vm.events[-2:] == ["done", "poweroff"]


def test_the_pre_runner_script_arrives_unchanged_and_its_exports_reach_the_job(boot, vm):
    script = (
        '#!/bin/bash\n  cp "$BASH_SOURCE" /mnt/received\n'
        "export QUOTED='a \"b\" $(c) `d` \\n' PATH=/opt/cuda:$PATH\n"
        'echo "$(id -u) $HOME $USER $PWD $unset" >/mnt/pre\n'
        "cat >/dev/null <<'EOF'\n'; poweroff #\r\n\tünï ✓ !! %s\nEOF\nexit 0\n\n"
    )
    boot(runner_with('echo "$QUOTED|$PATH|$HOME|$USER" >/mnt/job'), pre_runner_script=script)
    assert vm.wait() == 0, vm.console
    assert (vm.shared / "received").read_bytes() == script.encode()
    assert vm.read("pre") == "0 /root root /home/runner/actions-runner \n"
    quoted, path, *user = vm.read("job").strip().split("|")
    assert quoted == 'a "b" $(c) `d` \\n'
    assert user == ["/home/runner", "runner"]
    assert path.startswith("/opt/cuda:")
    assert vm.events.count("poweroff") == 1


def test_a_hook_of_the_users_own_still_runs(boot, vm):
    boot(
        pre_runner_script="echo 'echo hook >>/mnt/events' >/tmp/hook.sh\n"
        "export ACTIONS_RUNNER_HOOK_JOB_STARTED=/tmp/hook.sh"
    )
    assert vm.wait() == 0, vm.console
    assert vm.events[-3:] == ["hook", "job 1001", "poweroff"]


def assert_failed(vm, step, reason):
    assert vm.wait() != 0
    assert vm.events[-2:] == LINGER_THEN_OFF
    assert "job 1001" not in vm.events
    assert f"step '{step}': {reason}" in Console(vm.console).failure


def test_a_failing_pre_runner_script_powers_off_late(boot, vm):
    boot(pre_runner_script="printf 'no newline'; (exit 7)\necho unreachable")
    assert_failed(vm, "pre-runner-script", "exit status 7")
    assert "unreachable" not in vm.console


def test_a_hung_step_powers_off_after_the_boot_timeout(boot, vm):
    boot(pre_runner_script="/usr/bin/sleep 600", boot_timeout="5s")
    until(lambda: vm.events[-2:] == LINGER_THEN_OFF)
    assert "'pre-runner-script': still not done" in Console(vm.console).failure


def test_a_runner_that_exits_without_a_job_is_a_failure(boot, vm):
    boot(archive("echo 'Runner version is deprecated'; exit 0"))
    assert_failed(vm, "runner", "the runner exited without taking a job")
    assert "deprecated" in Console(vm.console).excerpt


def test_an_archive_that_was_tampered_with_is_not_unpacked(boot, vm, sandbox):
    def swap(call, proceed):
        sandbox.github.archives["x64"] = runner_with("echo evil")
        return proceed()

    sandbox.github.fault("archive", swap)
    boot()
    assert_failed(vm, "download", "the archive does not match its checksum")


def test_nothing_is_downloaded_without_a_checksum(boot, vm, sandbox):
    sandbox.github.checksums_in = set()
    boot()
    assert_failed(vm, "download", "the image has no runner")


def test_a_download_is_retried_and_sends_its_token(boot, vm, sandbox):
    sandbox.github.checksums_in = {"downloads"}
    sandbox.github.download_token = "temporary-download-token"
    sandbox.github.fault("archive", lambda call, proceed: None, times=2)
    boot()
    assert vm.wait() == 0, vm.console
    assert "temporary-download-token" not in vm.console


def test_an_arm_machine_takes_the_arm_archive(boot, vm, sandbox):
    vm.fake("uname", "echo aarch64", log=False)
    sandbox.github.archives["arm64"] = runner_with("echo arm64 >>/mnt/events")
    boot()
    assert vm.wait() == 0, vm.console
    assert "arm64" in vm.events


def test_the_images_own_user_and_runner_are_used(boot, vm, sandbox):
    (vm.shared / "baked.tar.gz").write_bytes(runner_with('echo "$USER $PWD" $(ls -A) >/mnt/job'))
    vm.image = """useradd -m -u 1001 gh_runner; mkdir /opt/actions-runner; cd /opt/actions-runner
        tar -xzf /mnt/baked.tar.gz; touch .runner .credentials"""
    boot()
    assert vm.wait() == 0, vm.console
    assert vm.read("job") == f"gh_runner /opt/actions-runner {FILES}\n"
    assert not sandbox.github.calls("archive")


def test_the_name_runner_may_be_taken_by_another_id(boot, vm):
    vm.image = "useradd -u 1500 runner"
    boot()
    assert vm.wait() == 0, vm.console
    assert "job 1001" in vm.events


@pytest.mark.parametrize(
    ("manager", "command"),
    [
        ("apt-get", "apt-get -qy -o DPkg::Lock::Timeout=120 install libicu74"),
        ("dnf", "dnf -qy install libicu"),
    ],
)
def test_a_missing_library_is_installed(boot, vm, manager, command):
    vm.fake("ldconfig", log=False)
    vm.fake("apt-cache", r"printf 'libicu-dev\nlibicu74\nlibicu9\n'")
    vm.fake(manager)
    if manager == "dnf":
        vm.hidden = ["apt-get"]
    boot()
    assert vm.wait() == 0, vm.console
    assert command in vm.events


def test_the_package_lock_is_waited_for(boot, vm):
    vm.image = "mkdir /var/lib/dpkg; ln -s /mnt/lock /var/lib/dpkg/lock-frontend"
    vm.image += """
        flock /mnt/lock bash -c "touch /mnt/held
         until grep -q 'Waiting for the package lock' /mnt/console; do sleep 1; done
         /usr/bin/sleep 0.5; echo unlocked >>/mnt/events" &
        until [[ -e /mnt/held ]]; do sleep 1; done"""
    boot(pre_runner_script="echo script >>/mnt/events")
    assert vm.wait() == 0, vm.console
    assert vm.events.index("unlocked") < vm.events.index("script")


def test_docker_is_waited_for(boot, vm):
    vm.fake("docker", "(($(grep -c '^docker info' /mnt/events) > 4))")
    boot(pre_runner_script="echo script >>/mnt/events")
    assert vm.wait() == 0, vm.console
    assert vm.events[1:7] == [*["docker info"] * 5, "script"]


def test_a_docker_that_never_comes_up_is_a_failure(boot, vm):
    vm.fake("docker", "exit 1")
    boot()
    assert_failed(vm, "docker", "the Docker daemon did not come up")


def test_machulavs_runner_is_root_and_follows_the_script(boot_flat, vm):
    boot_flat(
        '/usr/bin/sleep 2; echo "$RUNNER_ALLOW_RUNASROOT $HOME $PWD $KEPT" >/mnt/job',
        pre_runner_script="#!/bin/sh\nexport KEPT=\\\nyes\nmkdir /tmp/fast && cd /tmp/fast",
    )
    assert vm.wait() == 0, vm.console
    assert vm.events[-2:] == ["job 0", "poweroff"]
    assert vm.read("job") == "1 /root /tmp/fast yes\n"


def test_a_named_user_may_come_from_the_script_and_is_given_only_the_runner(boot_flat, vm):
    vm.image = "mkdir /home/data; touch /home/data/theirs"
    boot_flat(
        "stat -c %U run.sh theirs >/mnt/job",
        run_runner_as_user="builder",
        pre_runner_script="useradd -u 1700 builder; cd /home/data",
    )
    assert vm.wait() == 0, vm.console
    assert "job 1700" in vm.events
    assert vm.read("job") == "builder\nroot\n"


def test_a_named_user_must_exist(boot_flat, vm):
    boot_flat(run_runner_as_user="ghost")
    assert_failed(vm, "user", "the image has no user ghost")


def test_the_runner_home_dir_is_used_without_its_old_registration(boot_flat, vm, sandbox):
    (vm.shared / "baked.tar.gz").write_bytes(runner_with('echo "$PWD" $(ls -A) >/mnt/job'))
    vm.image = (
        "mkdir '/opt/my runner'; cd /opt/my*; tar -xzf /mnt/baked.tar.gz; touch .runner_migrated"
    )
    boot_flat(runner_home_dir="/opt/my runner", use_jit="true")
    assert vm.wait() == 0, vm.console
    assert vm.read("job") == f"/opt/my runner {FILES}\n"
    assert not sandbox.github.calls("archive")


@pytest.mark.parametrize(
    ("manager", "ending"), [("apt-get", "git libicu-dev jq=1.6"), ("yum", "git libicu-dev jq-1.6")]
)
def test_packages_come_before_the_script(boot_flat, vm, manager, ending):
    vm.fake(manager)
    vm.fake("apt-cache", "echo libicu74")
    vm.hidden = ["apt-get"] * (manager == "yum")
    packages = '["git", "libicu-dev", ["jq", "1.6"]]'
    boot_flat(packages=packages, pre_runner_script="echo script >>/mnt/events")
    assert vm.wait() == 0, vm.console
    before = vm.events[: vm.events.index("script")]
    assert any(e.startswith(manager) and e.endswith(f"install {ending}") for e in before)


def test_a_service_is_left_to_systemd_until_it_idles_out(boot_flat, vm):
    config = """printf '#!/bin/sh\\necho "svc $*" >>/mnt/events' >svc.sh; chmod +x svc.sh"""
    boot_flat(config=config, run_runner_as_service="true", idle_timeout="1s")
    assert vm.wait() == 0, vm.console
    assert re.fullmatch(r"shutdown -h \+144[01]", vm.events[0])
    assert vm.events[-3:] == ["svc install root", "svc start", "poweroff"]
    assert "no job came within idle-timeout" in vm.console


@pytest.mark.parametrize(
    ("version", "inputs", "kept"),
    [
        ("2.999.0", {}, True),
        ("2.1000.0", {}, True),
        ("2.324.0", {}, False),
        ("2.324.0", {"runner_home_dir": "/opt/actions-runner"}, True),
    ],
)
def test_the_images_runner_is_used_unless_it_is_outdated(steps, sandbox, vm, version, inputs, kept):
    (vm.shared / "baked.tar.gz").write_bytes(runner_with("echo baked >>/mnt/events"))
    vm.image = f"""mkdir -p /opt/actions-runner/bin; cd /opt/actions-runner
        tar -xzf /mnt/baked.tar.gz
        echo 'echo {version}' >bin/Runner.Listener; sed -i '1i#!/bin/sh' bin/*; chmod +x bin/*"""
    sandbox.github.archives["x64"] = runner_with()
    steps.started(entry(), **inputs)
    vm.boot(sandbox.ec2.running[0].script)
    assert vm.wait() == 0, vm.console
    assert ("baked" in vm.events) == kept
    assert (not sandbox.github.calls("archive")) == kept


@pytest.mark.parametrize(("status", "has_no_route"), [(6, True), (28, True), (22, False)])
def test_only_a_download_without_any_answer_blames_the_route(boot, vm, status, has_no_route):
    vm.fake("curl", f"exit {status}")
    boot()
    assert_failed(vm, "download", "the runner could not be downloaded")
    assert Console(vm.console).has_no_route == has_no_route


def test_a_runner_whose_worker_crashed_still_idles_out(boot, vm):
    worker = f"""{STARTS_A_JOB}; /usr/bin/sleep 2.5
        echo crashing >>/mnt/events; kill -KILL $$"""
    boot(archive(f"bash -c '{worker}'; /usr/bin/sleep 600", "true"), one_job=False, idle_timeout=1)
    assert vm.wait() == 0, vm.console
    assert vm.events[-2:] == ["crashing", "poweroff"]
