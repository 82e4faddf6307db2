"""A booted machine that jobs share, under GitHub's real runner and under a stand-in for it."""

import re
from contextlib import closing

import pytest

from provisioner.boot.console import Console
from provisioner.runtime.clock import SystemClock
from provisioner.sandbox import Boot
from tests.rig.broker import Broker
from tests.rig.shared_vm import SharedVm, fit_four_cards
from tests.rig.steps import google, key_of, leftovers, shared, until
from tests.rig.vm import DOCKER, archive, real_runner, runner_with

pytestmark = [pytest.mark.slow, pytest.mark.moto, pytest.mark.usefixtures("store")]

BEGINS = """
echo "$CUDA_VISIBLE_DEVICES $(id -u) $(nproc)" >/mnt/{name}
touch {{.,~,/tmp,/dev/shm,$TMPDIR}}/{name}-file
echo '{{"{name}-login": 1}}' >$DOCKER_CONFIG/config.json
(env -i setsid /usr/bin/sleep {seconds} &)
docker create --gpus all {name}
until [[ -e /mnt/{awaits} ]]; do sleep 0.2; done
"""
LOOKS = """
exec >/mnt/found 2>/dev/null
find /dev/shm /home /run /tmp -name first-file -o -name second-file || true
grep -rsl 'first.login' /home /run /tmp --include config.json || true
grep -sahE 'sleep.60[12]' /proc/[0-9]*/cmdline | tr '\\0' ' ' || true
docker ps -aq >/mnt/containers
echo $CUDA_VISIBLE_DEVICES >/mnt/third
"""


@pytest.fixture
def clock():
    return SystemClock()


def test_two_jobs_run_side_by_side_and_a_third_finds_nothing_of_the_first(steps, sandbox, vm):
    machine = SharedVm(steps, vm)
    vm.image += "\nchmod 1777 /dev/shm"
    with closing(machine.dockerd):
        first = machine.queue(BEGINS.format(name="first", seconds=601, awaits="second"))
        second = machine.queue(BEGINS.format(name="second", seconds=602, awaits="third"))
        third = machine.queue(LOOKS)
        process = machine.serve(shared(gpu="A10G:2", max_machines=1, keep_warm="12s"))
        assert vm.wait() == 0, vm.console

    assert [job.conclusion for job in (first, second, third)] == ["succeeded"] * 3, first.log
    cards, user, _ = zip(*(vm.read(name).split() for name in ("first", "second")), strict=True)
    assert (set(cards), user) == ({"0,1", "2,3"}, ("1001", "1001"))
    assert vm.read("third").strip() == cards[0]
    given = {made["Image"]: made["HostConfig"] for made in machine.dockerd.created}
    assert [",".join(given[n]["DeviceRequests"][0]["DeviceIDs"]) for n in ("first", "second")] == [
        *cards
    ]
    assert given["first"]["CpusetCpus"] != given["second"]["CpusetCpus"]

    found = vm.read("found")
    assert (found.count("second-file"), "sleep 602" in found) == (5, True)
    assert not re.search("first|config.json|601", found)
    assert (len(vm.read("containers").split()), machine.dockerd.containers) == (1, {})
    assert Console(vm.console).ending == "no job came within keep-warm"
    assert vm.events[-1] == "poweroff"
    assert key_of(sandbox.github.calls("mint")[0])[0] not in vm.console
    [instance] = sandbox.ec2.instances
    instance.end(Boot.state_reason)
    sandbox.github.runs[9].status = "completed"
    until(lambda: leftovers(sandbox) == [])
    assert process.poll() in (None, 0)


def test_a_container_job_and_the_report_have_only_the_jobs_cards(steps, sandbox, vm):
    """Only the first two cards are busy, so the job that has the others must report them idle."""
    fit_four_cards(vm)
    (vm.shared / "load").write_text("90 40960\n" * 2 + "0 0\n" * 2)
    vm.fake("docker", f"{DOCKER}\n[[ $1 != exec ]] || /usr/bin/sleep 3")
    sandbox.github.archives["x64"], broker = real_runner(), Broker(sandbox)
    steps.started(shared(gpu="A10G:2", count=2, keep_warm="1s"))
    jobs = [
        broker.queue("gpu", {"run": "true"}, container={"image": "cuda", "options": "--gpus all"})
        for _ in range(2)
    ]
    vm.boot(sandbox.ec2.running[0].script)
    assert vm.wait() == 0, vm.console
    assert [job.conclusion for job in jobs] == ["succeeded"] * 2, jobs[0].log
    created = " ".join(event for event in vm.events if event.startswith("docker create"))
    assert sorted(re.findall(r"--gpus (\S+)", created)) == ['"device=0,1"', '"device=2,3"']
    assert sorted("| 100% | 0.0 GB |" in job.summary for job in jobs) == [False, True]


@pytest.fixture
def boot_shared(steps, sandbox, vm):
    """The mailbox has all the runners by the time that the machine boots."""

    def boot_shared(runner, **keys):
        fit_four_cards(vm)
        sandbox.github.archives["x64"] = runner
        steps.started(shared(**{"keep_warm": "2s"} | keys))
        vm.boot(sandbox.ec2.running[0].script)

    return boot_shared


