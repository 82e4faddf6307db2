"""What the GitHub stand-in remembers, and how each thing appears in a reply."""

from dataclasses import dataclass, field

from provisioner.sandbox import shapes
from provisioner.sandbox.shapes import Json


@dataclass
class Repository:
    name: str
    id: int
    former_names: list[str] = field(default_factory=list)  # GitHub redirects these.
    is_archived: bool = False
    is_private: bool | None = None  # With None, it is like the others.

    def json(self, url: str, *, private: bool) -> Json:
        private = private if self.is_private is None else self.is_private
        shown = shapes.repository(url, self.name, private)
        return shown | {"id": self.id, "archived": self.is_archived}


@dataclass(kw_only=True)
class Runner:
    id: int
    name: str
    scope: str  # This is repos/OWNER/NAME or orgs/NAME.
    labels: list[str]
    group_id: int = 1
    online: bool = False
    busy: bool = False
    ephemeral: bool = True
    is_dead: bool = False  # Its machine has ended, whatever GitHub lists.

    def serves(self, repository: str) -> bool:
        scopes = (f"repos/{repository}", f"orgs/{repository.partition('/')[0]}")
        return self.scope.lower() in map(str.lower, scopes)

    def json(self) -> Json:
        return {
            "id": self.id,
            "name": self.name,
            "os": "Linux",
            "status": "online" if self.online else "offline",
            "busy": self.busy,
            "ephemeral": self.ephemeral,
            "runner_group_id": self.group_id,
            "labels": [{"name": label} for label in self.labels],
        }


@dataclass(kw_only=True)
class Job:
    run_id: int
    attempt: int = 1
    status: str = "queued"
    runner_name: str | None = None
    labels: list[str] = field(default_factory=list)
    conclusion: str = "success"
    created_at: float | None = None
    completed_at: float | None = None
    always: bool = False  # With this condition a job survives a cancel, unless it is forced.
    id: int = 0  # A job that a test adds by hand is numbered by its place in the list.
    name: str = ""
    started_at: float | None = None

    def json(self, url: str, number: int) -> Json:
        return {
            **shapes.resource(f"{url}/jobs/{number}", "run html check_run", self.id or number),
            **dict.fromkeys(("runner_id", "runner_group_id", "runner_group_name"), None),
            "head_sha": "0" * 40,
            "head_branch": "main",
            "workflow_name": "CI",
            "created_at": shapes.timestamp(self.created_at) if self.created_at else shapes.EPOCH,
            "started_at": shapes.timestamp(self.started_at) if self.started_at else shapes.EPOCH,
            "name": self.name or f"job {number}",
            "run_id": self.run_id,
            "run_attempt": self.attempt,
            "status": self.status,
            "conclusion": self.conclusion if self.status == "completed" else None,
            "completed_at": self.completed_at and shapes.timestamp(self.completed_at),
            "labels": self.labels,
            "runner_name": self.runner_name,
        }


@dataclass(kw_only=True)
class Run:
    repository: str = "acme/kernels"
    attempt: int = 1
    status: str = "in_progress"
    triggered_by: str = "acme"
    cancelling_takes_s: float = 20  # Its always() jobs take this long.
    ends_at: float | None = None
    workflow_id: int = 1
    is_fork: bool = False
    branch: str = "main"
    event: str = "push"
    conclusion: str = "success"
    updated_at: float | None = None
    # Each is a time, and the status that it had until then. It had None before it existed.
    was: list[tuple[float, str | None]] = field(default_factory=list)

    def change(self, status: str, now: float) -> None:
        if status != self.status:
            self.was.append((now, self.status))
            self.status, self.updated_at = status, now

    def status_at(self, moment: float) -> str | None:
        return next((status for until, status in self.was if moment < until), self.status)

    def json(self, url: str, number: int, repository: Json) -> Json:
        links = "html jobs logs check_suite artifacts cancel rerun workflow"
        return {
            **shapes.resource(f"{url}/runs/{number}", links, number),
            "head_sha": "0" * 40,
            "head_branch": self.branch,
            "head_commit": None,
            "created_at": shapes.EPOCH,
            "updated_at": shapes.timestamp(self.updated_at) if self.updated_at else shapes.EPOCH,
            "pull_requests": [],
            "event": self.event,
            "path": f".github/workflows/{self.workflow_id}.yml",
            "display_title": "CI",
            "workflow_id": self.workflow_id,
            "repository": repository,
            "head_repository": repository | {"id": 2} if self.is_fork else repository,
            "triggering_actor": shapes.user(url, self.triggered_by),
            "run_number": number,
            "run_attempt": self.attempt,
            "status": self.status,
            "conclusion": self.conclusion if self.status == "completed" else None,
        }


@dataclass(kw_only=True)
class Group:
    name: str = "Default"
    allows_public: bool = True
    repositories: list[str] | None = None  # None means every repository.

    def json(self, url: str, number: int) -> Json:
        return {
            "id": number,
            "name": self.name,
            "visibility": "all" if self.repositories is None else "selected",
            "default": number == 1,
            "inherited": False,
            "runners_url": f"{url}/runners",
            "allows_public_repositories": self.allows_public,
        }
