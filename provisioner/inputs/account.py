"""Reads the settings from the inputs, and from the variables that a workflow run provides."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from provisioner.backends import KINDS, STORE
from provisioner.errors import InputError
from provisioner.inputs import keys
from provisioner.inputs.bad_settings import BadSettings
from provisioner.model import DefaultPlaces
from provisioner.model.lease import MANUAL, REPOSITORY, Run
from provisioner.model.repositories import Repositories
from provisioner.model.settings import APP_TOKEN, AppSettings, Settings
from provisioner.model.store import StoreAddress
from provisioner.runtime.text.credentials import (
    check_pair,
    read_private_key,
    read_secret,
    read_url,
    read_variable,
)
from provisioner.runtime.text.fields import NONE, Fields, Form, trim

_GITHUB = "https://github.com"
_OWNER = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
_REPOSITORY = Form(REPOSITORY, "a repository as owner/name")
_RUN_ID = Form(f"[0-9]{{1,20}}|{MANUAL}", f"the number of a workflow run, or '{MANUAL}'")
# People also paste a bucket's ARN, or only its name.
_STORE_LEAD = r"^([sS]3://|arn:aws[a-z-]*:s3:::)?"
_STORE = Form(
    rf"{_STORE_LEAD[1:]}[a-z0-9][a-z0-9.-]{{1,61}}[a-z0-9](/[A-Za-z0-9_./-]{{0,200}})?",
    "a bucket as s3://BUCKET, or with a prefix of letters, digits and _./-",
)
_BUDGET = Form(
    r"(?i)none|(\$|USD)? ?([0-9]{1,8}|[0-9]{1,3}([, _][0-9]{3}){1,2})(\.[0-9]{1,2})? ?(\$|USD)?",
    "US dollars for the month, such as 500, or none",
)
_APP_ID = Form(r"[0-9]{1,20}|Iv[\w.]{4,40}", "the App ID or the Client ID from the app's settings")


def read_settings(
    inputs: Fields, environ: Mapping[str, str], bad: BadSettings, *, any_repository: bool
) -> Settings:
    repository = read_variable(environ, "GITHUB_REPOSITORY", _REPOSITORY, flag="--repository") or ""
    if not repository and not any_repository:
        raise InputError(
            "The repository is not known.",
            "Pass --repository owner/name, set GITHUB_REPOSITORY, or run this in a clone of it.",
        )
    repository_id = trim(environ.get("GITHUB_REPOSITORY_ID", ""))
    settings = Settings(
        repository=repository,
        repository_id=repository_id if repository_id.isdecimal() else "",
        repositories=bad.read(lambda: _repositories(inputs, repository), None),
        run=_run(environ),
        workflow=environ.get("GITHUB_WORKFLOW", ""),
        server_url=_GITHUB,
        api_url=_api_url_of(_GITHUB),
        token=None,
        runner_group_id=bad.read(lambda: inputs.number("runner-group-id", 1, most=2**31 - 1), 1),
        commit=trim(environ.get("GITHUB_WORKFLOW_SHA") or environ.get("GITHUB_SHA", "")),
        ref=trim(environ.get("GITHUB_REF", "")),
        event=environ.get("GITHUB_EVENT_NAME", ""),
        own_runner=environ.get("RUNNER_NAME"),
        logins={
            name: bad.read(partial(kind.read_login, inputs, environ), None, backend=name)
            for name, kind in KINDS.items()
        },
        store=bad.read(lambda: read_store(inputs), None, backend=STORE),
        monthly_budget=bad.read(lambda: _read_budget_for_the_store(inputs), None, backend=STORE),
        front_end=inputs.front_end,
    )
    return _with_github(settings, inputs, environ, bad)


def read_store(inputs: Fields) -> StoreAddress | None:
    text = inputs.text("store", _STORE)
    if text is None:
        return None
    bucket, _, prefix = re.sub(_STORE_LEAD, "", text).partition("/")
    return StoreAddress(bucket, "".join(f"{part}/" for part in prefix.split("/") if part))


def read_budget(inputs: Fields) -> float | None:
    text = inputs.text("monthly-budget", _BUDGET)
    if text is None:
        return None
    return math.inf if text.lower() == NONE else float(re.sub(r"[^0-9.]", "", text))


def _read_budget_for_the_store(inputs: Fields) -> float | None:
    budget = read_budget(inputs)
    if budget not in (None, math.inf) and "store" not in inputs:
        raise inputs.error(
            "monthly-budget",
            f"needs {inputs.front_end.name_of('store')}, where the month's spending is kept",
            "Set that to the bucket that 'provisioner init' makes, as s3://BUCKET",
        )
    return budget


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
        server_url = read_url(environ, "GITHUB_SERVER_URL") or _GITHUB
        settings = replace(
            settings,
            server_url=server_url,
            api_url=read_url(environ, "GITHUB_API_URL") or _api_url_of(server_url),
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


def read_default_places(environ: Mapping[str, str], bad: BadSettings) -> DefaultPlaces:
    found = {
        name: bad.read(partial(kind.read_default_place, environ), None)
        for name, kind in KINDS.items()
    }
    return {backend: name for backend, name in found.items() if name}


def _api_url_of(server_url: str) -> str:
    host = server_url.split("/")[2].lower()
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{server_url}/api/v3"


def _run(environ: Mapping[str, str]) -> Run:
    run_id = read_variable(environ, "GITHUB_RUN_ID", _RUN_ID, flag="--run")
    if run_id is None or run_id == MANUAL:
        return Run()
    attempt = read_variable(environ, "GITHUB_RUN_ATTEMPT", Form("[0-9]{1,9}", "a number"))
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


def _repositories(inputs: Fields, own: str) -> Repositories | None:
    key, owner = keys.REPOSITORIES.name, own.partition("/")[0].lower()
    if key not in inputs:
        return None
    if not owner:
        raise inputs.error(key, "needs to know their owner", "Pass --repository owner/name")
    if "organization" in inputs:
        other = inputs.front_end.name_of("organization")
        problem = f"is set with {other}, whose runners could take any repository's job"
        raise inputs.error(key, problem, f"Remove {other}")
    names = [n if "/" in n else f"{owner}/{n}" for n in keys.REPOSITORIES.read(inputs)]
    chosen = Repositories(owner, tuple(dict.fromkeys(names)))
    if stranger := next((name for name in names if not chosen.has_the_owner_of(name)), None):
        remedy = "Give each organization a dispatcher of its own"
        raise inputs.error(key, f"has {stranger!r}, which is not of {owner}", remedy)
    return chosen


def read_app(inputs: Fields) -> AppSettings | None:
    check_pair(inputs, "github-app-id", "github-app-key", "the app's credentials")
    app_id = inputs.text("github-app-id", _APP_ID)
    if app_id is None:
        return None
    key = read_private_key(inputs, "github-app-key")
    return AppSettings(id=app_id, key=key, front_end=inputs.front_end)
