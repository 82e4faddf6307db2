"""Follows large logs over real SSH for scripts/bench, and prints what that took as JSON."""

import json
import os
import re
import signal
import tempfile
import time
from pathlib import Path

from provisioner.sandbox import Sandbox
from tests.rig.site import HOST, Cluster, Site
from tests.rig.steps import Steps

LINE = "[ 42%] Building CUDA object src/kernels/CMakeFiles/attention.dir/flash_forward.cu.o"


def measure(steps, site, folder):
    process = steps.spawn("run", HOST, command=f"head -c 1000000000 < <(yes '{LINE}')")
    began_at, size, peak_kb = time.time(), 0, 0
    while read := process.stdout.buffer.read1(1 << 20):
        size += len(read)
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
    assert process.wait() == 0
    figures = {"mb": size / 1e6, "seconds": time.time() - began_at, "peak-mb": peak_kb / 1e3}

    command = f"touch result; head -c 1000000000 < <(yes '{LINE}'); touch ~/began; sleep 600"
    process = steps.spawn("run", HOST, command=command, collect="result")
    size = 0
    while not (site.home / "began").exists():
        size += len(process.stdout.buffer.read1(1 << 20))
    process.send_signal(signal.SIGINT)
    began_at = time.time()
    process.stdout.buffer.read()
    return figures | {
        "unread-mb": 1000 - size / 1e6,
        "cancel-seconds": time.time() - began_at,
        "collected": (folder / "evidence/result").exists(),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, Sandbox() as sandbox, Cluster() as cluster:
        path, folder = os.environ["PATH"], Path(name)
        with Site(cluster, sandbox) as site:
            os.environ["PATH"] = path  # The tests' shim before ssh would copy each reply to a file.
            (folder / "workspace").mkdir()
            steps = Steps(sandbox, folder)
            steps.inputs = site.inputs | {"evidence-dir": f"{folder}/evidence"}
            steps.env = site.env | {"GITHUB_WORKSPACE": f"{folder}/workspace"}
            print(json.dumps(measure(steps, site, folder)))
