"""Whatever doctor passes, run and start can do, on a cluster that is set up like a real one."""

import re

import pytest

from tests.boot.test_gate import nvidia_smi
from tests.rig.gpus import build_libcuda
from tests.rig.site import CLUSTER, HOST
from tests.rig.steps import BriskClock, until

pytestmark = pytest.mark.slow

# This sbatch refuses more than one CPU, as a site's policy may.
STINGY = """sbatch() {
  [[ $* != *cpus-per-gpu* ]] && { command sbatch "$@"; return; }
  echo 'sbatch: error: QOSMaxCpuPerJobLimit' >&2; return 1
}
export -f sbatch"""


@pytest.fixture
def clock():
    return BriskClock()


@pytest.mark.parametrize(
    ("listed", "bashrc", "works", "said"),
    [
        (CLUSTER | {"gpu": "A100-80GB"}, "", True, "has 2 CPUs, 2000M of memory"),
        (CLUSTER | {"gpu": "A100", "min-cpus": 3, "min-memory": 1}, "", True, "has 3 CPUs, 1G of"),
        (CLUSTER | {"gpu": "A100"}, STINGY, True, "so the job asks only for its GPUs"),
        (CLUSTER | {"gpu": "H100"}, "", False, "Its types are a100-40gb:1, a100-80gb:1, l4:2."),
        (CLUSTER | {"slurm-partition": "short"}, "", True, "allows 4h, so that is the job's"),
        (CLUSTER | {"slurm-partition": "short", "max-lifetime": "5h"}, "", False, "Partition"),
        (CLUSTER | {"slurm-partition": "b"}, "", False, "PartitionDown"),
        (CLUSTER, "echo Hello; printf 'no newline'", True, "step command"),
        (HOST | {"min-cpus": 4000}, "", False, "where the least is 4000"),
    ],
)
def test_doctor_run_and_start_agree(steps, site, tmp_path, listed, bashrc, works, said):
    site.cluster.start_slurm()
    # The stand-in's third and fourth GPUs are the node's A100s.
    gpus = site.with_gpus(nvidia_smi("NVIDIA A100-SXM4-80GB", 4), build_libcuda)
    with (site.home / ".profile").open("a") as profile:
        profile.write(gpus)
    (site.home / ".bashrc").write_text(bashrc)
    (tmp_path / "sent").touch()
    run = steps.run(
        "run", [listed], command="ls sent", sync="sent", env={"GITHUB_WORKSPACE": str(tmp_path)}
    )
    assert said in run.log
    doctor, start = steps.run("doctor", [listed]), steps.start(listed)
    assert [step.status == 0 for step in (doctor, run, start)] == [works] * 3, (
        doctor.log + start.log
    )


def test_a_runner_is_watched_while_another_waits_in_the_queue(steps, site, sandbox):
    site.cluster.start_slurm()
    site.cluster.slurm(
        "sbatch", "--gres=gpu:4", "-J", "theirs", "-o", "/dev/null", "--wrap=sleep 300"
    )
    until(lambda: site.cluster.jobs("%T") == ["RUNNING"])
    # The host's first runner fails. The cluster makes room only once that has been replaced.
    fails_once = "[[ -e ~/failed ]] || { touch ~/failed; exit 1; }"

    def make_room(call, proceed):
        site.cluster.slurm("scancel", "--name=theirs")
        return proceed()

    site.tap.fault("hand_over", make_room, when=lambda _: (site.home / "failed").exists())
    result = steps.started(
        CLUSTER | {"slurm-gres": "gpu:1", "slurm-queue-wait": "2h"},
        {"ssh-host": "two", "pre-runner-script": fails_once},
    )
    assert re.search(r"is waiting \(.*failed at step 'pre-runner-script'", result.log, re.S)
    assert len(site.cluster.jobs()) == 1
    assert [runner.online for runner in sandbox.github.runners.values()] == [True, True]
