"""Registers runners for many jobs, by running GitHub's runner program on this computer.

The REST API makes only one-job runners. For the other kind it gives a token that registers any
number of them for an hour, and a job could read that token if it went to the machine. So it is used
here, and the machine gets only the files that the program writes.
"""

import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from provisioner.errors import NoAnswer, ProvisionerError
from provisioner.github.client import GitHub
from provisioner.github.runner_files import FILE_NAMES
from provisioner.github.transport import CA_VARIABLES, MANY_TRIES
from provisioner.model import Downloads, RunnerFiles

_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}
_TIMEOUT_S = 120
# Each registration computes for about a second.
_AT_ONCE = 4
# The program gets only the variables that say how to reach GitHub, and so none of our secrets.
_PASSED_ON = re.compile(r"(?i)PATH|(https?|no)_proxy|SSL_CERT_(FILE|DIR)|GITHUB_ACTIONS_RUNNER_\w+")
_INSTEAD = (
    "Or give each job a runner of its own, which needs no such program, with "
    "'one-job: true' in an entry or 'use-jit: true' among machulav's inputs."
)


class RunnerProgram:
    def __init__(self, github: GitHub) -> None:
        self._github = github
        self._folder: Path | None = None
        self._turns = threading.BoundedSemaphore(_AT_ONCE)

    def fetch(self, downloads: Downloads) -> None:
        system, processor = platform.system(), platform.machine()
        architecture = _ARCHITECTURES.get(processor) if system == "Linux" else None
        if architecture is None:
            raise _cannot(f"this computer is {system} on {processor}", "Start it from Linux.")
        if (download := downloads.get(architecture)) is None:
            why = f"GitHub lists no {architecture} download of it with a checksum"
            raise _cannot(why, "Check the runner downloads that your server offers.")
        try:
            temp = os.environ.get("RUNNER_TEMP") or None
            self._folder = Path(tempfile.mkdtemp(prefix="provisioner-runner-", dir=temp))
            _unpack_programs(self._github.download(download), self._folder)
        except (OSError, tarfile.TarError) as error:
            why = f"it could not be unpacked ({error})"
            raise _cannot(why, "Check that the temp folder has 500 MB free.") from None

    def register(self, name: str, labels: Sequence[str], group: str) -> tuple[int, RunnerFiles]:
        """Returns the runner's id and its files. After NoAnswer, the runner may exist."""
        assert self._folder is not None
        with self._turns:
            token = self._github.registration_token(MANY_TRIES)
            given = {"URL": self._github.registration_url, "TOKEN": token, "NAME": name}
            given |= {"LABELS": ",".join(labels), "RUNNERGROUP": group}
            # The program writes the files beside its own folder, so each runner needs a copy.
            home = self._folder / name
            try:
                shutil.copytree(self._folder / "bin", home / "bin", copy_function=os.link)
                _configure(home, given)
                files = {each: (home / each).read_text("utf-8-sig") for each in FILE_NAMES}
            except OSError as error:
                remedy = "Start it on a runner such as ubuntu-latest."
                raise _cannot(f"it could not be run ({error})", remedy) from None
            finally:
                shutil.rmtree(home, ignore_errors=True)
        return json.loads(files[".runner"])["agentId"], files

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


def _unpack_programs(archive: bytes, folder: Path) -> None:
    """Unpacks only bin/. The rest, which is most of the archive, is for running jobs."""
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r|gz") as tar:
        for member in tar:
            parts = Path(member.name).parts
            is_wanted = member.isfile() and parts[0] == "bin" and ".." not in parts
            if is_wanted and (data := tar.extractfile(member)):
                path = folder.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data.read())
                path.chmod(0o700)


def _configure(home: Path, given: dict[str, str]) -> None:
    environ = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
    for bundle in filter(None, map(os.environ.get, CA_VARIABLES)):
        environ.setdefault("SSL_CERT_FILE", bundle)
    # The values are variables, because others can read a command line.
    environ |= {f"ACTIONS_RUNNER_INPUT_{name}": value for name, value in given.items() if value}
    # config.sh would run this same command, but only on a computer that has ICU.
    environ |= {"HOME": str(home), "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    # The default labels would name this computer's processor, and not the machine's.
    command = [
        str(home / "bin/Runner.Listener"),
        "configure",
        "--unattended",
        "--no-default-labels",
    ]
    try:
        done = subprocess.run(
            command,
            cwd=home,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        cause = f"GitHub's runner program had not registered the runner after {_TIMEOUT_S}s."
        raise NoAnswer(cause, "Check GitHub's status and any proxy, then run again.") from None
    if done.returncode:
        said = " ".join(re.findall(r"(?m)^\w.*", done.stdout)[-3:])  # This leaves out its banner.
        # GitHub has just given us the token, so even what looks like a refusal may pass.
        raise NoAnswer(
            f"GitHub's runner program could not register the runner ({said[-600:]}).",
            f"Check GitHub's status, GITHUB_SERVER_URL and any proxy. {_INSTEAD}",
        )


def _cannot(why: str, remedy: str) -> ProvisionerError:
    return ProvisionerError(
        f"A runner for many jobs is registered by running GitHub's runner program here, but {why}.",
        f"{remedy} {_INSTEAD}",
    )
