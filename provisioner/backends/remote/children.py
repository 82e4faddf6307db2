"""The programs that a transport runs, and its folder of secrets. Neither outlives this process."""

import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from provisioner.backends.remote.transport import Done
from provisioner.errors import ProvisionerError

Child = subprocess.Popen[bytes]
Stream = int | IO[bytes]


class Children:
    def __init__(self) -> None:
        self.variables: Mapping[str, str] = {}  # Each program gets these too.
        self._lock = threading.Lock()
        self._running: list[Child] = []
        self._guards: dict[Path, Child] = {}
        self._closed = False

    def run(
        self,
        command: Sequence[str],
        given: bytes | IO[bytes],
        timeout_s: float | None,
        *,
        output: Stream = subprocess.PIPE,
    ) -> Done | None:
        """Returns None if the time runs out."""
        source, text = (subprocess.PIPE, given) if isinstance(given, bytes) else (given, None)
        child = self.spawn(command, output, subprocess.PIPE, source)
        try:
            out, said = child.communicate(text, timeout=timeout_s)
        except subprocess.TimeoutExpired:
            kill(child)
            return None
        return Done(command, child.returncode, out, said)

    def spawn(
        self, command: Sequence[str], output: Stream, errors: Stream, source: Stream
    ) -> Child:
        environ = {k: value for k, value in os.environ.items() if k != "PROVISIONER_INPUTS"}
        with self._lock:
            self.check_open()
            child = subprocess.Popen(
                command,
                stdin=source,
                stdout=output,
                stderr=errors,
                env={**environ, **self.variables},
                start_new_session=True,  # Ctrl-C must leave the connection open for the teardown.
            )
            self._running = [*(c for c in self._running if c.returncode is None), child]
            return child

    def remove_when_we_end(self, folder: Path) -> None:
        """Starts a process that removes the folder when ours ends, even if ours is killed."""
        self._guards[folder] = subprocess.Popen(
            ["sh", "-c", 'read -r _; rm -rf -- "$0"', folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=True,
        )

    def check_open(self) -> None:
        if self._closed:
            raise ProvisionerError("provisioner is about to exit.")

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for child in self._running:
            kill(child)
        for folder, guard in list(self._guards.items()):
            shutil.rmtree(folder, ignore_errors=True)
            kill(guard)


def kill(child: Child) -> None:
    """Kills the child's whole process group, which includes a gateway's hop or a login plugin."""
    if child.poll() is None:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
