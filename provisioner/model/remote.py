"""What passes between policy and a host or a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from provisioner.model.lease import Lease


@dataclass(frozen=True, kw_only=True)
class Allocation:
    processor: str = ""  # as uname says, once the machine is ready for its work
    node: str = ""
    waiting: str = ""  # until then, for what
    granted: bool = False  # it has left the queue


@dataclass(frozen=True, kw_only=True)
class Handover:
    lease: Lease
    settings: str = field(repr=False)  # its arrival starts the work
    files: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class RemoteCommand:
    command: str = field(repr=False)
    env: tuple[tuple[str, str], ...] = field(repr=False)
    root: Path
    sync: tuple[str, ...]  # paths under the root
    collect: tuple[str, ...]  # patterns


@dataclass(frozen=True, kw_only=True)
class CommandProgress:
    output: bytes
    status: int | None  # once the work is over, and this is the last of its output
    gone: bool  # with no status
