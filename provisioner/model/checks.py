"""What doctor finds out."""

from dataclasses import dataclass
from enum import Enum

from provisioner.errors import ProvisionerError


class CheckStatus(Enum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Check:
    """A check is one line of doctor's report."""

    name: str
    status: CheckStatus
    detail: str
    fix: str = ""

    @classmethod
    def failed(cls, name: str, error: ProvisionerError) -> "Check":
        return cls(name, CheckStatus.FAILED, error.cause.rstrip("."), error.remedy)
