"""Builds the boot script: values as quoted assignments, followed by scripts that never change."""

import base64
import functools
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from provisioner.boot import mailbox
from provisioner.boot.cache import cache_values
from provisioner.boot.extras import extras_of
from provisioner.boot.programs import pins_of
from provisioner.boot.report_program import report_program
from provisioner.model import Download, Downloads, RunnerFiles, Source
from provisioner.model.cache import CacheGrant
from provisioner.model.gpu import AnyGpu, Gpu, Size
from provisioner.model.lease import Lease
from provisioner.model.remote import Handover, RemoteCommand
from provisioner.model.store import Link

_ESCAPES = {byte: f"\\x{byte:02x}" for byte in range(256) if not 32 <= byte < 127}
_ESCAPES |= {ord("\\"): "\\\\", ord("'"): "\\'", ord("\n"): "\\n"}
# Each file is sent if its part is used, or always if it has none.
_VM_FILES = {
    **dict.fromkeys(["steps.sh", "deadline.sh", "packages.sh", "job_user.sh", "docker.sh"]),
    "logins.sh": "logins",
    **dict.fromkeys(["metadata.sh", "programs.sh", "registry.sh"], "registry"),
    "install_docker.sh": "install-docker",
    "local_disk.sh": "local-disk",
    "idle.sh": "service",
    **dict.fromkeys(["tree.sh", "cards.sh", "seat.sh", "share.sh"], "share"),
    "vm.sh": None,
}
_WORK_FILES = {
    "steps.sh": None,
    "idle.sh": None,
    "refuse.sh": None,
    "forks.sh": "event",
    "after_failure.sh": "hold",
    **dict.fromkeys(["metadata.sh", "spot.sh"], "spot"),
    "job_cache.sh": "cache",
    "report.sh": "gpu-report",
    "container.sh": "pod",
    "job_share.sh": "share",
    "work.sh": None,
}
_CACHE_FILES = dict.fromkeys(["programs.sh", "cache.sh"])
_FETCH_FILES = dict.fromkeys(["steps.sh", "deadline.sh", "packages.sh", "fetch.sh"])
_PLAIN_EXTRAS = ("spot", "local-disk", "docker-pull", "gpu-report", "script-login", "registry")
_PART = re.compile(r"# part: (\S+)\n.*?# end of part\n", re.DOTALL)
_NO_DOWNLOAD = Download(url="", sha256="")


@dataclass(frozen=True, kw_only=True)
class Enrolment:
    """This makes a machine one particular runner, and says whose jobs it may take."""

    files: RunnerFiles = field(repr=False)
    allows_forks: bool = False
    own_run: str = ""  # This run's jobs are taken even if a fork caused it.


@dataclass(frozen=True, kw_only=True)
class Seating:
    """This tells a shared machine how to divide itself, and where its next runners come from."""

    name: str  # This is the name in its lease.
    seats: int
    gpu: Gpu | None  # Each job gets these. With None, it gets all that the machine has.
    mailbox: Link
    open_until: float


