"""Fetch what the tests need before they lose the network. Usage: fetch_tools.py FOLDER"""

import asyncio
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import rattler

PROGRAMS = (
    "act=0.2.87",
    "actionlint=1.7.12",
    "actions-runner=2.324.0",
    "bubblewrap=0.11",
    "ccache=4",
    "docker-cli=29",
    "etcd=3",
    "gh=2.102",
    "kubernetes-client=1.34.3",
    "kubernetes-server=1.34.3",
    "minio-server=2025",
    "packer=1.15",
    "restic=0.18.1",
    "s5cmd=2",
    "shellcheck=0.11",
)
# What `pip install` of the package needs beyond the action's lock.
UNLOCKED = ("awscrt", "hatchling", "rich")
LOCKS = [
    Path(__file__).parent.parent / f"provisioner/requirements/{name}.txt"
    for name in ("action", "gcp", "app")
]


def fetch_programs(folder: Path) -> None:
    async def install() -> None:
        packages = await rattler.solve(
            ["conda-forge"], PROGRAMS, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(packages, target_prefix=folder, show_progress=False)

    asyncio.run(install())


def fetch_wheels(folder: Path) -> None:
    """Fetches the wheels for the action's own install, and for building the package."""
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder)]
    for lock in LOCKS:
        subprocess.run([*download, "--require-hashes", "--no-deps", "-r", str(lock)], check=True)
    subprocess.run([*download, *UNLOCKED], check=True)


def refresh(folder: Path, contents: str, fetch: Callable[[Path], None]) -> None:
    stamp, wanted = folder / "stamp", f"{folder}\n{contents}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Fetching {folder.name} for the tests", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    try:
        fetch(folder)
    except Exception as error:
        print(f"Tests that need these {folder.name} are skipped: {error}", file=sys.stderr)
    else:
        stamp.write_text(wanted)


if __name__ == "__main__":
    cache = Path(sys.argv[1]).resolve()
    refresh(cache / "programs", " ".join(PROGRAMS), fetch_programs)
    locked = "".join(lock.read_text() for lock in LOCKS)
    refresh(cache / "wheels", f"{sys.version} {UNLOCKED} {locked}", fetch_wheels)
