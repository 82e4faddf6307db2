"""What a test needs of the machine. Under CI, the skip that follows a lack fails the run."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / ".cache/programs"


def program(name):
    folders = [str(PROGRAMS / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found or pytest.skip(f"{name} is not installed; run scripts/test")


def tracked_files():
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git clone of the project")
    # Under sudo the clone belongs to another user, which git otherwise refuses to read.
    command = [program("git"), f"--git-dir={ROOT / '.git'}", "ls-files", "-z"]
    names = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return [name for name in names.split("\0") if name and os.path.lexists(ROOT / name)]


def offline_pip():
    wheels = ROOT / ".cache/wheels"
    if not (wheels / "stamp").exists():
        pytest.skip("the wheels are not fetched; run scripts/test")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_CONFIG_FILE": os.devnull}


def loopback_only():
    # A new namespace can hold tunnel devices, but has no route through them.
    routes = (
        Path("/proc/net/route").read_text().splitlines()[1:] if sys.platform == "linux" else [0]
    )
    names = {name for _, name in socket.if_nameindex()} - {"lo", "sit0", "tunl0", "ip6tnl0"}
    if routes or names:
        pytest.skip("needs a loopback-only network namespace; run scripts/test")


def real_root():
    if os.geteuid() != 0 or Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("needs root, to switch to user 1001; run scripts/test as root")


def system_python():
    if not Path("/usr/bin/python3").exists():
        pytest.skip("needs a Python that user 1001 can run; run scripts/test as root")


def python_with_shared_install(folder):
    """Puts a python3 in the folder with which the action installs its libraries only once.

    Every job has a temp folder of its own, and would spend most of its time in pip.
    """
    shared = ROOT / ".cache/action"
    shared.mkdir(exist_ok=True)
    (folder / "python3").write_text(f'#!/bin/sh\nRUNNER_TEMP={shared} exec {sys.executable} "$@"\n')
    (folder / "python3").chmod(0o755)