def boot_script(
    source: Source,
    enrolment: Enrolment,
    downloads: Downloads,
    *,
    machine_type: str,
    deadline: float,
    grace_s: int,
    spot: bool = False,
    without: frozenset[str] = frozenset(),
    seating: Seating | None = None,
    cache: CacheGrant | None = None,
) -> str:
    """Returns a cloud machine's boot script.

    grace_s is how long start may still wait for other runners. It lengthens the first idle period.
    With spot, the machine watches for its provider's notice. Without names extras to leave out.
    """
    setup = source.setup
    gate = source.gate_for(machine_type)
    if seating and seating.gpu:  # The boot checks the cards of every seat.
        gate = replace(seating.gpu, count=seating.gpu.count * seating.seats)
    extras = {extra.part for extra in extras_of(source, spot=spot)} - without
    cache = cache if "cache" in extras else None
    has_logins = bool(extras & {"script-login", "registry"})
    is_needed = {
        "host": False,
        "pod": False,
        "share": seating is not None,
        "service": setup.as_service,
        "script": bool(source.pre_runner_script),
        "default-user": not setup.user,
        "gpu": gate is not None,
        "any-gpu": isinstance(gate, AnyGpu),
        **{vendor: gate is not None and vendor in gate.vendors for vendor in ("nvidia", "amd")},
        "sudo": source.runner_sudo,
        "verbose": setup.verbose,
        "forks": not enrolment.allows_forks,
        "hold": source.limits.hold_s > 0,
        "event": source.limits.hold_s > 0 or not enrolment.allows_forks,
        "install-docker": source.may_lack_docker,
        "cache": cache is not None,
        "logins": has_logins,
        "warnings": (
            source.may_lack_docker or has_logins or bool(extras & {"local-disk", "docker-pull"})
        ),
        **{name: name in extras for name in _PLAIN_EXTRAS},
        **{name: name == source.provider for name in ("ec2", "google")},
    }
    unused = frozenset(part for part, needed in is_needed.items() if not needed)
    # On a shared machine each runner's files go only to its own seat.
    for_all = replace(enrolment, files={}) if seating else enrolment
    values: dict[str, str | int] = {
        "DEADLINE": int(deadline),
        "LIFETIME_S": source.limits.lifetime_s,
        "BOOT_S": source.limits.boot_s,
        "RUNNER_USER": setup.user,
        "RUNNER_DIR": setup.runner_dir,
        "PACKAGES": " ".join(setup.packages),
        "FOLLOW_CD": int(setup.follows_cd),
        "PRE_RUNNER_SCRIPT": source.pre_runner_script,
        "WORK_SETTINGS": _work_settings(source, gate, for_all, downloads, grace_s)
        + _cache_settings(source, cache),
    }
    scripts = {
        "KEEP_STATE_SCRIPT": script_text("keep_state.sh") if source.pre_runner_script else "",
        "GPU_SCRIPT": script_text("gpu.sh", unused) if gate else "",
        "WORK_SCRIPT": _joined(_WORK_FILES, unused),
    }
    if seating:
        values |= _seating_values(source, seating, gate, enrolment)
        scripts["DOCKER_SCRIPT"] = script_text("job_docker.sh")
    if setup.as_service:
        values |= {"IDLE_S": source.limits.idle_s, "GRACE_S": grace_s}
    if "local-disk" in extras:
        values["LOCAL_DISK"] = int(bool(source.local_disk))
    if "docker-pull" in extras:
        values["DOCKER_PULL"] = " ".join(source.docker_pull)
    if "gpu-report" in extras:
        scripts["REPORT_SCRIPT"] = report_program()
    if "registry" in extras and source.provider:
        values["HELPER_PINS"] = pins_of(source.provider)
        scripts["HELPER_SCRIPT"] = script_text("login_helper.sh")
    if cache:
        values["CACHED_PATHS"] = "\n".join(source.cache)
        scripts["CACHE_SCRIPT"] = _joined(_CACHE_FILES, unused)
    return f"#!/bin/bash\n{_assignments(values)}{_embedded(scripts)}{_joined(_VM_FILES, unused)}"


def fetching_script(script: str, link: Link, *, deadline: float, lifetime_s: int) -> str:
    """Returns user data that fetches a boot script, and runs it only if it is unchanged."""
    values: dict[str, str | int] = {
        "DEADLINE": int(deadline),
        "LIFETIME_S": lifetime_s,
        "BOOT_LINK": link.url,
        "BOOT_SHA256": digest_of(script),
    }
    return f"#!/bin/bash\n{_assignments(values)}{_joined(_FETCH_FILES, frozenset())}"


def digest_of(script: str) -> str:
    return hashlib.sha256(script.encode()).hexdigest()


def runner_handover(
    source: Source,
    lease: Lease,
    enrolment: Enrolment,
    downloads: Downloads,
    grace_s: int,
    cache: CacheGrant | None = None,
) -> Handover:
    settings = _work_settings(source, source.gate_for(""), enrolment, downloads, grace_s)
    files = _files(source, has_guard=not enrolment.allows_forks, has_cache=cache is not None)
    return Handover(lease=lease, settings=settings + _cache_settings(source, cache), files=files)


def command_handover(
    source: Source, lease: Lease, work: RemoteCommand, cache: CacheGrant | None
) -> Handover:
    files = {
        "command.sh": work.command,
        "env": "".join(
            f"export {n}={quote(value)}\n" for n, value in work.about_the_run + work.env
        ),
        "collect": "".join(f"{pattern}\n" for pattern in work.collect),
    }
    hold_s = source.limits.hold_s or ""
    settings = _assignments({"GPU": gate_arguments(source.gate_for("")), "HOLD_S": hold_s})
    files |= _files(source, has_guard=False, has_cache=cache is not None)
    return Handover(lease=lease, settings=settings + _cache_settings(source, cache), files=files)


def entering_script(command: Sequence[str]) -> str:
    """Returns what root runs on a cloud machine to open a shell, or to run the command."""
    words = " ".join(map(quote, command))
    return f"state=/run/provisioner/work\nset -- {words}\n{script_text('enter.sh')}"


def as_one_command(script: str) -> str:
    """Returns a command that runs the script as root, and that any shell passes on unchanged."""
    packed = base64.b64encode(script.encode()).decode()
    return f"sudo bash -c 'eval \"$(echo {packed} | base64 -d)\"'"


def hold_script() -> str:
    return script_text("tree.sh") + script_text("hold.sh")


def _joined(files: Mapping[str, str | None], unused: frozenset[str]) -> str:
    return "".join(script_text(name, unused) for name, part in files.items() if part not in unused)


