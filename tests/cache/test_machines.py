"""The cache on booted machines and in pods, under GitHub's real runner program."""

import itertools
import shutil
from contextlib import ExitStack, closing

import pytest

from provisioner.boot.console import Console
from provisioner.boot.programs import RESTIC
from provisioner.runtime.clock import SystemClock
from tests.rig import needs
from tests.rig.broker import Broker
from tests.rig.caches import IN_A_PULL, ON_MAIN, packed_restic, publish
from tests.rig.minio import BUCKET
from tests.rig.shared_vm import fit_four_cards
from tests.rig.steps import entry, google, shared, until
from tests.rig.vm import Vm, real_runner, runner_with

pytestmark = [
    pytest.mark.slow,
    pytest.mark.moto,
    pytest.mark.usefixtures("with_the_role", "minio", "restic"),
]

KERNEL = "__global__ void add(float *a) { a[threadIdx.x] += 1; }"


@pytest.fixture
def clock():
    return SystemClock()


@pytest.fixture
def broker(sandbox):
    sandbox.github.archives["x64"] = real_runner()
    return Broker(sandbox)


@pytest.fixture
def boot(steps, sandbox, tmp_path):
    """Boots a new machine to its end, and returns it."""
    numbers = itertools.count()

    def boot(listed, env, prepare=fit_four_cards):
        (folder := tmp_path / f"vm-{next(numbers)}").mkdir()
        vm = stack.enter_context(closing(Vm(folder)))
        prepare(vm)
        vm.fake("sleep", 'exec /usr/bin/sleep "${1/90/0}"', log=False)
        steps.started(listed, env=env)
        vm.boot([*sandbox.ec2.running, *sandbox.gce.vms][-1].script)
        vm.wait()
        steps.stop(listed)
        return vm

    with ExitStack() as stack:
        yield boot


def saves(minio):
    found = minio.s3.list_objects_v2(Bucket=BUCKET, Prefix="cache/")["Contents"]
    return sum("/snapshots/" in item["Key"] for item in found)


def test_a_file_that_one_machine_compiles_is_a_hit_on_the_next(boot, broker):
    needs.program("ccache")
    compiler, name, code = "gcc", "add.c", "int add(int a) { return a + 1; }"
    if nvcc := shutil.which("nvcc", path="/usr/local/cuda/bin:/usr/local/bin:/usr/bin"):
        compiler, name, code = nvcc, "add.cu", KERNEL
    script = f"""echo '{code}' >{name}; PATH=$PATH:/opt/programs/bin
        ccache --zero-stats; ccache {compiler} -c {name}; test -s add.o
        echo "hits: $(ccache --print-stats | awk '/^direct_cache_hit/ {{ print $2 }}')"; sleep 2"""
    listed, first = entry(gpu="A10G", cache=True), broker.queue("gpu", {"run": script})
    vm = boot(listed, ON_MAIN)
    assert (first.conclusion, "hits: 0" in first.log) == ("succeeded", True), first.log + vm.console
    assert "##[warning]cache: ~/.cache: it starts cold" in first.log
    assert "- `~/.cache`: saved 0.0" in first.summary.partition("### GPU report")[2]

    second = broker.queue(
        "gpu", {"run": f"{script}\n! env | grep -E 'AWS_(SECRET|SESSION)'"}, ref="refs/pull/7/merge"
    )
    vm = boot(listed, IN_A_PULL)
    assert (second.conclusion, "hits: 1" in second.log) == ("succeeded", True), second.log
    assert "restored 0.0" in second.summary
    assert (Console(vm.console).warnings, "cache" in Console(vm.console).step_seconds) == ([], True)


