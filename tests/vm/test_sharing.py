"""A shared machine under real cloud-init, systemd and Docker, in QEMU. The GPUs are stand-ins."""

import base64
import re
import shlex
from urllib.parse import urlsplit

import pytest

from provisioner.boot.console import Console
from tests.rig.gpus import build_libcuda, scripted_nvidia_smi
from tests.rig.guest import run_guest
from tests.rig.steps import shared
from tests.rig.vm import RUNS_A_JOB

pytestmark = [pytest.mark.timeout(900), pytest.mark.moto]

# The first job leaves a container, a process of root's, and a file that only root can remove. The
# second runs out of memory, and then looks at what is left once the first has been cleaned.
JOB = """
card=${CUDA_VISIBLE_DEVICES:0:1}
say() { echo "card $CUDA_VISIBLE_DEVICES: $*" | sudo tee /dev/console; }
say "limit $(cat /sys/fs/cgroup$(cut -d : -f 3 /proc/self/cgroup)/memory.max)"
docker run -d --network none --name "of-$card" -v "$PWD:/w" box \\
  /busybox sh -c '/busybox mkdir -p /w/a/b; /busybox sleep 900'
sudo setsid -f env -i sleep "70$card"
[[ $CUDA_VISIBLE_DEVICES == 0,1 ]] && exit
python3 -c 'bytearray(600 << 20)' || say "out of memory $?"
while [[ -e ../../seat-0 ]]; do sleep 1; done
left=$(grep -ahoE '^sleep.70[0-9]' /proc/[0-9]*/cmdline | tr -d '\\0')
say containers $(docker ps -a --format '{{.Names}}') processes $left.
"""


def test_a_job_is_held_to_its_memory_and_leaves_nothing_even_as_root(
    steps, sandbox, store, tmp_path
):
    runner = "#!/bin/bash\n" + RUNS_A_JOB.format(job=f"({JOB})").replace(">>/mnt/events", "")
    script = f"""mkdir /box && cp /bin/busybox /box && tar -cC /box . | docker import - box
        printf %s {shlex.quote(runner)} >run.sh; chmod +x run.sh"""
    steps.started(
        shared(gpu="A10G:2", count=2, runner_sudo=True, keep_warm="5s", pre_runner_script=script)
    )
    build_libcuda(tmp_path / "libcuda", seen=4)
    objects = sandbox.s3.moto.buckets[store[5:]].keys
    files = {
        "/usr/lib/libcuda.so.1": (tmp_path / "libcuda").read_bytes(),
        "/usr/bin/nvidia-smi": f"#!/bin/bash\n{scripted_nvidia_smi('/load')}".encode(),
        "/load": b"0 0\n" * 4,
        **{f"/s3/{store[5:]}/{key}": objects[key].value for key in objects},
    }
    image = [
        f"base64 -d <<<{base64.b64encode(data).decode()} | install -D /dev/stdin {path}"
        for path, data in files.items()
    ]
    # The guest has no network, so it serves the store's objects to itself.
    port = urlsplit(sandbox.s3.url).port
    image += ["ldconfig", f"systemd-run python3 -m http.server -b 127.0.0.1 -d /s3 {port}"]
    console = run_guest(sandbox.ec2.running[0].user_data, tmp_path, image="\n".join(image))

    limits = {int(size) >> 20 for size in re.findall(r"card \d,\d: limit (\d+)", console)}
    assert [400 < mib < 512 for mib in limits] == [True], console[-4000:]
    assert "card 2,3: out of memory 137" in console
    assert "card 2,3: containers of-2 processes sleep702." in " ".join(console.split()), console[
        -4000:
    ]
    assert "draining" not in console
    assert Console(console).ending == "no job came within keep-warm"