def _files(source: Source, *, has_guard: bool, has_cache: bool) -> dict[str, str]:
    unused = {"cloud", "ec2", "google", "warnings", "service"}
    unused |= set() if source.is_a_container else {"pod", "spot"}
    files = {name: script_text(name, frozenset(unused)) for name in ("gpu.sh", "keep_state.sh")}
    files["pre-runner.sh"] = source.pre_runner_script
    if source.size and source.is_of_unknown_size:
        files["size.sh"] = size_script(source.size)
    if source.has_gpu_report:
        files["report.py"] = report_program()
    else:
        unused.add("gpu-report")
    if source.is_shared:
        files["job_docker.sh"] = script_text("job_docker.sh")
    else:
        unused.add("share")
    if has_cache:
        files["cache.sh"] = _joined(_CACHE_FILES, frozenset())
    else:
        unused.add("cache")
    if not has_guard:
        unused.add("forks")
    if not source.limits.hold_s:
        unused |= {"hold"} if has_guard else {"hold", "event"}
    return files | {"work.sh": _joined(_WORK_FILES, frozenset(unused))}


def _seating_values(
    source: Source, seating: Seating, gate: Gpu | AnyGpu | None, first: Enrolment
) -> dict[str, str | int]:
    gpu = seating.gpu
    return {
        "MACHINE_NAME": seating.name,
        "SEATS": seating.seats,
        "VENDOR": gpu.vendors[0] if gpu else "",
        "CARDS_A_JOB": gpu.count if gpu else 0,
        "JOB_GPU": gate_arguments(gpu or gate),
        "KEEP_WARM_S": source.limits.keep_warm_s,
        "OPEN_UNTIL": int(seating.open_until),
        "MAILBOX": seating.mailbox.url,
        "FIRST_RUNNER": mailbox.line_for(f"{seating.name}-1", first.files, 0),
    }


def _work_settings(
    source: Source,
    gate: Gpu | AnyGpu | None,
    enrolment: Enrolment,
    downloads: Downloads,
    grace_s: int,
) -> str:
    work: dict[str, str | int] = {
        "GPU": gate_arguments(gate),
        "KEEP_RUNNER": int(bool(source.setup.runner_dir)),
        "IDLE_S": source.limits.idle_s,
        "GRACE_S": grace_s,
        "OWN_RUN": enrolment.own_run,
    }
    if source.limits.hold_s:
        work["HOLD_S"] = source.limits.hold_s
    for architecture in ("X64", "ARM64"):
        download = downloads.get(architecture.lower(), _NO_DOWNLOAD)
        work[f"{architecture}_URL"] = download.url
        work[f"{architecture}_SHA256"] = download.sha256
        work[f"{architecture}_TOKEN"] = download.token
    files = " ".join(f"[{name}]={quote(text)}" for name, text in enrolment.files.items())
    return f"{_assignments(work)}declare -A RUNNER_FILES=({files})\n"


def _cache_settings(source: Source, grant: CacheGrant | None) -> str:
    if grant is None:
        return ""
    values = {
        "CACHE_SETTINGS": _assignments(cache_values(grant, source.limits.boot_s)),
        "CACHE_HOME": "",
        "WRITER_RUN": grant.writer.run_id if grant.writer else "",
        "WRITER_REF": grant.writer.ref if grant.writer else "",
    }
    return _assignments(values)


def gate_arguments(gpu: Gpu | AnyGpu | None) -> str:
    if gpu is None:
        return ""
    if isinstance(gpu, AnyGpu):
        return " ".join(["--loaded" if gpu.driver_may_be_unused else "--installed", *gpu.vendors])

    def arguments(choice: Gpu) -> str:
        words = (*choice.words, "sxm") if choice.is_sxm else choice.words
        return " ".join([str(choice.count), str(int(choice.least_gib * 1024)), *words])

    return " / ".join(map(arguments, gpu.choices))


def size_script(size: Size) -> str:
    return f"set -- {size.vcpus} {size.memory_gb}\n{script_text('size.sh')}"


def quote(value: str) -> str:
    """Returns the value as one bash word, in ASCII and on one line, so that nothing recodes it."""
    if re.fullmatch(r"[A-Za-z0-9_+=/:,.-]+", value):
        return value
    each_byte = value.encode(errors="surrogateescape").decode("latin-1")
    return f"$'{each_byte.translate(_ESCAPES)}'"


def _assignments(values: Mapping[str, str | int]) -> str:
    return "".join(f"{name}={quote(str(value))}\n" for name, value in values.items())


def _embedded(scripts: Mapping[str, str]) -> str:
    """Assigns our own scripts to variables. They compress better as they are than when quoted."""
    return "".join(
        f"IFS= read -rd '' {name} <<'END_OF_SCRIPT'\n{text}END_OF_SCRIPT\n"
        for name, text in scripts.items()
    )


@functools.cache
def script_text(name: str | Path, unused: frozenset[str] = frozenset()) -> str:
    """Returns a script without its comments and indentation, since user data is short of room.

    The lines from "# part: NAME" to "# end of part" are left out too if that name is unused.
    """
    text = (Path(__file__).parent / name).read_text()
    text = _PART.sub(lambda part: "" if part[1] in unused else part[0], text)
    lines = map(str.lstrip, text.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
