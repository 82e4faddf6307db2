"""Reads the names and times of a job's steps from the runner's own log."""

import calendar
import re
import time
from pathlib import Path

STEP_LINE = (
    r"(?m)^\[(.{19})Z INFO StepsRunner\] "
    r"(?:Processing step: DisplayName='(.*?)'?$|Step result)"
)


def read_steps(folder: Path, began_at: int) -> "list[tuple[str, int, int]]":
    """Returns each finished step's name, and its first and last second counted from began_at."""
    steps, name, first = [], "", 0
    try:
        # A long log goes on in a new file, and earlier jobs' logs are in the folder too.
        paths = [p for p in sorted(folder.glob("Worker_*.log")) if p.stat().st_mtime >= began_at]
        text = "".join(path.read_text("utf-8", "replace") for path in paths)
        for stamp, begun in re.findall(STEP_LINE, text):
            second = max(0, calendar.timegm(time.strptime(stamp, "%Y-%m-%d %H:%M:%S")) - began_at)
            if begun:
                name, first = begun, second
            elif second > first:
                steps.append((name, first, second))
    except (OSError, ValueError):
        return []
    return steps
