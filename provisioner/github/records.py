"""The parts of GitHub's replies that we use."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Runner:
    id: int
    name: str
    online: bool
    busy: bool
    labels: tuple[str, ...]
    takes_many_jobs: bool

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> "Runner":
        return cls(
            id=data["id"],
            name=data["name"],
            online=data["status"] == "online",
            busy=bool(data["busy"]),
            labels=tuple(label["name"] for label in data["labels"]),
            takes_many_jobs=data.get("ephemeral") is False,
        )


@dataclass(frozen=True, kw_only=True)
class Job:
    status: str
    runner_name: str | None
    completed_at: float | None

    @property
    def finished(self) -> bool:
        return self.status == "completed"

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> "Job":
        ended = data.get("completed_at")
        return cls(
            status=data["status"],
            runner_name=data.get("runner_name") or None,
            completed_at=(
                datetime.fromisoformat(ended.replace("Z", "+00:00")).timestamp() if ended else None
            ),
        )


@dataclass(frozen=True, kw_only=True)
class RunState:
    """Of a run's latest attempt."""

    attempt: int
    status: str

    @property
    def finished(self) -> bool:
        return self.status == "completed"
