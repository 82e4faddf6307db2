"""All that handing work over, following it and collecting from it need of a connection."""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

Done = subprocess.CompletedProcess[bytes]


class Transport(Protocol):
    """Each call raises Denied if the login is refused, and Transient if the connection fails."""

    def run(self, host: str, script: str, *, timeout_s: float) -> Done:
        """Runs a bash script there, where no other user can see its text."""

    def attach(self, host: str, command: Sequence[str], *, has_terminal: bool) -> int:
        """Runs a command there with this process's input and output, and returns its status."""

    def send(
        self,
        host: str,
        root: Path,
        names: Sequence[str],
        folder: str,
        *,
        leave_out: Sequence[str],
        keeps_unchanged: bool,
        keeps_folders: bool = False,
    ) -> None:
        """Copies the named paths under the root into the folder there.

        With keeps_unchanged, a file that is there with the same content keeps its time. With
        keeps_folders, the folders above the paths keep their modes and times.
        """

    def fetch(self, host: str, folder: str, names: Sequence[str], to: Path) -> None:
        """Copies the named paths here. No link may lead outside, and no earlier file is lost."""


def last_error_line(said: bytes) -> str:
    """Returns the end of the text in whole words, since part of a secret would not be found."""
    text = " ".join(said.decode(errors="replace").split())
    return text if len(text) <= 400 else text[-400:].partition(" ")[2]
