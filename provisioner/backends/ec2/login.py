"""The credentials for AWS, as the inputs give them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from provisioner.front_end import FrontEnd
from provisioner.runtime.text.credentials import check_pair, read_secret, read_url
from provisioner.runtime.text.fields import Fields, Form

_ROLE = Form(
    r"(?a)arn:aws[\w-]*:iam::[0-9]{12}:role/[\w+=,.@/-]{1,600}",
    "a role's ARN, such as arn:aws:iam::111122223333:role/provisioner",
)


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
    region: str | None = None  # The store's own region is asked for here.
    role: RoleSettings | None = None
    front_end: FrontEnd = FrontEnd.ACTION


def read_login(inputs: Fields, environ: Mapping[str, str]) -> AwsSettings:
    access_key, secret_key = (
        read_secret(inputs, "aws-access-key"),
        read_secret(inputs, "aws-secret-key"),
    )
    check_pair(inputs, "AWS_ACCESS_KEY", "AWS_SECRET_KEY", "the key pair")
    endpoint_url = read_url(environ, "AWS_ENDPOINT_URL_EC2") or read_url(
        environ, "AWS_ENDPOINT_URL"
    )
    return AwsSettings(
        access_key=access_key,
        secret_key=secret_key,
        profile=inputs.text("profile"),
        endpoint_url=endpoint_url,
        region=_region_in_partition(inputs, environ),
        role=_read_role(inputs, environ),
        front_end=inputs.front_end,
    )


def _region_in_partition(inputs: Fields, environ: Mapping[str, str]) -> str | None:
    """Returns a region only for China and GovCloud, whose logins do not work in the default one."""
    named = f"{inputs.values.get('aws-region')} {environ.get('AWS_REGION')}"
    found = re.search(r"\b(cn|us-gov)-[a-z]+-[0-9]", named)
    return found[0] if found else None


def _read_role(inputs: Fields, environ: Mapping[str, str]) -> RoleSettings | None:
    arn = inputs.text("aws-role", _ROLE)
    if arn is None:
        return None
    if "aws-access-key" in inputs:
        raise inputs.error("aws-role", "and AWS_ACCESS_KEY are both set", "Give one")
    url, token = (environ.get(f"ACTIONS_ID_TOKEN_REQUEST_{name}") for name in ("URL", "TOKEN"))
    if not url or not token:
        raise inputs.error(
            "aws-role",
            "needs the job's OIDC token, and this job has none",
            "Add 'id-token: write' to the job's permissions; a fork's run cannot have it",
        )
    name = f"provisioner-{environ.get('GITHUB_RUN_ID') or 'manual'}"
    return RoleSettings(arn=arn, session_name=name, token_url=url, request_token=token)
