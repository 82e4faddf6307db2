"""Whom we act for, and with which credentials."""

from dataclasses import dataclass, field

from provisioner.front_end import FrontEnd
from provisioner.model.lease import Run

# With a GitHub App, this stands in for the token. Each request puts the current one in its place.
APP_TOKEN = "the GitHub App's token"


@dataclass(frozen=True, kw_only=True)
class AppSettings:
    id: str
    key: str = field(repr=False)
    front_end: FrontEnd = FrontEnd.ACTION


@dataclass(frozen=True, kw_only=True)
class RoleSettings:
    """This is an AWS role, and where the job gets the OIDC token with which to assume it."""

    arn: str
    session_name: str
    token_url: str
    request_token: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class AwsSettings:
    """Anything left as None comes from boto3's usual chain."""

    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    profile: str | None = None
    endpoint_url: str | None = None
    role: RoleSettings | None = None
    front_end: FrontEnd = FrontEnd.ACTION


@dataclass(frozen=True, kw_only=True)
class SshSettings:
    """These are the contents of files. Where one is empty, the user's own file is used."""

    config: str = ""
    key: str = field(default="", repr=False)
    gateway_key: str = field(default="", repr=False)
    known_hosts: str = ""
    temp_dir: str | None = None
    front_end: FrontEnd = FrontEnd.ACTION


@dataclass(frozen=True, kw_only=True)
class Settings:
    repository: str  # This is empty only where every repository is meant.
    repository_id: str = ""  # This is known only in a workflow.
    run: Run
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
    workflow: str = ""  # In a workflow, this is its name.
    aws: AwsSettings = AwsSettings()
    ssh: SshSettings = SshSettings()
    hidden_variables: frozenset[str] = frozenset()  # The values of these names in 'env' are hidden.
    gce_endpoint: str | None = None  # This is the address of a stand-in for Compute Engine.
    front_end: FrontEnd = FrontEnd.ACTION
