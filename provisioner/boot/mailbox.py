"""The list from which a shared machine takes its runners. This is a stored format.

The first line gives the schema. Each other line is one runner: its number, the time at which it was
posted, and each of its files as NAME=BASE64. share.sh reads the same lines.
"""

import base64
from collections.abc import Collection, Mapping

from provisioner.errors import ProvisionerError
from provisioner.model import RunnerFiles

HEADING = "provisioner-mailbox 1"
# No boot takes this long, so an older line has been taken up, or never will be.
_KEPT_FOR_S = 3600


def number_of(runner_name: str) -> str:
    return runner_name.rpartition("-")[2]


def line_for(runner_name: str, files: RunnerFiles, now: float) -> str:
    packed = (f"{name}={base64.b64encode(text.encode()).decode()}" for name, text in files.items())
    return " ".join([number_of(runner_name), str(int(now)), *packed])


def changed(text: str, new: Mapping[str, RunnerFiles], done: Collection[str], now: float) -> str:
    """Returns the list with the new runners, and without those that are done. Both go by name."""
    heading, *lines = text.splitlines() or [HEADING]
    if heading != HEADING:
        raise ProvisionerError("Its mailbox is damaged, or needs a newer provisioner.")
    dropped = set(map(number_of, [*new, *done]))

    def is_kept(line: str) -> bool:
        number, posted_at, *_ = [*line.split(" "), ""]
        return (
            number not in dropped and posted_at.isdecimal() and now < int(posted_at) + _KEPT_FOR_S
        )

    added = (line_for(name, files, now) for name, files in new.items())
    return "".join(f"{line}\n" for line in (HEADING, *filter(is_kept, lines), *added))
