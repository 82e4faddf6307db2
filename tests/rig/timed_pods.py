"""Times pods on the real control plane for scripts/bench, and prints the figures as JSON."""

import json
import os
import re
import statistics
import tempfile
import time
from datetime import datetime
from pathlib import Path

from provisioner.sandbox import Sandbox
from tests.rig import needs
from tests.rig.pods import Pods
from tests.rig.steps import Steps, until
from tests.rig.timed_run import LINE


def delay_s(steps, pods, number):
    """Returns the time from the pod's running to the runner's start, less the gate and download."""
    process = steps.spawn("start", pods.entry | {"gpu": "H100", "k8s-image": "full"})
    # The GPUs come free at moments that fall all over the polling's cycle.
    until(lambda: pods.names("pods"))
    time.sleep(6 + 0.23 * number)
    pods.plane.call("PATCH", f"/api/v1/nodes/{pods.nodes[0].name}/status", room("1"))
    assert steps.finish(process).status == 0
    [container] = pods.running
    marks = re.findall(
        r"(step|finished) ([a-z]+) at ([0-9.]+)", (container.folder / "log").read_text()
    )
    at = {(word, name): float(uptime) for word, name, uptime in marks}
    booted_at = time.time() - float(Path("/proc/uptime").read_text().split()[0])
    own_s = max(at["finished", "gpu"], at["finished", "download"]) - at["step", "gpu"]
    assert steps.stop(pods.entry).status == 0
    pods.plane.call("PATCH", f"/api/v1/nodes/{pods.nodes[0].name}/status", room("0"))
    return booted_at + at["step", "runner"] - own_s - container.running_at


def room(gpus):
    return {"status": {"allocatable": {"nvidia.com/gpu": gpus}}}


def lists_a_second(steps, pods):
    """One of 64 runners has the only GPU, so that start also watches a machine."""
    process = steps.spawn("start", pods.entry | {"gpu": "H100", "count": 64})
    until(lambda: len(pods.names("pods")) == 64 and pods.running)
    time.sleep(10)
    began_at = time.time()
    time.sleep(60)
    calls = [c for c in pods.plane.audited(pods.name) if c["stage"] == "RequestReceived"]
    times = [datetime.strptime(c["stageTimestamp"], "%Y-%m-%dT%H:%M:%S.%f%z") for c in calls]
    process.kill()
    assert steps.stop(pods.entry).status == 0
    return sum(began_at <= at.timestamp() < began_at + 60 for at in times) / 60


def mb_a_second(steps, pods):
    command = f"head -c 1000000000 < <(yes '{LINE}')"
    process = steps.spawn("run", pods.entry | {"gpu": "H100"}, command=command)
    began_at, size = time.time(), 0
    while read := process.stdout.buffer.read1(1 << 20):
        size += len(read)
    assert process.wait() == 0
    assert size > 1e9
    return size / 1e6 / (time.time() - began_at)


with tempfile.TemporaryDirectory() as name, Sandbox() as sandbox, Pods(sandbox) as pods:
    # The tests' shim before kubectl would copy each reply to a file.
    os.environ |= {"PATH": f"{needs.PROGRAMS}/bin:{os.environ['PATH']}", "HOME": name}
    steps, folder = Steps(sandbox, Path(name)), Path(name, "workspace")
    folder.mkdir()
    steps.inputs, steps.env = pods.inputs, pods.env | {"GITHUB_WORKSPACE": str(folder)}
    node = f"/api/v1/nodes/{pods.add_node().name}/status"
    pods.plane.call("PATCH", node, room("0"))
    delays = [delay_s(steps, pods, number) for number in range(5)]
    pods.plane.call("PATCH", node, room("1"))
    figures = {"median-s": statistics.median(delays), "longest-s": max(delays)}
    figures |= {"lists": lists_a_second(steps, pods), "mb-s": mb_a_second(steps, pods)}
    print(json.dumps(figures))
