"""What doctor finds out."""

from dataclasses import dataclass
from enum import Enum


class Status(Enum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Check:
    """A check is one line of doctor's report."""

    name: str
    status: Status
    detail: str
    fix: str = ""
