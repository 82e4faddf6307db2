"""The steps that store a GitHub App, with which workflows register runners in place of a token."""

from functools import partial

from provisioner.app.init.runner_token import NAMES_IN_THE_API, Needs
from provisioner.app.init.steps import State, Step
from provisioner.app.init.workflows import APP_SECRET, APP_VARIABLE
from provisioner.errors import InputError
from provisioner.github.app import AppToken
from provisioner.github.gh import Gh
from provisioner.github.set_up import RepositorySettings
from provisioner.github.transport import FEW_TRIES
from provisioner.model.settings import AppSettings


def refuse_if_lacking(app: AppSettings, token: AppToken, needs: Needs) -> None:
    granted = token.permissions(FEW_TRIES)
    if lacking := [n for n in needs.permissions if granted.get(NAMES_IN_THE_API[n]) != "write"]:
        raise InputError(
            f"The GitHub App {app.id} lacks {' and '.join(lacking)} (read and write).",
            "Add that in its settings, and accept the change where it is installed.",
        )


def app_steps(
    app: AppSettings | None, github: RepositorySettings, gh: Gh, environment: str | None
) -> list[Step]:
    """With no app given, an earlier run has stored one."""
    secret = f"secret {APP_SECRET}" + (f" of the environment {environment}" if environment else "")
    if app is None:
        if github.has_secret(APP_SECRET, environment):
            return [Step(State.IN_PLACE, f"The GitHub App, and the {secret}.")]
        return [Step(State.BY_HAND, f"Store the GitHub App's private key as the {secret}.")]
    text = f"Store the GitHub App's private key as the {secret}."
    store = partial(gh.set_secret, github.repository.name, APP_SECRET, app.key, environment)
    name = partial(github.set_variable, APP_VARIABLE, app.id)
    return [
        Step(State.TO_DO if gh.is_installed else State.BY_HAND, text, store),
        Step(State.TO_DO, f"Store the app's id as the variable {APP_VARIABLE}.", name),
    ]