@pytest.mark.parametrize("job", [{"ref": "refs/tags/main"}, {"run_id": 124}])
def test_a_machine_that_can_write_runs_no_step_of_another_run_or_ref(boot, broker, minio, job):
    broker.queue("gpu", {"run": "touch /mnt/ran ~/.cache/a", "if": "always()"}, **job)
    vm = boot(entry(cache=True), ON_MAIN)
    assert ((vm.shared / "ran").exists(), saves(minio), vm.events[-1]) == (False, 0, "poweroff")
    assert "Running job" in vm.console


def test_a_job_that_fails_saves_nothing(boot, broker, minio):
    job = broker.queue("gpu", {"run": "echo half >~/.cache/weights; exit 1"})
    boot(entry(cache=True), ON_MAIN)
    assert (job.conclusion, saves(minio)) == ("failed", 0)
    assert "Nothing was saved, since a job on this machine has failed" in job.summary


def as_a_job_of_main(job):
    return runner_with(
        job, exports="GITHUB_RUN_ID=123 GITHUB_REF=refs/heads/main GITHUB_STEP_SUMMARY=/mnt/events"
    )


def test_a_shared_machine_keeps_one_cache_for_its_jobs_and_compute_engine_reads_it(boot, sandbox):
    folders = ["~/.cache/pip", "/opt/weights"]
    sandbox.github.archives["x64"] = as_a_job_of_main(
        "touch {~/.cache/pip,~/.cache,/opt/weights}/$CUDA_VISIBLE_DEVICES"
    )
    boot(shared(cache=folders, count=2, keep_warm="2s"), ON_MAIN)
    sandbox.github.archives["x64"] = as_a_job_of_main(
        "echo ~/.cache/* ~/.cache/pip/* /opt/weights/* >>/mnt/events"
    )

    def prepare(vm):
        vm.fit_a_gpu()
        vm.fake("nvidia-ctk")

    vm = boot(
        google(cache=folders, pre_runner_script="export RESTIC_PASSWORD=x AWS_PROFILE=x"),
        IN_A_PULL,
        prepare,
    )
    pip = "/home/runner/.cache/pip"
    assert f"{pip} {pip}/0 {pip}/1 /opt/weights/0 /opt/weights/1" in vm.events, vm.console


def test_a_download_that_fails_and_a_closed_folder_fail_no_job(boot, sandbox, monkeypatch):
    publish(sandbox, monkeypatch, RESTIC, "broken.bz2", b"no archive")
    sandbox.github.archives["x64"] = as_a_job_of_main("touch ~/.cache/a")
    vm = boot(entry(cache=["~/.cache", "/etc", "/home"]), ON_MAIN)
    assert Console(vm.console).ending == "the runner exited"
    assert (
        "::warning::cache: /etc: it is not cached, since the job's user cannot write" in vm.console
    )
    assert "::warning::cache: ~/.cache: it was not saved, since restic could not be" in vm.console


def test_a_pod_with_a_minimal_image_saves_for_the_next(steps, pods, sandbox, monkeypatch, tmp_path):
    pods.add_node()
    pods.enforce("restricted")
    sandbox.github.faults.clear()
    publish(sandbox, monkeypatch, RESTIC, "restic.bz2", packed_restic())
    sandbox.github.archives["x64"] = real_runner()
    listed, job = (
        pods.entry | {"cache": True, "gpu": "H100"},
        Broker(sandbox).queue("gpu", {"run": "echo job >~/.cache/a"}),
    )
    steps.started(listed, env=ON_MAIN)
    until(lambda: not pods.running)
    assert (job.conclusion, "saved 0.00 GB" in job.summary) == ("succeeded", True), job.log
    (workspace := tmp_path / "workspace").mkdir()
    env = ON_MAIN | {"GITHUB_WORKSPACE": str(workspace)}
    for seen in ("job", "job run"):
        result = steps.run(
            "run", [listed], env=env, command="echo seen $(<~/.cache/a).; echo run >>~/.cache/a"
        )
        assert (result.status, f"seen {seen}." in result.log) == (0, True), result.log
        assert "cache: ~/.cache: saved 0.00 GB" in result.log
