"""The parts of GitHub's replies that we use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from provisioner.model.cache import WRITING_EVENTS
from provisioner.model.github import MERGE_QUEUE_EVENT
from provisioner.model.lease import in_lower_case
from provisioner.runtime.clock import parse_timestamp


@dataclass(frozen=True, kw_only=True)
class Repository:
    name: str  # This is owner/name in GitHub's own spelling, which a subject must match.
    id: int
    owner_id: int
    default_branch: str
    is_private: bool
    is_admin: bool
    is_archived: bool
    is_of_a_person: bool

    @property
    def owner(self) -> str:
        return self.name.partition("/")[0]

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> "Repository":
        return cls(
            name=data["full_name"],
            id=data["id"],
            owner_id=data["owner"]["id"],
            default_branch=data.get("default_branch") or "",
            is_private=data["private"],
            is_admin=(data.get("permissions") or {}).get("admin", True),
            is_archived=bool(data.get("archived") or data.get("disabled")),
            is_of_a_person=data["owner"].get("type") == "User",
        )


@dataclass(frozen=True, kw_only=True)
class Runner:
    id: int
    name: str
    online: bool
    busy: bool
    labels: tuple[str, ...]
    takes_many_jobs: bool  # GitHub need not say, and then this is true, which spares more.

    def has_labels(self, asked: Iterable[str]) -> bool:
        """Returns whether a job that asks for these fits, as GitHub judges it: in any case."""
        return in_lower_case(asked) <= in_lower_case(self.labels)

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> "Runner":
        return cls(
            id=data["id"],
            name=data["name"],
            online=data["status"] == "online",
            busy=bool(data["busy"]),
            labels=tuple(label["name"] for label in data["labels"]),
            takes_many_jobs=data.get("ephemeral") is not True,
        )


@dataclass(frozen=True, kw_only=True)
class Job:
    run_id: str
    name: str
    attempt: int
    status: str
    conclusion: str | None
    labels: tuple[str, ...]
    runner_name: str | None
    created_at: float | None
    completed_at: float | None
    id: int = 0
    started_at: float | None = None
    workflow: str = ""

    @property
    def has_failed(self) -> bool:
        return self.conclusion in ("failure", "timed_out")

    @property
    def finished(self) -> bool:
        return self.status == "completed"

    @classmethod
    def read(cls, data: Mapping[str, Any], run_id: str) -> "Job":
        return cls(
            run_id=run_id,
            name=data.get("name", ""),
            attempt=data.get("run_attempt") or 1,
            status=data["status"],
            conclusion=data.get("conclusion"),
            labels=tuple(data.get("labels") or ()),
            runner_name=data.get("runner_name") or None,
            created_at=parse_timestamp(data.get("created_at") or data.get("started_at")),
            completed_at=parse_timestamp(data.get("completed_at")),
            id=data.get("id", 0),
            workflow=data.get("workflow_name") or "",
            started_at=parse_timestamp(data.get("started_at")),
        )


@dataclass(frozen=True, kw_only=True)
class RunState:
    """This is the state of a run's latest attempt."""

    attempt: int
    status: str
    triggered_by: str
    knows_attempt: bool = True  # GitHub need not give the attempt, which then reads as 1.
    workflow_id: int = 0
    workflow_file: str = ""
    is_public: bool = False
    sha: str = ""
    branch: str | None = None
    repository_id: int | None = None
    head_id: int | None = None  # This is the id of the repository that its commit comes from.
    is_fork: bool = False
    event: str = ""
    updated_at: float | None = None

    @property
    def finished(self) -> bool:
        return self.status == "completed"

    @property
    def is_in_merge_queue(self) -> bool:
        return self.event == MERGE_QUEUE_EVENT

    @property
    def own_branch(self) -> str:
        """Returns the branch if the run has only code that is on it. A tag reads the same."""
        return (self.branch or "") if self.event in WRITING_EVENTS and not self.is_fork else ""

    @classmethod
    def read(cls, data: Mapping[str, Any]) -> "RunState":
        # A fork that has been deleted has no head repository.
        head_id, own_id = (
            (data.get(key) or {}).get("id") for key in ("head_repository", "repository")
        )
        return cls(
            workflow_id=data.get("workflow_id", 0),
            workflow_file=str(data.get("path", "")).partition("@")[0].rpartition("/")[2],
            is_public=(data.get("repository") or {}).get("private") is False,
            sha=data.get("head_sha", ""),
            branch=data.get("head_branch"),
            repository_id=own_id,
            head_id=head_id,
            is_fork=head_id != own_id,
            event=data.get("event") or "",
            updated_at=parse_timestamp(data.get("updated_at")),
            attempt=data.get("run_attempt") or 1,
            knows_attempt=bool(data.get("run_attempt")),
            status=data.get("status") or "unknown",
            triggered_by=(data.get("triggering_actor") or {}).get("login", ""),
        )
