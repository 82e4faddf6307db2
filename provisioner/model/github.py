"""The values that go to GitHub or come from it, and that other layers also handle."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# A job that fails in a run of this event ejects its pull request from the merge queue.
MERGE_QUEUE_EVENT = "merge_group"


@dataclass(frozen=True, kw_only=True)
class CommitStatus:
    sha: str
    context: str
    state: str
    description: str


@dataclass(frozen=True, kw_only=True)
class Download:
    """This is an archive of the runner program, with the checksum that it must have."""

    url: str
    sha256: str
    token: str = field(default="", repr=False)


Downloads = Mapping[str, Download]  # The keys are architectures.
# These files, by name, make a copy of the runner program one particular runner.
RunnerFiles = Mapping[str, str]
