"""The Slurm back end, against real Slurm behind a real gateway."""

import json
import re

import pytest

from tests.boot.test_gate import nvidia_smi
from tests.rig.gpus import build_libcuda
from tests.rig.steps import BriskClock, entry, key_of, until

pytestmark = pytest.mark.slow

CLUSTER = {"runs-on": "gpu", "slurm-host": "login"}


@pytest.fixture
def clock():
    return BriskClock()


@pytest.fixture(autouse=True)
def _slurm(site):
    site.cluster.start_slurm()


def occupy(site):
    site.cluster.slurm(
        "sbatch", "--gres=gpu:4", "-J", "theirs", "-o", "/dev/null", "--wrap=sleep 300"
    )
    until(lambda: site.cluster.jobs("%T") == ["RUNNING"])


def test_the_job_is_as_asked_and_shows_others_no_secret(steps, site, sandbox, monkeypatch):
    monkeypatch.setenv("CALLERS_OWN", "private")
    gpus = site.with_gpus(nvidia_smi("NVIDIA L4", 2), build_libcuda)
    keys = {
        "gpu": "L4",
        "max-lifetime": "90m",
        "slurm-options": "-c 2 --mem=1G",
        "slurm-account": "lab",
    }
    steps.started(CLUSTER | keys | {"pre-runner-script": gpus})
    [job] = site.cluster.jobs("%i")
    shown = site.cluster.slurm("scontrol", "show", "job", job)
    for fact in ("gres:gpu:l4:1", "TimeLimit=01:30:00", "Requeue=0", "NumCPUs=2", "Account=lab"):
        assert fact in shown
    [runner] = sandbox.github.runners.values()
    assert f"repository=acme/kernels&run=123/1&label=gpu&runner={runner.name}" in shown

    key = key_of(sandbox.github.calls("mint")[0])[0]
    script = site.cluster.slurm("scontrol", "write", "batch_script", job, "-")
    assert "hold.sh" in script
    assert key not in shown + script + "".join(site.processes())
    [folder] = site.home.glob(".provisioner/provisioner-*")
    assert folder.stat().st_mode & 0o077 == 0

    site.give_job("env >~/env")
    until(lambda: not site.cluster.jobs())
    env = (site.home / "env").read_text()
    assert "CUDA_VISIBLE_DEVICES=0\n" in env
    assert "CALLERS_OWN" not in env
    assert "SSH_CONN" not in env
    result = steps.stop(CLUSTER)
    assert result.status == 0
    assert result.warnings == ""
    assert site.leftovers() == []


def test_the_gate_counts_only_the_gpus_that_the_job_was_given(steps, site):
    gpus = site.with_gpus(nvidia_smi("NVIDIA L4", 2), build_libcuda)
    result = steps.start(
        CLUSTER | {"gpu": "L4:2", "slurm-gres": "gpu:1", "pre-runner-script": gpus}
    )
    assert result.error.count("wanted 2 x L4, found 1 x NVIDIA L4") == 1
    assert "no node to use but n1" in result.error
    assert site.leftovers() == []


def test_partitions_that_can_never_serve_are_passed_at_once(steps, site):
    log = steps.started(
        CLUSTER | {"slurm-partition": "none, b, short, a", "max-lifetime": "5h"}
    ).log
    for reason in ("Invalid partition", "PartitionDown", "Partition(TimeLimit|Config)"):
        assert re.search(f"was refused. .*{reason}", log)
    assert site.cluster.jobs("%P") == ["a"]
    assert len(list(site.home.glob(".provisioner/provisioner-*"))) == 1


def test_a_full_cluster_shows_its_reason_and_gives_way_to_ec2(steps, site, sandbox):
    occupy(site)
    listed = CLUSTER | {
        "slurm-gres": "gpu:1",
        "slurm-queue-wait": "3m",
        "fallback": entry(runs_on=None),
    }
    assert re.search(r"still waiting after 3m.* \((Resources|None)\)", steps.started(listed).log)
    assert site.cluster.jobs() == ["theirs"]
    assert len(sandbox.ec2.running) == 1
    assert steps.stop(listed).status == 0
    assert site.cluster.jobs() == ["theirs"]
    assert sandbox.ec2.running == []


def test_the_registration_is_made_only_after_a_long_wait_in_the_queue(steps, site, sandbox, clock):
    occupy(site)
    began = clock.now()

    def release(call, proceed):
        clock.sleep(1500)
        site.cluster.slurm("scancel", "--name=theirs")
        return proceed()

    site.tap.fault("allocation", lambda call, proceed: None, times=5)  # The connection drops too.
    site.tap.fault("allocation:done", release)
    [started] = json.loads(
        steps.started(CLUSTER | {"slurm-gres": "gpu:1", "slurm-queue-wait": "9h"}).outputs[
            "runners"
        ]
    )
    [mint] = sandbox.github.calls("mint")
    assert mint.at - began > 1500
    assert started["zone"] == "n1"
    assert f"expires={started['expires']}" in site.cluster.jobs("%k")[0]


def test_an_sbatch_that_times_out_after_submitting_makes_one_job(steps, site):
    (site.home / ".bashrc").write_text(
        'sbatch() { command sbatch "$@" >/dev/null; echo "sbatch: Socket timed out" >&2; false; }'
        "\nexport -f sbatch; echo a greeting"
    )
    steps.started(CLUSTER)
    [name] = site.cluster.jobs()
    assert len(site.cluster.slurm("squeue", "-ht", "all", "-n", name).splitlines()) == 1


def test_a_controller_that_does_not_answer_is_not_an_empty_queue(steps, site):
    steps.started(CLUSTER)
    (site.home / ".bashrc").write_text("squeue() { return 1; }; export -f squeue")
    result = steps.stop(CLUSTER)
    assert result.status == 1
    assert "squeue failed" in result.error
    assert len(site.cluster.jobs()) == 1


def test_a_job_is_found_by_its_own_lease_when_its_record_is_gone(steps, site):
    steps.started(CLUSTER)
    for record in site.home.glob(".provisioner/leases/*/*"):
        record.unlink()
    assert steps.stop(CLUSTER).status == 0
    assert site.cluster.jobs() == []


def test_doctor_asks_slurm_about_each_partition(steps, site):
    log = steps.run("doctor", [CLUSTER | {"slurm-partition": "a, none", "gpu": "L4"}]).log
    assert re.search("ok +login: partition a.*\nwarning +login: partition none: .*nvalid", log)
    assert steps.run("doctor", [CLUSTER | {"gpu": "L4:3"}]).status == 1


def test_the_id_of_a_job_is_enough_to_stop_it(steps, site, sandbox):
    [started] = json.loads(steps.started(CLUSTER).outputs["runners"])
    assert re.fullmatch(r"login:\d+", started["id"])
    assert steps.stop(ec2_instance_id=started["id"]).status == 0
    assert site.cluster.jobs() == sandbox.ec2.log == []
