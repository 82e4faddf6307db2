"""Provisioner's own overhead, on the real clock, with latency and EC2's launch bucket."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.common import ACTION, IMAGE, Figure, step_environ
from provisioner.sandbox import Boot, Sandbox

LATENCY_S = 0.05
BURST, PER_SECOND = 5, 2
PAIRS = 15
BASELINE = [sys.executable, str(Path(__file__).with_name("baseline.py"))]


@contextmanager
def world(others: int = 0) -> Iterator[Sandbox]:
    with Sandbox() as sandbox:
        sandbox.ec2.add_image(IMAGE)
        sandbox.ec2.limit_launches(BURST, PER_SECOND)
        sandbox.ec2.latency_s = sandbox.github.latency_s = LATENCY_S
        for number in range(others):
            sandbox.github.add_runner(f"other-{number}", f"repos/{sandbox.repository}", ["cpu"])
        yield sandbox


def peak_mb(process: "subprocess.Popen[str]") -> int:
    """Waits for the process, and returns the most memory that it held."""
    peak_kb = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kb = max(peak_kb, *map(int, re.findall(r"VmHWM:\s+(\d+)", status)), 0)
        time.sleep(0.05)
    return round(peak_kb * 1024 / 1e6)


def start_environ(sandbox: Sandbox, **keys: object) -> dict[str, str]:
    entry = {"runs-on": "gpu", "aws-type": "g5.xlarge", "aws-ami": IMAGE, "aws-spot": False}
    return step_environ(sandbox, **{"runs-on-list": json.dumps(entry | keys)})


def run(command: list[str], environ: dict[str, str]) -> tuple[float, float]:
    """Runs the command, and returns when it began and when it ended."""
    began = time.time()
    subprocess.run(command, env=environ, stdout=subprocess.DEVNULL, check=True)
    return began, time.time()


def ratio(name: str, pairs: list[tuple[float, float]]) -> Figure:
    """The first pair only warms the caches."""
    ours, base = (median(times) for times in zip(*pairs[1:], strict=True))
    return Figure(
        f"{name}, times the baseline", ours / base, 1.3, detail=f"{ours:.2f} s, {base:.2f} s"
    )


def first_launch() -> Iterator[Figure]:
    def once(command: list[str]) -> float:
        with world() as sandbox:
            began, _ = run(command, start_environ(sandbox))
            return sandbox.ec2.calls("RunInstances")[0].at - began

    pairs = [(once(ACTION), once([*BASELINE, "start", IMAGE])) for _ in range(PAIRS + 1)]
    yield ratio("process start to the first launch request", pairs)


def whole_stop() -> Iterator[Figure]:
    def once(command: list[str]) -> float:
        with world() as sandbox:
            run(ACTION, start_environ(sandbox))
            began, ended = run(command, step_environ(sandbox, mode="stop", label="gpu"))
            if sandbox.ec2.running or sandbox.github.runners:
                raise SystemExit(f"{command} left something behind.")
            return ended - began

    yield ratio("whole stop", [(once(ACTION), once([*BASELINE, "stop"])) for _ in range(PAIRS + 1)])


def online_to_return() -> Iterator[Figure]:
    def once(boot_s: float) -> float:
        with world() as sandbox:
            sandbox.machines.default = Boot(online_after_s=boot_s)
            _, ended = run(ACTION, start_environ(sandbox))
            return ended - sandbox.ec2.running[0].launched_at - boot_s

    # The boots span more than one period of the poller, so that the worst moment is met.
    worst_s = max(once(1 + number * 0.06) for number in range(20))
    yield Figure("runner online to start returning, worst of 20, seconds", worst_s, 1.5)


def many_runners() -> Iterator[Figure]:
    with world() as sandbox:
        environ = start_environ(sandbox, count=64)
        began = time.time()
        with subprocess.Popen(ACTION, env=environ, stdout=subprocess.DEVNULL, text=True) as process:
            used_mb = peak_mb(process)
        took_s = sandbox.ec2.instances[-1].launched_at - began
        yield Figure("64 runners: machines", len(sandbox.ec2.running), 64, 64)
        yield over_the_limit("64 runners", took_s, 64)
        yield Figure("64 runners: peak memory, MB", used_mb, 250)


def many_offers() -> Iterator[Figure]:
    with world() as sandbox:
        types = [f"{family}.{size}xlarge" for family in ("g5", "g6") for size in (2, 4, 8, 16)]
        subnets = [sandbox.ec2.subnet(f"us-east-1{zone}") for zone in "abc"]
        sandbox.ec2.sell_out(market="spot")
        for name in types[:-1]:
            sandbox.ec2.sell_out(name)
        for subnet in subnets[:-1]:
            sandbox.ec2.sell_out(subnet=subnet)
        keys = {"aws-type": types, "aws-subnet": subnets, "aws-spot": True}
        began, _ = run(ACTION, start_environ(sandbox, **keys))
        yield Figure("48 offers: launch requests", len(sandbox.ec2.calls("RunInstances")), 48, 48)
        yield over_the_limit("48 offers", sandbox.ec2.running[0].launched_at - began, 48)


def over_the_limit(name: str, took_s: float, requests: int) -> Figure:
    limit_s = (requests - BURST) / PER_SECOND
    detail = f"{took_s:.1f} s, {limit_s:g} s"
    return Figure(f"{name}: times the bucket's limit", took_s / limit_s, 1.15, detail=detail)


def counted_requests() -> Iterator[Figure]:
    for others in (0, 1000):
        with world(others) as sandbox:
            sandbox.machines.default = Boot(online_after_s=120)
            run(ACTION, start_environ(sandbox))
            counted = sum(not c.answer or c.answer.status != 304 for c in sandbox.github.log)
            yield Figure(f"2-minute boot among {others} runners: counted requests", counted, 10)


def points() -> Iterator[Figure]:
    for count, limit in ((64, 600), (256, 900)):
        with world(others=1000) as sandbox:
            sandbox.machines.default = Boot(online_after_s=60)
            run(ACTION, start_environ(sandbox, count=count))
            spent = [(c.at, 1 if c.method == "GET" else 5) for c in sandbox.github.log]
            most = max(sum(p for at, p in spent if since <= at < since + 60) for since, _ in spent)
            yield Figure(
                f"{count} runners among 1,000: points in the worst minute", most, limit - 1
            )
