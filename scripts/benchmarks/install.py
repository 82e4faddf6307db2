"""The action's install, against pip's defaults. Both read the index that pip is set up for."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Figure
from provisioner import bootstrap

PAIRS = 5
# A runner starts each job with no cache.
COLD = os.environ | {"PIP_NO_CACHE_DIR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
ACTION = [sys.executable, "-I", "-S", bootstrap.__file__, "--version"]


def timed(command: list[str], **variables: str) -> float:
    began = time.monotonic()
    subprocess.run(command, env=COLD | variables, capture_output=True, check=True)
    return time.monotonic() - began


def cold_install() -> Iterator[Figure]:
    ours, plain, reinstalls = [], [], 0
    for _ in range(PAIRS):
        with tempfile.TemporaryDirectory() as temp, tempfile.TemporaryDirectory() as target:
            ours.append(timed(ACTION, RUNNER_TEMP=temp))
            pip = [sys.executable, "-m", "pip", "install", "--target", target]
            plain.append(timed([*pip, "-r", str(bootstrap.LOCK)]))
            # An install makes a scratch folder, which changes this time.
            before = Path(temp).stat().st_mtime_ns
            timed(ACTION, RUNNER_TEMP=temp)
            reinstalls += Path(temp).stat().st_mtime_ns != before
    detail = f"{median(ours):.1f} s, {median(plain):.1f} s"
    yield Figure("cold install, times plain pip", median(ours) / median(plain), 0.7, detail=detail)
    yield Figure("installs on a second use", reinstalls, 0)
