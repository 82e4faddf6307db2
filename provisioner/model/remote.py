"""The values that pass between the lifecycle and a host or a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from provisioner.model.lease import Lease
from provisioner.model.machines import EndingReason


@dataclass(frozen=True, kw_only=True)
class Allocation:
    processor: str = ""  # This is what uname says, once the machine is ready for its work.
    node: str = ""
    waiting: str = ""  # Until it is ready, this says what it is waiting for.
    resources: str = ""  # This says in words what a cluster has given the job.
    granted: bool = False  # It has left the queue.
    remedy: str = "Run it again, or add a 'fallback'."  # This applies if the wait is too long.
    longest_pause_s: float = 15  # It is asked about again within this time.
    can_download: bool = True  # Otherwise it must be sent the runner program.

    @property
    def architecture(self) -> str:
        return "arm64" if self.processor in ("aarch64", "arm64") else "x64"


@dataclass(frozen=True, kw_only=True)
class Handover:
    lease: Lease
    settings: str = field(repr=False)  # The arrival of this file starts the work.
    files: Mapping[str, str] = field(repr=False)
    programs: Sequence[
        Path
    ] = ()  # These files of one folder are for a machine that cannot download.


@dataclass(frozen=True, kw_only=True)
class RemoteCommand:
    command: str = field(repr=False)
    env: tuple[tuple[str, str], ...] = field(repr=False)
    root: Path
    sync: tuple[str, ...]  # These paths under the root are sent to the machine.
    collect: tuple[str, ...]  # Files that match these patterns are fetched afterwards.
    # These variables, such as GITHUB_SHA, are set too. Unlike those of env, they are no secrets.
    about_the_run: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, kw_only=True)
class CommandProgress:
    output: bytes
    status: int | None  # This is set once the work is over and this is the last of its output.
    gone: bool  # The work has ended without leaving a status.
    log_bytes: int = 0  # This is the size of the whole log.
    ending: EndingReason | None = None  # This is set if the work was cut short.
    is_holding: bool = False  # The command has failed, and its machine stays for a shell.
    detail: str = ""  # This is the cluster's own account of that.


def left_outside(key: str, paths: Sequence[str]) -> str:
    """Returns the warning for paths that an input matched through a link that leads outside."""
    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return f"'{key}' leaves out {paths[0]!r}{more}, since a link leads outside the folder."
