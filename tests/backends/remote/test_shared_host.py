"""Leases that share a host's cards, against real sshd."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from provisioner.backends.remote.work import HERE
from provisioner.boot.render import script_text
from tests.rig.gpus import build_libcuda, scripted_nvidia_smi
from tests.rig.steps import BriskClock, leftovers, until

pytestmark = pytest.mark.slow

WHOLE = {"runs-on": "gpu", "ssh-host": "one"}
TWO_CARDS = WHOLE | {"gpu": "A10G:2", "share": True}
HOLDS = 'echo "$CUDA_VISIBLE_DEVICES" >>~/cards; exec sleep 600'


@pytest.fixture
def clock():
    return BriskClock()


@pytest.fixture
def host(site):
    """The host has four cards, whose tools only a login shell finds."""
    tools = site.home / "tools"
    tools.mkdir()
    (site.home / "load").write_text("0 0\n" * 4)
    (tools / "nvidia-smi").write_text(f"#!/bin/bash\n{scripted_nvidia_smi(site.home / 'load')}")
    (tools / "nvidia-smi").chmod(0o755)
    build_libcuda(tools / "libcuda.so.1", seen=4)
    with (site.home / ".profile").open("a") as profile:
        profile.write(f"export PATH={tools}:$PATH LD_LIBRARY_PATH={tools} GPU_TRIES=1\n")
    site.give_job(HOLDS)
    return site


def cards_given(host, jobs):
    path = host.home / "cards"
    until(lambda: path.exists() and len(path.read_text().split()) == jobs)
    return sorted(path.read_text().split())


def test_two_shards_run_side_by_side_and_keep_others_out(steps, sandbox, host):
    steps.started(TWO_CARDS, test_matrix=json.dumps([{"runner": "gpu"}] * 2))
    assert cards_given(host, 2) == ["0,1", "2,3"]
    elsewhere = {"GITHUB_REPOSITORY": "acme/other"}
    assert (
        "It has no 1 x A10G free." in steps.start(TWO_CARDS | {"gpu": "A10G"}, env=elsewhere).error
    )
    assert "busy with another lease" in steps.start(WHOLE).error
    assert steps.stop(TWO_CARDS).status == 0
    assert leftovers(sandbox) + host.leftovers() == []


def test_a_lease_without_share_has_the_whole_host(steps, host):
    host.give_job("exec sleep 600")
    steps.started(WHOLE)
    assert "It has no 2 x A10G free." in steps.start(TWO_CARDS).error


def test_a_card_that_somebody_else_is_using_is_not_given(steps, host):
    (host.home / "load").write_text("0 0\n90 4000\n0 0\n0 0\n")
    steps.started(TWO_CARDS)
    assert cards_given(host, 1) == ["0,2"]
    assert "It has no 2 x A10G free." in steps.start(TWO_CARDS).error
    steps.started(TWO_CARDS | {"gpu": ["A10G:2", "A10G"]})
    assert cards_given(host, 2) == ["0,2", "3"]


def test_only_the_cards_that_the_profile_allows_are_given(steps, host):
    with (host.home / ".profile").open("a") as profile:
        profile.write("export CUDA_VISIBLE_DEVICES=1,2,3\n")
    result = steps.run(
        "run", [TWO_CARDS], command='echo "cards $CUDA_VISIBLE_DEVICES"', sync="README.md"
    )
    assert "cards 1,2\n" in result.log
    assert "found 2 x NVIDIA A10G" in result.log


def test_stopping_one_lease_frees_its_cards_and_leaves_its_neighbour(steps, host):
    steps.started(TWO_CARDS)
    steps.started(TWO_CARDS | {"runs-on": "neighbour"})
    cards_given(host, 2)
    assert steps.stop(TWO_CARDS).status == 0
    assert sum("sleep 600" in command for command in host.processes()) == 1
    steps.started(TWO_CARDS)
    assert cards_given(host, 3) == ["0,1", "0,1", "2,3"]


def test_a_crash_frees_the_claims(steps, host):
    steps.started(TWO_CARDS | {"gpu": "A10G:4"})
    [state] = host.home.glob(".provisioner/provisioner-*/state")
    assert "It has no 2 x A10G free." in steps.start(TWO_CARDS).error
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if f"{state}/hold.sh" in path.read_text():
                os.kill(int(path.parent.name), signal.SIGKILL)
    steps.started(TWO_CARDS)


def test_a_host_that_lacks_the_model_fails_the_gate_and_is_not_waited_for(steps, host):
    result = steps.run(
        "run",
        [TWO_CARDS | {"gpu": "H100", "capacity-wait": "1h"}],
        command="true",
        sync="README.md",
    )
    assert "wanted 1 x H100, found 4 x NVIDIA A10G" in result.error


def test_a_jobs_containers_and_docker_login_go_with_it(steps, host):
    docker = host.home / "tools/docker"
    docker.write_text(
        '#!/bin/bash\necho "$*" >>~/docker.log; [[ $* != ps*provisioner-job* ]] || echo c1\n'
    )
    docker.chmod(0o755)
    (host.home / ".docker").mkdir()
    (host.home / ".docker/config.json").write_text("own")
    command = (
        "cd $DOCKER_CONFIG; cat config.json; echo login >config.json; docker run --gpus all img"
    )
    result = steps.run("run", [TWO_CARDS], command=command, sync="README.md")
    assert (result.status, "own" in result.log) == (0, True)
    log = (host.home / "docker.log").read_text()
    assert re.search(r'run --label provisioner-job=provisioner-\S+ .*--gpus "device=0,1" img', log)
    assert "rm -fv c1" in log
    assert (host.home / ".docker/config.json").read_text() == "own"
    assert host.leftovers() == []


def test_amd_cards_are_numbered_as_rocm_does_and_one_in_use_is_passed_over(tmp_path):
    """Node 0 is the CPU, and this user may not open the card of node 2."""
    kfd = tmp_path / "sys/class/kfd/kfd"
    (tmp_path / "dev/dri").mkdir(parents=True)
    for node, minor in {0: 0, 1: 128, 2: 129, 3: 130, 9: 131, 10: 132}.items():
        (folder := kfd / f"topology/nodes/{node}").mkdir(parents=True)
        (folder / "properties").write_text(f"simd_count 1\ndrm_render_minor {minor}\n")
        (folder / "gpu_id").write_text(f"{minor * 7}\n")
        if node not in (0, 2):
            (tmp_path / f"dev/dri/renderD{minor}").touch()
    (kfd / "proc/4242").mkdir(parents=True)
    (kfd / f"proc/4242/vram_{130 * 7}").write_text("1048576\n")
    (kfd / f"proc/4242/vram_{128 * 7}").write_text("0\n")
    cards = re.sub("/sys/class|/dev/dri", rf"{tmp_path}\g<0>", script_text("cards.sh"))
    script = f"""
        make_lock() {{ : >>"$1"; }}; locks={tmp_path}/lock card_locks= WANTED='amd 2 2 0 mi300x'
        CARDS_SCRIPT=$1 GPU_SCRIPT='[[ $ROCR_VISIBLE_DEVICES ]]'; exec 9>$locks
        {script_text(HERE / "host_cards.sh")} claim_cards && echo "$share"
    """
    environ = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    done = subprocess.run(
        ["bash", "-uc", script, "-", cards], env=environ, capture_output=True, text=True
    )
    assert done.stdout.replace("\\", "").split() == [
        *("VENDOR=amd", "CARDS=0,2", "CARD_IDS=renderD128,renderD131", "PARTS=0,2", "ALL_PARTS=4")
    ], done.stderr
