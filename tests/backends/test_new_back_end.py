"""A new back end needs its folder and one line in the table."""

import re
import subprocess
import sys

import pytest

from provisioner.backends import KINDS
from tests.rig.needs import ROOT


@pytest.mark.slow
def test_a_made_up_cloud_passes_the_contract_with_no_change_to_the_package():
    assert not any("nimbus" in path.read_text() for path in ROOT.glob("provisioner/**/*.py"))
    files = ["tests/backends/test_contract.py", "tests/backends/nimbus/checks.py"]
    command = [sys.executable, "-m", "pytest", "-p", "tests.backends.nimbus.table", "-k", "nimbus"]
    done = subprocess.run([*command, *files], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 15


@pytest.mark.parametrize(
    "machine_id",
    [
        "i-0123456789abcdef0",
        "provisioner-1-1-0000aaaa",
        "ci@login:22:41",
        "ci/provisioner-1-1-0000aaaa",
        "arn:aws:eks:us-east-1:1:cluster/gpu/ci/provisioner-1-1-0000aaaa",
        "gpu-1:provisioner-1-1-0000aaaa",
    ],
)
def test_an_id_is_of_one_back_end(machine_id):
    assert sum(bool(re.fullmatch(kind.id_pattern, machine_id)) for kind in KINDS.values()) == 1
