"""The keys and the configuration that OpenSSH is run with, in a private folder."""

import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from provisioner.backends.remote.login import SshSettings

# These go in a file, since options on the command line do not reach a gateway. They go first, since
# ssh takes the first of two values.
_FIXED = (
    "StrictHostKeyChecking yes",
    "UpdateHostKeys no",
    "CheckHostIP no",
    "NoHostAuthenticationForLocalhost no",
    "BatchMode yes",
    "ConnectTimeout 15",
    "ServerAliveInterval 10",
    "ServerAliveCountMax 3",
    "ControlMaster no",
    "ControlPath none",
    "ForwardAgent no",
    "ForwardX11 no",
    "RequestTTY no",
    "RemoteCommand none",
    "LogLevel ERROR",
)
# A socket's path, with what OpenSSH adds to it, must fit in about a hundred bytes.
_USABLE_PARENT = re.compile(r"(?a)[\w./-]{1,55}")


def make_folder(settings: SshSettings, program: str) -> Path:
    parents = (settings.temp_dir, tempfile.gettempdir(), "/tmp")
    parent = next(p for p in parents if p and _USABLE_PARENT.fullmatch(p) and Path(p).is_dir())
    folder = Path(tempfile.mkdtemp(prefix="ssh-", dir=parent))
    try:
        _fill(folder, settings, program)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _fill(folder: Path, settings: SshSettings, program: str) -> None:
    def write(name: str, text: str, mode: int = 0o600) -> Path:
        with os.fdopen(os.open(folder / name, os.O_WRONLY | os.O_CREAT, mode), "w") as file:
            file.write(text)
        return folder / name

    lines = list(_FIXED)
    for name, key in (("key", settings.key), ("gateway-key", settings.gateway_key)):
        if key:
            lines += [f"IdentityFile {write(name, key)}", "IdentitiesOnly yes"]
    if settings.known_hosts:
        lines.append(f"UserKnownHostsFile {write('known-hosts', settings.known_hosts)}")
        lines.append("GlobalKnownHostsFile /dev/null")
    if settings.config:
        lines.append(f"Include {write('given', settings.config)}")
    else:
        lines += [f'Include "{Path.home()}/.ssh/config"', "Include /etc/ssh/ssh_config"]
    config = write("config", "".join(f"{line}\n" for line in lines))
    # This wrapper is first on the path, so that a ProxyCommand's ssh has the same keys and checks.
    command = shlex.join([program, "-F", str(config), "-o", _FIXED[0]])
    write("ssh", f'#!/bin/sh\nexec {command} "$@"\n', 0o700)
