"""The parts of GitHub's replies that we use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from provisioner.runtime.clock import parse_timestamp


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
    name: str
    attempt: int
    status: str
    conclusion: str | None
    labels: tuple[str, ...]
    runner_name: str | None
    created_at: float | None
    completed_at: float | None

    @property
    def finished(self) -> bool:
        return self.status == "completed"

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> "Job":
        return cls(
            name=data.get("name", ""),
            attempt=data.get("run_attempt", 1),
            status=data["status"],
            conclusion=data.get("conclusion"),
            labels=tuple(data.get("labels", ())),
            runner_name=data.get("runner_name") or None,
            created_at=parse_timestamp(data.get("created_at") or data.get("started_at")),
            completed_at=parse_timestamp(data.get("completed_at")),
        )


@dataclass(frozen=True, kw_only=True)
class RunState:
    """This is the state of a run's latest attempt."""

    attempt: int
    status: str
    triggered_by: str

    @property
    def finished(self) -> bool:
        return self.status == "completed"

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> "RunState":
        return cls(
            attempt=data.get("run_attempt", 1),
            status=data["status"] or "unknown",
            triggered_by=(data.get("triggering_actor") or {}).get("login", ""),
        )
