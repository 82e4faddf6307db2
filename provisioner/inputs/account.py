"""Reads the settings from the inputs, and from the variables that a workflow run provides."""

import re
from collections.abc import Mapping
from dataclasses import replace

from provisioner.backends.ec2.declaration import EC2, REGION
from provisioner.backends.gce.declaration import GCE
from provisioner.backends.remote.declaration import HOST, SLURM
from provisioner.errors import InputError
from provisioner.inputs.bad_settings import BadSettings
from provisioner.inputs.credentials import check_pair, read_app, read_role, read_secret, read_ssh
from provisioner.model import DefaultPlaces
from provisioner.model.lease import MANUAL, REPOSITORY, Run
from provisioner.model.settings import APP_TOKEN, AwsSettings, Settings, SshSettings
from provisioner.runtime.text.fields import Fields, Form, trim

SECRET_INPUTS = (
    "github-token",
    "gh-personal-access-token",
    "workflow-token",
    "github-app-key",
    "aws-access-key",
    "aws-secret-key",
    "ssh-key",
    "ssh-gateway-key",
)

_GITHUB = "https://github.com"
_OWNER = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
_REPOSITORY = Form(REPOSITORY, "a repository as owner/name")
_RUN_ID = Form(f"[0-9]{{1,20}}|{MANUAL}", f"the number of a workflow run, or '{MANUAL}'")
_URL = Form(
    r"(?a)https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?(/[!-~]*)?",
    "a URL such as https://example.com",
)


def read_settings(
    inputs: Fields,
    environ: Mapping[str, str],
    *,
    any_repository: bool = False,
    bad: BadSettings | None = None,
) -> Settings:
    bad = bad or BadSettings()
    repository = _variable(environ, "GITHUB_REPOSITORY", _REPOSITORY, flag="--repository") or ""
    if not repository and not any_repository:
        raise InputError(
            "The repository is not known.",
            "Pass --repository owner/name, set GITHUB_REPOSITORY, or run this in a clone of it.",
        )
    repository_id = trim(environ.get("GITHUB_REPOSITORY_ID", ""))
    settings = Settings(
        repository=repository,
        repository_id=repository_id if repository_id.isdecimal() else "",
        run=_run(environ),
        workflow=environ.get("GITHUB_WORKFLOW", ""),
        server_url=_GITHUB,
        api_url=_api_url_of(_GITHUB),
        token=None,
        runner_group_id=bad.read(lambda: inputs.number("runner-group-id", 1, most=2**31 - 1), 1),
        commit=trim(environ.get("GITHUB_WORKFLOW_SHA") or environ.get("GITHUB_SHA", "")),
        ref=trim(environ.get("GITHUB_REF", "")),
        own_runner=environ.get("RUNNER_NAME"),
        aws=bad.read(lambda: _aws(inputs, environ), AwsSettings(), only_for=[EC2]),
        ssh=bad.read(lambda: read_ssh(inputs, environ), SshSettings(), only_for=[SLURM, HOST]),
        gce_endpoint=bad.read(
            lambda: _url(environ, "PROVISIONER_GCE_ENDPOINT"), None, only_for=[GCE]
        ),
        front_end=inputs.front_end,
    )
    return _with_github(settings, inputs, environ, bad)


def for_repository(environ: Mapping[str, str], repository: str) -> dict[str, str]:
    """Returns the variables for acting on this repository, which need not be the workflow's own."""
    is_own = trim(repository).lower() == environ.get("GITHUB_REPOSITORY", "").lower()
    own_id = environ.get("GITHUB_REPOSITORY_ID", "") if is_own else ""
    return {**environ, "GITHUB_REPOSITORY": repository, "GITHUB_REPOSITORY_ID": own_id}


def server_of(environ: Mapping[str, str]) -> str:
    """Returns the server whose API a token would be sent to, so that no other's login is used."""
    api_url, server_url = (
        trim(environ.get(f"GITHUB_{name}_URL", "")) for name in ("API", "SERVER")
    )
    return server_url or re.sub(r"(?<=://)api\.", "", api_url) or _GITHUB


