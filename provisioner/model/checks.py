"""What doctor finds out."""

from dataclasses import dataclass
from enum import Enum

from provisioner.errors import ProvisionerError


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

    @classmethod
    def failed(cls, name: str, error: ProvisionerError) -> "Check":
        return cls(name, Status.FAILED, error.cause.rstrip("."), error.remedy)
