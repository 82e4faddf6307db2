"""What the command reads from a clone."""

import re
import subprocess
from pathlib import Path

from provisioner.model.lease import REPOSITORY


def git(*arguments: str, folder: Path | None = None) -> str:
    """Returns what git prints, or nothing if it fails or is not installed."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=10,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.removesuffix("\n")


def repository_of_clone(folder: Path | None = None) -> str | None:
    """Returns the clone's owner/name. The remote's host never decides where the token is sent."""
    remotes = git("config", "--get-regexp", r"^remote\..*\.url$", folder=folder)
    urls = dict(line.partition(" ")[::2] for line in remotes.splitlines())
    return repository_in(urls.get("remote.origin.url") or next(iter(urls.values()), ""))


def repository_in(url: str) -> str | None:
    match = re.search(rf"[:/]({REPOSITORY})\Z", url.rstrip("/").removesuffix(".git"))
    return match[1] if match and ":" in url else None
