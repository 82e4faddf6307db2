"""What the benchmarks share."""

import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass

from provisioner.sandbox import Sandbox

IMAGE = "ami-0123456789abcdef0"
ACTION = [sys.executable, "-m", "provisioner", "action"]


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    most: float
    least: float = 0
    detail: str = ""

    @property
    def met(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        target = f"{'' if self.least == self.most else 'at most '}{self.most:g}"
        if self.most == math.inf:
            target = f"at least {self.least:g}"
        verdict = "ok" if self.met else "MISSED"
        return f"{verdict:7}{self.name}: {round(self.value, 2):g} ({target}) {self.detail}".rstrip()


def step_environ(sandbox: Sandbox, **inputs: str) -> dict[str, str]:
    given = {"PROVISIONER_INPUTS": json.dumps(sandbox.secrets | inputs)}
    return os.environ | given | {"GITHUB_STEP_SUMMARY": os.devnull}


def run_in_the_test_rig(module: str) -> str:
    """Returns the last line that a module of tests/rig prints. Only there may a boot script run."""
    script = """. scripts/setup.sh && use_venv test && python scripts/fetch_tools.py .cache &&
        unshare --net --pid --fork --kill-child --mount-proc \\
        bash -c 'ip link set lo up && PATH=$PATH:/usr/sbin python -m "tests.rig.$0"; exit' "$0" """
    return subprocess.check_output(["bash", "-c", script, module], text=True).splitlines()[-1]


def speed_up_listings(sandbox: Sandbox) -> None:
    """moto reads every tag of the region for each instance, so a page would outlast our timeout."""
    moto = sandbox.ec2.moto()
    moto.describe_tags = lambda filters: [
        {"resource_id": name, "key": key, "value": value}
        for name in filters["resource-id"]
        for key, value in moto.tags.get(name, {}).items()
    ]
