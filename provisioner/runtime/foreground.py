"""Runs a program that a person works with, on this process's own input and output."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from provisioner.errors import ProvisionerError

_KEPT_BYTES = 4096


def need_a_program(name: str, remedy: str) -> str:
    if found := shutil.which(name):
        return found
    raise ProvisionerError(f"A shell there needs {name}, which this computer lacks.", remedy)


def run_in_the_foreground(command: Sequence[str], variables: Mapping[str, str] = {}) -> int:
    with _running(command, variables, None) as child:
        return _status_of(child)


def run_and_keep_the_end(command: Sequence[str]) -> tuple[int, bytes]:
    """Also returns the last of the output, which is passed on as it comes."""
    with _running(command, {}, subprocess.PIPE) as child:
        assert child.stdout is not None
        end = b""
        while data := os.read(child.stdout.fileno(), 1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            end = (end + data)[-_KEPT_BYTES:]
        return _status_of(child), end


@contextmanager
def _running(
    command: Sequence[str], variables: Mapping[str, str], output: int | None
) -> "Iterator[subprocess.Popen[bytes]]":
    with subprocess.Popen(command, env={**os.environ, **variables}, stdout=output) as child:
        # Ctrl-C is for the program, which the terminal tells by itself.
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            yield child
        finally:
            signal.signal(signal.SIGINT, before)


def _status_of(child: "subprocess.Popen[bytes]") -> int:
    status = child.wait()
    return status if status >= 0 else 128 - status
