"""Takes samples while a job runs, and reads them back as one value for each second."""

import os
import subprocess
import time
from pathlib import Path

from provisioner.boot.report.gpus import read_gpus

SHORTEST_PAUSE_S = 2
# Pausing this many times as long as a sample computes keeps the sampler under 1% of a core.
PAUSE_FOR_A_CPU_SECOND = 150


def take_samples(path: Path, parent: str) -> None:
    """Writes a line for each sample until the process with that id has ended."""
    with path.open("w", buffering=1) as file:
        while Path("/proc", parent).exists():
            cpu_before_s = sum(os.times()[:4])
            # A sample that fails leaves a gap, which counts as neither idle nor busy.
            try:
                gpus = read_gpus()
            except (OSError, ValueError, subprocess.TimeoutExpired):
                gpus = []
            cpu_s = sum(os.times()[:4]) - cpu_before_s
            pause_s = max(SHORTEST_PAUSE_S, cpu_s * PAUSE_FOR_A_CPU_SECOND)
            if gpus:
                uses = [gpu[0] for gpu in gpus]
                _, used, total = max(gpus, key=lambda gpu: gpu[1])
                use = sum(uses) / len(uses)
                print(time.time(), pause_s, len(uses), use, max(uses), used, total, file=file)
            time.sleep(pause_s)


class Samples:
    """Each list has an item for every second, which is None where no sample covers it."""

    def __init__(self, text: str, now: float) -> None:
        rows = [list(map(float, line.split())) for line in text.split("\n")[:-1]]
        self.began_at = int(rows[0][0])
        self.gpus, self.total_gb = int(rows[0][2]), rows[0][6]
        length = int(now) + 1 - self.began_at
        self.use: list[float | None] = [None] * length
        self.idle, self.memory_gb = self.use[:], self.use[:]
        for at, pause_s, _, use, most_use, used_gb, _ in rows:
            # A sample stands until the next, which is due after the pause and its own reading.
            first = int(at) - self.began_at
            for second in range(max(0, first), min(length, first + int(pause_s) + 3)):
                self.use[second], self.memory_gb[second] = use, used_gb
                self.idle[second] = most_use < 5
        self.peak_gb = max(row[5] for row in rows)


def known(values: "list[float | None]") -> "list[float]":
    return [value for value in values if value is not None]
