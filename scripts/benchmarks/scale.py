"""The work that grows with the size of a start, or of a log."""

import base64
import json
import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import IMAGE, Figure, step_environ
from provisioner.runtime.lines import WholeLines
from provisioner.runtime.log import Log
from provisioner.sandbox import Sandbox

RUNNERS, OFFERS = 256, 360
# This prints the process's CPU time when the first round is over. Its clock skips every wait.
ONE_ROUND = """
import os, sys, time
from provisioner.app.action import run_action
from provisioner.app.prepare import Process
from provisioner.runtime.log import Log

class Clock:
    skipped = 0.0
    def now(self): return time.time() + self.skipped
    def sleep(self, seconds): self.skipped += seconds

class UntilTheRoundEnds(Log):
    def info(self, text):
        super().info(text)
        if text.startswith("Round 1:"):
            print(time.process_time(), text, flush=True)
            os._exit(0)

run_action(Process(environ=os.environ, log=UntilTheRoundEnds(sys.stderr), clock=Clock()))
"""
LOG_LINES = (
    "[{n}/4096] Building CUDA object src/CMakeFiles/kernels.dir/attention/flash_fwd_{n}.cu.o",
    "/usr/local/cuda/bin/nvcc -O3 -DNDEBUG -gencode arch=compute_90,code=sm_90 -c {n}.cu",
    "tests/test_attention.py::TestFlash::test_forward[bf16-causal-{n}] PASSED [ 42%]",
    "step={n} loss=2.3145 lr=0.0003 num_tokens=1048576 tokens/s=91234 grad_norm=0.87",
    "warning: variable 'key_cache' in at::native::launch was set but never used (line {n})",
    "Downloading https://example.com/models/weights-{n}.safetensors, with high throughput",
)
LOG_BYTES, READ_BYTES = 64_000_000, 1 << 20


def sold_out_round() -> Iterator[Figure]:
    with Sandbox() as sandbox:
        sandbox.ec2.add_image(IMAGE)
        sandbox.ec2.sell_out()
        families, sizes = ("g4dn", "g5", "g6", "g6e", "g7e"), (2, 4, 8, 12, 16, 48)
        entry = {"runs-on": "gpu", "aws-ami": IMAGE, "count": RUNNERS, "capacity-wait": "24h"}
        entry["aws-type"] = [f"{family}.{size}xlarge" for family in families for size in sizes]
        entry["aws-subnet"] = [sandbox.ec2.subnet(f"us-east-1{zone}") for zone in "abcdef"]
        environ = step_environ(sandbox, **{"runs-on-list": json.dumps(entry)})
        said = subprocess.run(
            [sys.executable, "-c", ONE_ROUND],
            env=environ,
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        if f"{RUNNERS} of {RUNNERS} runners" not in said:
            raise SystemExit(f"The round did not end as expected: {said}")
        asked = len(sandbox.ec2.calls("RunInstances"))
        name = f"{RUNNERS} runners, {OFFERS} sold-out offers"
        yield Figure(f"{name}: launch requests", asked, OFFERS, OFFERS)
        yield Figure(f"{name}: CPU seconds", float(said.split()[0]), 10)


def redaction() -> Iterator[Figure]:
    draw = random.Random(0)
    lines = [draw.choice(LOG_LINES).format(n=number) for number in range(20_000)]
    secrets = [base64.b64encode(draw.randbytes(24)).decode() for _ in range(5)]
    lines[::2000] = [f"export HF_TOKEN={secret}" for secret in secrets * 2]
    block = "".join(f"{line}\n" for line in lines).encode()
    data = block * (LOG_BYTES // len(block))
    with Path(os.devnull).open("w") as nowhere:
        log, stream = Log(nowhere), WholeLines()
        for secret in secrets:
            log.hide(secret)
        began = time.perf_counter()
        for start in range(0, len(data), READ_BYTES):
            log.relay(stream.add(data[start : start + READ_BYTES]))
        streamed = time.perf_counter()
        kept = log.redact_output(data.decode())
        ended = time.perf_counter()
    yield Figure("redaction: secrets left", sum(secret in kept for secret in secrets), 0)
    for name, took_s in (
        ("a streamed log", streamed - began),
        ("an evidence file", ended - streamed),
    ):
        yield Figure(f"redaction of {name}, MB/s", len(data) / 1e6 / took_s, math.inf, 50)
