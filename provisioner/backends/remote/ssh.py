"""Runs the system's OpenSSH, with one connection to each host that every call shares."""

import os
import secrets
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from provisioner.backends.remote.children import Children, kill
from provisioner.backends.remote.login import SshSettings
from provisioner.backends.remote.ssh_config import make_folder
from provisioner.backends.remote.ssh_refusals import refusal_in
from provisioner.backends.remote.transport import Done, Transport, last_error_line
from provisioner.errors import Denied, NoAnswer, ProvisionerError, Unreachable
from provisioner.runtime.foreground import run_in_the_foreground

_SSH_FAILED = 255
# rsync exits with these for a lost connection, and for a file that vanished while it was listed.
_RSYNC_CUT_OFF, _RSYNC_VANISHED = (10, 12, 20, 30, 35, _SSH_FAILED), 24
# sshd allows ten sessions on a connection.
_SESSIONS = 8
_CONNECTING_S = 60
_RSYNC_MARK = "provisioner-rsync"
_SKIP_GREETING = (
    f""""$@" | {{ while read -r line && [ "$line" != {_RSYNC_MARK} ]; do :; done; exec cat; }}\n"""
)


@dataclass
class _Link:
    host: str
    socket: Path
    master: subprocess.Popen[bytes] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)
    sessions: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_SESSIONS))

    @property
    def name(self) -> str:
        return self.host.partition(":")[0]

    @property
    def ssh(self) -> list[str]:
        port = self.host.partition(":")[2]
        wrapper = str(self.socket.with_name("ssh"))
        return ["sh", wrapper, "-S", str(self.socket), *(["-p", port] if port else [])]


class Ssh(Transport):
    def __init__(self, settings: SshSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._folder: Path | None = None
        self._links: dict[str, _Link] = {}
        self._children = Children()

    def run(self, host: str, script: str, *, timeout_s: float) -> Done:
        """The script goes on standard input, since other users can read a command line."""
        link = self._connect(host)
        done = self._through(
            link, [*link.ssh, "--", link.name, "bash -s"], script.encode(), timeout_s
        )
        if done.returncode == _SSH_FAILED or done.returncode < 0:
            raise _dropped(host, done.stderr)
        return done

    def attach(self, host: str, command: Sequence[str], *, has_terminal: bool) -> int:
        link = self._connect(host)
        words = [*link.ssh, *["-t"] * has_terminal, "--", link.name, shlex.join(command)]
        return run_in_the_foreground(words, self._children.variables)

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
        options = [f"--exclude={pattern}" for pattern in leave_out]
        options += ["--no-implied-dirs"] if keeps_folders else []
        options += ["--checksum", "--no-times", "--force"] if keeps_unchanged else []
        self._rsync(host, options, names, source=f"{root}/", to=f":{folder}/")

    def fetch(self, host: str, folder: str, names: Sequence[str], to: Path) -> None:
        options = ["--safe-links", "--backup", f"--suffix=.earlier-{secrets.token_hex(2)}"]
        self._rsync(host, options, names, source=f":{folder}/", to=f"{to.absolute()}/")

    def _rsync(
        self, host: str, options: Sequence[str], names: Sequence[str], *, source: str, to: str
    ) -> None:
        """Copies the named files. A path that begins with a colon is on the host."""
        link = self._connect(host)
        ends = [link.name + end if end.startswith(":") else end for end in (source, to)]
        command = ["rsync", "-rlpt", "--protect-args", "--files-from=-", "--from0", "--timeout=120"]
        # A login's greeting would corrupt rsync's stream, so everything up to our mark is dropped.
        skipping = link.socket.with_name("skip-greeting")
        command += ["-e", " ".join(["sh", str(skipping), *link.ssh])]
        command += [f"--rsync-path=echo; echo {_RSYNC_MARK}; rsync", *options, "--", *ends]
        # rsync would take a name that begins with # or ; for a comment.
        listed = b"\0".join(b"./" + os.fsencode(name) for name in names)
        done = self._through(link, command, listed, None)
        answer = last_error_line(done.stderr)
        if done.returncode in _RSYNC_CUT_OFF and "not found" not in answer:
            raise _dropped(host, done.stderr)
        if done.returncode not in (0, _RSYNC_VANISHED):
            raise ProvisionerError(
                f"rsync with {host} failed ({answer}).", "Both ends need rsync 3."
            )

    def close(self) -> None:
        with self._lock:
            self._children.close()

    def _connect(self, host: str) -> _Link:
        with self._lock:
            self._children.check_open()
            if self._folder is None:
                self._folder = make_folder(self._settings, _program("ssh"))
                (self._folder / "skip-greeting").write_text(_SKIP_GREETING)
                self._children.remove_when_we_end(self._folder)
                path = os.environ.get("PATH", os.defpath)
                self._children.variables = {"PATH": f"{self._folder}{os.pathsep}{path}"}
            link = self._links.setdefault(host, _Link(host, self._folder / str(len(self._links))))
        with link.lock:
            if link.master is None or link.master.poll() is not None:
                self._open(link)
        return link

    def _open(self, link: _Link) -> None:
        """Opens the shared connection.

        It ends with its standard input, and so with this process.
        """
        link.socket.unlink(missing_ok=True)
        command = [*link.ssh, "-M", "-o", "ControlPersist=no", "--", link.name, "cat >/dev/null"]
        errors, deadline = link.socket.with_suffix(".log"), time.monotonic() + _CONNECTING_S
        with errors.open("wb") as file:
            link.master = self._children.spawn(command, file, file, subprocess.PIPE)
        while link.master.poll() is None and time.monotonic() < deadline:
            if link.socket.exists():
                return
            time.sleep(0.01)
        kill(link.master)
        self._children.check_open()
        answer = errors.read_bytes()
        if refusal := refusal_in(answer.decode(errors="replace"), self._settings.front_end):
            said, remedy = refusal
            raise Denied(f"SSH to {link.host} was refused: {said}.", remedy)
        raise Unreachable(
            f"{link.host} cannot be reached by SSH ({last_error_line(answer) or 'no answer'})."
        )

    def _through(
        self, link: _Link, command: list[str], given: bytes, timeout_s: float | None
    ) -> Done:
        with link.sessions:
            done = self._children.run([_program(command[0]), *command[1:]], given, timeout_s)
        if done is None:
            raise _dropped(link.host, b"")
        return done


def ssh_command(host: str) -> str:
    """Returns the command that a person types to reach the host."""
    name, _, port = host.partition(":")
    return f"ssh -p {port} {name}" if port else f"ssh {name}"


def _dropped(host: str, answer: bytes) -> NoAnswer:
    return NoAnswer(
        f"The connection to {host} was lost ({last_error_line(answer) or 'no answer'})."
    )


def _program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise Denied(f"This machine has no {name}.", "Install OpenSSH's client and rsync.")
