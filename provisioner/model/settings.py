"""Whom we act for, and with which credentials."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from provisioner.front_end import FrontEnd
from provisioner.model.lease import Run
from provisioner.model.repositories import Repositories
from provisioner.model.store import StoreAddress

# With a GitHub App, this stands in for the token. Each request puts the current one in its place.
APP_TOKEN = "the GitHub App's token"


@dataclass(frozen=True, kw_only=True)
class AppSettings:
    id: str
    key: str = field(repr=False)
    front_end: FrontEnd = FrontEnd.ACTION


@dataclass(frozen=True, kw_only=True)
class Settings:
    repository: str  # This is empty only where every repository is meant.
    repository_id: str = ""  # This is known only in a workflow.
    repositories: Repositories | None = None  # Serve and reap cover these.
    run: Run
    run_repository: str = ""  # The run is of this repository, where that is another.
    api_url: str
    server_url: str
    token: str | None = field(repr=False)
    app: AppSettings | None = None
    why_no_token: str = ""  # A bad setting keeps the token from being used.
    workflow_token: str | None = field(default=None, repr=False)
    organization: str | None = None
    runner_group_id: int = 1
    own_runner: str | None = None  # In a workflow, this names the runner that this process is on.
    commit: str = ""  # In a workflow, this is the commit of the workflow's file.
    ref: str = ""  # In a workflow, this is the branch or the tag that it runs for.
    event: str = ""  # In a workflow, this names the event that caused the run.
    workflow: str = ""  # In a workflow, this is its name.
    store: StoreAddress | None = None
    # This is in US dollars. None leaves the store's own as it is, and infinity removes that.
    monthly_budget: float | None = None
    # By its name, each back end has here what its declaration read of the inputs.
    logins: Mapping[str, Any] = field(default_factory=dict, repr=False)
    hidden_variables: frozenset[str] = frozenset()  # The values of these names in 'env' are hidden.
    front_end: FrontEnd = FrontEnd.ACTION

    def acts_for(self, repository: str) -> bool:
        is_covered = self.repositories is not None and self.repositories.has(repository)
        return is_covered or repository.lower() == self.repository.lower()