def post_one_more(sandbox):
    """Adds a runner to the mailbox, as a serve would. The stand-in runner reads no registration."""
    [bucket] = sandbox.s3.moto.buckets
    key = f"machines/{sandbox.ec2.instances[0].tags['provisioner:runner']}/mailbox"
    sandbox.s3.moto.put_object(bucket, key, b"provisioner-mailbox 1\n7 0 .runner=e30=\n")


def test_each_of_four_jobs_has_one_card_and_what_the_script_exported(boot_shared, vm):
    job = """echo $CUDA_VISIBLE_DEVICES $FROM_SCRIPT $(<~/.toolrc) $(ulimit -n) $(id -gn) |
        tee -a /mnt/events
        sleep 3"""
    script = "export FROM_SCRIPT=yes; ulimit -n 777; echo rc >/home/runner/.toolrc"
    boot_shared(runner_with(job), count=4, pre_runner_script=script)
    assert vm.wait() == 0, vm.console
    assert sorted(e for e in vm.events if " yes " in e) == [
        f"{n} yes rc 777 provisioner-seat-{n}" for n in range(4)
    ]
    assert Console(vm.console).gpus == "4 x NVIDIA A10G"
    assert Console(vm.console).failure is None


def test_a_runner_in_the_mailbox_is_run_once_however_long_it_stays_there(boot_shared, vm):
    boot_shared(runner_with(), count=2, keep_warm="4s")
    assert vm.wait() == 0, vm.console
    assert vm.events.count("job 1001") == 2


def test_a_machine_whose_card_fails_between_jobs_drains(boot_shared, sandbox, vm):
    boot_shared(runner_with(": >/mnt/load"), keep_warm="10m")
    vm.fake("sleep", "exec /usr/bin/sleep 0.2", log=False)
    until(lambda: "job 1: cleaned" in vm.console)
    post_one_more(sandbox)
    assert vm.wait() == 0, vm.console
    assert "draining: job 7 failed at gpu" in vm.console
    assert (vm.events.count("job 1001"), Console(vm.console).failure) == (1, None)


def test_a_machine_that_cannot_be_cleaned_drains_and_lets_the_neighbour_finish(
    boot_shared, sandbox, vm
):
    vm.fake("docker", '[[ $* != *"label=provisioner-job="*-1 ]]', log=False)
    job = """if [[ $CUDA_VISIBLE_DEVICES != 0 ]]; then
        until [[ -e /mnt/go ]]; do sleep 1; done; echo done >>/mnt/events
    fi"""
    boot_shared(runner_with(job), count=2, keep_warm="10m")
    until(lambda: "draining: the containers of job 1 stay" in vm.console)
    until(lambda: vm.events.count("job 1001") == 2)
    post_one_more(sandbox)
    polls = len(sandbox.s3.calls("GetObject"))
    until(lambda: len(sandbox.s3.calls("GetObject")) > polls + 1)
    (vm.shared / "go").touch()
    assert vm.wait() == 0, vm.console
    assert (vm.events.count("job 1001"), vm.events[-2:]) == (2, ["done", "poweroff"])


def test_the_boot_fails_unless_every_seat_has_its_cards(steps, sandbox, vm):
    fit_four_cards(vm)
    vm.fake("sleep", "exec /usr/bin/sleep 0.01", log=False)
    (vm.shared / "load").write_text("0 0\n" * 3)
    steps.started(shared())
    vm.boot(sandbox.ec2.running[0].script)
    vm.wait()
    assert "wanted 4 x A10G, found 3" in Console(vm.console).failure
    assert vm.events[-1] == "poweroff"


def test_a_first_runner_that_fails_is_a_failed_boot_and_is_not_kept_warm(boot_shared, vm):
    boot_shared(archive("exit 0"), keep_warm="10m")
    vm.wait()
    assert "step 'runner': the runner exited without taking a job" in Console(vm.console).failure
    assert vm.events[-1] == "poweroff"


def test_a_vacant_machine_powers_off_once_half_its_life_is_over(boot_shared, vm):
    boot_shared(runner_with(), max_lifetime="24s", keep_warm="10m")
    assert vm.wait() == 0, vm.console
    assert Console(vm.console).ending == "it takes no more jobs"


def test_the_spot_notice_reaches_every_job(boot_shared, vm, metadata):
    boot_shared(runner_with("/usr/bin/sleep 600"), count=2, aws_spot=True)
    until(lambda: vm.events.count("job 1001") == 2)
    metadata.has_notice = True
    until(lambda: vm.console.count("ended: the provider is taking this spot machine back") == 2)
    assert Console(vm.console).had_spot_notice


def test_a_vm_on_compute_engine_reads_its_own_metadata(steps, sandbox, vm, metadata):
    fit_four_cards(vm, "L4")
    vm.fake("nvidia-ctk")
    sandbox.github.archives["x64"] = runner_with(
        "echo card $CUDA_VISIBLE_DEVICES >>/mnt/events; sleep 3"
    )
    steps.started(
        google(gcp_type="g2-standard-48", gpu="L4", share=True, count=2, keep_warm="2s"), store=""
    )
    [metadata.vm] = sandbox.gce.vms
    vm.boot(metadata.vm.script)
    assert vm.wait() == 0, vm.console
    assert {"card 0", "card 1"} <= set(vm.events)
