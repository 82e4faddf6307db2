"""The boot script: values as quoted assignments, followed by scripts that never change."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from provisioner.gpu import MEMORY_SHARE, Gpu
from provisioner.model import Download, Downloads, Source

_ESCAPES = {ord("\\"): "\\\\", ord("'"): "\\'", ord("\n"): "\\n"}
_NO_DOWNLOAD = Download(url="", sha256="")


@dataclass(frozen=True, kw_only=True)
class Enrolment:
    """How a machine becomes a runner: a just-in-time config, or else a registration token."""

    name: str
    labels: tuple[str, ...]
    url: str
    group: str = ""
    jit_config: str = field(default="", repr=False)
    token: str = field(default="", repr=False)


def boot_script(
    source: Source, enrolment: Enrolment, downloads: Downloads, *, deadline: float, grace_s: int
) -> str:
    """grace_s is added to the first idle period: the time that start may still wait for others."""
    setup = source.setup
    work: dict[str, str | int] = {
        "GPU": gate_arguments(source.gpu) if source.gpu else "",
        "KEEP_RUNNER": int(bool(setup.runner_dir)),
        "SERVICE": int(setup.as_service),
        "IDLE_S": source.limits.idle_s,
        "GRACE_S": grace_s,
        "JIT_CONFIG": enrolment.jit_config,
        "REGISTRATION_TOKEN": enrolment.token,
        "REGISTRATION_URL": enrolment.url,
        "REGISTRATION_NAME": enrolment.name,
        "REGISTRATION_LABELS": ",".join(enrolment.labels),
        "REGISTRATION_GROUP": enrolment.group,
    }
    for architecture in ("X64", "ARM64"):
        download = downloads.get(architecture.lower(), _NO_DOWNLOAD)
        work[f"{architecture}_URL"] = download.url
        work[f"{architecture}_SHA256"] = download.sha256
        work[f"{architecture}_TOKEN"] = download.token
    values: dict[str, str | int] = {
        "DEADLINE": int(deadline),
        "LIFETIME_S": source.limits.lifetime_s,
        "BOOT_S": source.limits.boot_s,
        "RUNNER_USER": setup.user,
        "RUNNER_DIR": setup.runner_dir,
        "PACKAGES": " ".join(setup.packages),
        "FOLLOW_CD": int(setup.follows_cd),
        "SERVICE": int(setup.as_service),
        "VERBOSE": int(setup.verbose),
        "PRE_RUNNER_SCRIPT": source.pre_runner_script,
        "WORK_SETTINGS": _assignments(work),
        "GPU_SCRIPT": _static("gpu.sh") if source.gpu else "",
        "WORK_SCRIPT": _static("work.sh"),
    }
    return f"#!/bin/bash\n{_assignments(values)}{_static('vm.sh')}"


def gate_arguments(gpu: Gpu) -> str:
    return f"{gpu.count} {int(MEMORY_SHARE * gpu.memory_gb * 1024)} {' '.join(gpu.words)}"


def quote(value: str) -> str:
    """One bash word, on one line and in ASCII, so that nothing on the way can recode it."""
    if re.fullmatch(r"[A-Za-z0-9_+=/:,.-]+", value):
        return value
    escaped = (
        _ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\x{byte:02x}")
        for byte in value.encode()
    )
    return f"$'{''.join(escaped)}'"


def _assignments(values: Mapping[str, str | int]) -> str:
    return "".join(f"{name}={quote(str(value))}\n" for name, value in values.items())


@cache
def _static(name: str) -> str:
    """Without comment lines and indentation, since user data is short of room."""
    lines = map(str.lstrip, Path(__file__).with_name(name).read_text().splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
