"""Runs scripts and copies files in a pod, with kubectl exec. Images have tar, but rarely rsync."""

import os
import re
import secrets
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from provisioner.backends.kubernetes.kubectl import Kubectl
from provisioner.backends.kubernetes.overlay import CONTAINER
from provisioner.backends.remote.children import Stream
from provisioner.backends.remote.transport import Done, Transport, last_error_line
from provisioner.errors import NoAnswer, ProvisionerError, Rejected
from provisioner.model import Place
from provisioner.model.machines import KUBERNETES

# A copy has a minute, and a second for each of these.
_SLOWEST_BYTES = 200_000
_LONGEST_FETCH_S = 3600


class ExecTransport(Transport):
    """A host is a place's name, a slash and a pod's name."""

    def __init__(self, kubectl: Kubectl) -> None:
        self._kubectl = kubectl

    def run(self, host: str, script: str, *, timeout_s: float) -> Done:
        """The script goes on standard input, since a command is in the cluster's audit log."""
        return self._exec(host, ["bash", "-s"], f"{script}exit\n".encode(), timeout_s)

    def attach(self, host: str, command: Sequence[str], *, has_terminal: bool) -> int:
        place, _, pod = host.rpartition("/")
        words = ["exec", "--stdin", *["--tty"] * has_terminal, f"--container={CONTAINER}", pod]
        return self._kubectl.attach(Place(KUBERNETES, place), [*words, "--", *command])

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
        """A pod's folder is always new, so there is nothing in it to keep."""
        withheld = [re.compile(rf"(?s)(\A|/){_as_regex(glob)}\Z") for glob in leave_out]

        def unless_withheld(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            is_special = member.isdev() or any(rule.search(member.name) for rule in withheld)
            return None if is_special else member

        with _scratch_file(host) as file:
            with tarfile.open(fileobj=file, mode="w") as tar:
                for name in names:
                    # The root itself may be a link, which must be followed.
                    tar.add(f"{root}/{name}", name, filter=unless_withheld)
            timeout_s = 60 + file.tell() // _SLOWEST_BYTES
            file.seek(0)
            _check(host, self._exec(host, ["tar", "-xof", "-", "-C", folder], file, timeout_s))

    def fetch(self, host: str, folder: str, names: Sequence[str], to: Path) -> None:
        listed = b"".join(b"./" + os.fsencode(name) + b"\0" for name in names)
        command = ["tar", "-cf", "-", "-C", folder, "--hard-dereference", "--null", "-T", "-"]
        with _scratch_file(host) as file:
            _check(host, self._exec(host, command, listed, _LONGEST_FETCH_S, file))
            # A whole archive ends in empty blocks, and exec can lose the end of a stream.
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2 * tarfile.BLOCKSIZE))
            if file.read() != bytes(2 * tarfile.BLOCKSIZE):
                raise NoAnswer(f"The copy from {host} was cut short.")
            file.seek(0)
            with tarfile.open(fileobj=file, mode="r:") as tar:
                unpack(tar, to)

    def _exec(
        self,
        host: str,
        command: list[str],
        given: bytes | IO[bytes],
        timeout_s: float,
        output: Stream = subprocess.PIPE,
    ) -> Done:
        place, _, pod = host.rpartition("/")
        words = ["exec", "--stdin", f"--container={CONTAINER}", pod, "--", *command]
        try:
            done = self._kubectl.call(
                Place(KUBERNETES, place), words, given, timeout_s=timeout_s, output=output
            )
        except Rejected as error:  # The caller learns from a list whether the pod has ended.
            raise NoAnswer(f"The pod {host} cannot be entered ({error}).") from None
        if done.returncode > 128:
            raise NoAnswer(f"A command in the pod {host} was killed.")
        return done


def unpack(tar: tarfile.TarFile, to: Path) -> None:
    """Unpacks files, folders, and the links that stay inside. An earlier file is renamed."""
    to.mkdir(parents=True, exist_ok=True)
    to, suffix, links = to.resolve(), f".earlier-{secrets.token_hex(2)}", []
    # Links come last, so that nothing is written through one.
    for member in sorted({m.name: m for m in tar}.values(), key=tarfile.TarInfo.issym):
        name = PurePosixPath(member.name)
        path = to / name
        if ".." in name.parts or not _is_inside(path.parent, to):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path) and not (member.isdir() and path.is_dir()):
            path.rename(f"{path}{suffix}")
        if member.isdir():
            path.mkdir(exist_ok=True)
        elif member.issym():
            path.symlink_to(member.linkname)
            links.append(path)
        elif member.isfile() and (data := tar.extractfile(member)):
            with path.open("xb") as file:
                shutil.copyfileobj(data, file)
            path.chmod(member.mode & 0o777)
            os.utime(path, (member.mtime, member.mtime))
    for link in [link for link in links if not _is_inside(link, to)]:
        link.unlink()


def _is_inside(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(folder)


def _as_regex(glob: str) -> str:
    return re.escape(glob).replace(r"\*\*", ".*").replace(r"\*", "[^/]*")


def _check(host: str, done: Done) -> None:
    said = last_error_line(done.stderr)
    if "Unexpected EOF" in said:
        raise NoAnswer(f"The copy to {host} was cut short.")
    if done.returncode:
        raise ProvisionerError(f"tar failed in {host} ({said}).", "The image needs GNU tar.")


@contextmanager
def _scratch_file(host: str) -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except (OSError, tarfile.TarError) as error:
        raise ProvisionerError(f"The files for {host} could not be copied: {error}.") from None
