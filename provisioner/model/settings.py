"""Whom we act for, and with which credentials."""

from dataclasses import dataclass, field

from provisioner.model.lease import Run


@dataclass(frozen=True, kw_only=True)
class AwsSettings:
    """Anything left as None comes from boto3's usual chain."""

    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    profile: str | None = None
    endpoint_url: str | None = None


@dataclass(frozen=True, kw_only=True)
class SshSettings:
    """These are the contents of files. Where one is empty, the user's own file is used."""

    config: str = ""
    key: str = field(default="", repr=False)
    gateway_key: str = field(default="", repr=False)
    known_hosts: str = ""
    temp_dir: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    repository: str  # This is empty only where every repository is meant.
    repository_id: str = ""  # This is known only in a workflow.
    run: Run
    api_url: str
    server_url: str
    token: str | None = field(repr=False)
    why_no_token: str = ""  # A bad setting keeps the token from being used.
    workflow_token: str | None = field(default=None, repr=False)
    organization: str | None = None
    runner_group_id: int = 1
    own_runner: str | None = None  # In a workflow, this names the runner that this process is on.
    aws: AwsSettings = AwsSettings()
    ssh: SshSettings = SshSettings()
    gce_endpoint: str | None = None  # This is the address of a stand-in for Compute Engine.
