"""The values that pass between the lifecycle and a host or a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from provisioner.model.lease import Lease


@dataclass(frozen=True, kw_only=True)
class Allocation:
    processor: str = ""  # This is what uname says, once the machine is ready for its work.
    node: str = ""
    waiting: str = ""  # Until it is ready, this says what it is waiting for.
    granted: bool = False  # It has left the queue.


@dataclass(frozen=True, kw_only=True)
class Handover:
    lease: Lease
    settings: str = field(repr=False)  # The arrival of this file starts the work.
    files: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class RemoteCommand:
    command: str = field(repr=False)
    env: tuple[tuple[str, str], ...] = field(repr=False)
    root: Path
    sync: tuple[str, ...]  # These paths under the root are sent to the machine.
    collect: tuple[str, ...]  # Files that match these patterns are fetched afterwards.


@dataclass(frozen=True, kw_only=True)
class CommandProgress:
    output: bytes
    status: int | None  # This is set once the work is over and this is the last of its output.
    gone: bool  # The work has ended without leaving a status.
