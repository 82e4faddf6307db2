"""Finds where machines get the runner program.

It is never pinned, as GitHub refuses old versions.
"""

import bz2
import re
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from provisioner.errors import ProvisionerError
from provisioner.github import replies
from provisioner.github.client import GitHub
from provisioner.github.transport import MANY_TRIES
from provisioner.model import Download, Downloads

ARCHITECTURES = ("x64", "arm64")
_SHA256 = "[0-9a-fA-F]{64}"


class Archives:
    """This downloads each archive once, for machines that cannot download it themselves."""

    def __init__(self, github: GitHub) -> None:
        self._github = github
        self._lock = threading.Lock()
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def file_of(self, download: Download) -> Path:
        return self._saved(f"{download.sha256}.tar.gz", lambda: self._github.download(download))

    def unpacked(self, download: Download, name: str) -> Path:
        """Returns a program that is published in bzip2's form."""
        return self._saved(
            f"{download.sha256}.{name}", lambda: bz2.decompress(self._github.download(download))
        )

    def _saved(self, name: str, fetch: Callable[[], bytes]) -> Path:
        with self._lock:
            try:
                self._folder = self._folder or tempfile.TemporaryDirectory(prefix="provisioner-")
                path = Path(self._folder.name, name)
                if not path.exists():
                    (part := path.with_name("part")).write_bytes(fetch())
                    part.rename(path)
            except OSError as error:
                raise ProvisionerError(
                    f"A program for the machine could not be saved on this computer ({error}).",
                    "Check that the temp folder has 500 MB free.",
                ) from None
            return path

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()


def find_downloads(github: GitHub) -> Downloads:
    """Returns the archives that have a checksum. GitHub's list may lack checksums, or be empty."""
    found: dict[str, Download] = {}
    path = f"{github.scope}/actions/runners/downloads"
    for item in github.get_optional(path, MANY_TRIES, replies.DOWNLOADS) or []:
        checksum = item.get("sha256_checksum") or ""
        wanted = item["os"] == "linux" and item["architecture"] in ARCHITECTURES
        if wanted and re.fullmatch(_SHA256, checksum):
            found[item["architecture"]] = Download(
                url=item["download_url"],
                sha256=checksum.lower(),
                token=item.get("temp_download_token") or "",
            )
    if len(found) < len(ARCHITECTURES):
        release = github.get_optional(
            "/repos/actions/runner/releases/latest", MANY_TRIES, replies.RELEASE
        )
        for architecture in ARCHITECTURES:
            if release and (download := _from_release(release, architecture)):
                found.setdefault(architecture, download)
    return found


def _from_release(release: dict[str, Any], architecture: str) -> Download | None:
    notes = release.get("body") or ""
    for asset in release["assets"]:
        if re.fullmatch(rf"actions-runner-linux-{architecture}-[0-9.]+\.tar\.gz", asset["name"]):
            match = re.fullmatch(f"sha256:({_SHA256})", asset.get("digest") or "") or re.search(
                rf"<!-- BEGIN SHA linux-{architecture} -->\s*({_SHA256})", notes
            )
            if match:
                return Download(url=asset["browser_download_url"], sha256=match[1].lower())
    return None