def without_github(settings: Settings, error: InputError) -> Settings:
    return replace(settings, token=None, workflow_token=None, why_no_token=error.cause)


def _with_github(
    settings: Settings, inputs: Fields, environ: Mapping[str, str], bad: BadSettings
) -> Settings:
    """Adds GitHub's settings. A token is used only if it is known where it would be sent."""
    try:
        server_url = _url(environ, "GITHUB_SERVER_URL") or _GITHUB
        settings = replace(
            settings,
            server_url=server_url,
            api_url=_url(environ, "GITHUB_API_URL") or _api_url_of(server_url),
            workflow_token=bad.read(lambda: read_secret(inputs, "workflow-token"), None),
        )
        # With a wrong organization, every runner would seem to be gone.
        settings = replace(settings, organization=_organization(inputs, settings.repository))
        token = read_secret(inputs, "github-token") or read_secret(
            inputs, "gh-personal-access-token"
        )
        app = read_app(inputs)
        if app and not settings.repository:
            raise inputs.error(
                "github-app-id", "needs a repository", "Pass --repository owner/name"
            )
    except InputError as error:
        bad.add(error)
        return replace(settings, why_no_token=error.cause)
    return replace(settings, token=APP_TOKEN if app else token, app=app)


def read_home(environ: Mapping[str, str], bad: BadSettings | None = None) -> DefaultPlaces:
    def read_region() -> str | None:
        own = _variable(environ, "AWS_REGION", REGION)
        return own or _variable(environ, "AWS_DEFAULT_REGION", REGION)

    region = (bad or BadSettings()).read(read_region, None)
    # google-github-actions/auth sets each of these.
    names = ("GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT", "GCLOUD_PROJECT")
    project = next(filter(None, (trim(environ.get(name, "")) for name in names)), "")
    return DefaultPlaces(region or DefaultPlaces.region, project, region_is_assumed=not region)


def _variable(environ: Mapping[str, str], name: str, form: Form, flag: str = "") -> str | None:
    value = trim(environ.get(name, ""))
    if value and not re.fullmatch(form.pattern, value):
        named = f"{flag} (or {name})" if flag else name
        value = re.sub("//.*@", "//***@", value)  # A URL can hold a password.
        raise InputError(f"{named} is {value!r}.", f"Give {form.described}.")
    return value or None


def _url(environ: Mapping[str, str], name: str) -> str | None:
    url = _variable(environ, name, _URL)
    return url and url.rstrip("/")


def _api_url_of(server_url: str) -> str:
    host = server_url.split("/")[2].lower()
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{server_url}/api/v3"


def _run(environ: Mapping[str, str]) -> Run:
    run_id = _variable(environ, "GITHUB_RUN_ID", _RUN_ID, flag="--run")
    if run_id is None or run_id == MANUAL:
        return Run()
    attempt = _variable(environ, "GITHUB_RUN_ATTEMPT", Form("[0-9]{1,9}", "a number"))
    return Run(run_id, int(attempt or 1))


def _organization(inputs: Fields, repository: str) -> str | None:
    name = inputs.text("organization", Form(_OWNER, "the name of an organization"))
    owner = repository.partition("/")[0]
    if name and owner and name.lower() != owner.lower():
        raise inputs.error(
            "organization",
            f"is {name!r}, whose runners cannot take jobs of {repository}",
            f"Give {owner!r}, or remove it to register with the repository",
        )
    return name


def _aws(inputs: Fields, environ: Mapping[str, str]) -> AwsSettings:
    access_key, secret_key = (
        read_secret(inputs, "aws-access-key"),
        read_secret(inputs, "aws-secret-key"),
    )
    check_pair(inputs, "AWS_ACCESS_KEY", "AWS_SECRET_KEY", "the key pair")
    endpoint_url = _url(environ, "AWS_ENDPOINT_URL_EC2") or _url(environ, "AWS_ENDPOINT_URL")
    return AwsSettings(
        access_key=access_key,
        secret_key=secret_key,
        profile=inputs.text("profile"),
        endpoint_url=endpoint_url,
        role=read_role(inputs, environ),
        front_end=inputs.front_end,
    )
