"""The step that stores the token with which workflows register runners.

The person's own login is never stored, since it can reach every one of their repositories.
"""

import re
from dataclasses import dataclass
from urllib.parse import urlencode

from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.environment import NAME, SECRET
from provisioner.app.init.steps import State, Step
from provisioner.app.init.workflows import Style
from provisioner.errors import InputError
from provisioner.github.gh import Gh
from provisioner.github.set_up import RepositorySettings
from provisioner.runtime.text.fields import trim

_TOKEN_DAYS = 365  # The page's own default is 30.
_LONGEST_NAME = 40
NAMES_IN_THE_API = {
    "Administration": "administration",
    "Actions": "actions",
    "Commit statuses": "statuses",
}


@dataclass(frozen=True)
class Needs:
    """This is what a token or an app must be allowed to read and write."""

    permissions: tuple[str, ...]
    is_for_all: bool = False  # Otherwise it is for the one repository.

    @classmethod
    def of_the_workflows(cls, style: Style, organization: str) -> "Needs":
        if organization:  # A job's own token reaches no other repository.
            return cls(tuple(NAMES_IN_THE_API), is_for_all=True)
        # A re-run by a job's own token would wake no dispatcher.
        return cls(("Administration", *["Actions"] * (style is Style.DISPATCHER)))


class RunnerToken:
    def __init__(
        self,
        github: RepositorySettings,
        gh: Gh,
        server_url: str,
        needs: Needs,
        why_no_environment: str | None,
    ) -> None:
        self._github = github
        self._gh = gh
        self._server_url = server_url
        self._needs = needs
        self._environment = None if why_no_environment else NAME
        self._secret, self._remark = f"secret {SECRET} of the environment {NAME}", ""
        if why_no_environment:
            self._secret = f"secret {SECRET}"
            self._remark = (
                "\nIt is the repository's, which anyone who can push a branch can read, because"
                f"\n{why_no_environment}."
            )
        self._token = ""
        self.step = Step(
            State.TO_DO, f"Store a token as the {self._secret}.{self._remark}", self._store
        )

    def plan(self, given: str, *, can_ask: bool) -> Step:
        """Given is the value of the variable of the secret's name, if the user set one."""
        has_secret = self._github.has_secret(SECRET, self._environment)
        if has_secret:
            self.step.state, self.step.text = State.IN_PLACE, f"The {self._secret}.{self._remark}"
            if self._needs.is_for_all:
                self.step.text += (
                    "\nIts token needs every repository that is to be served, and to read and write"
                    f"\n{', '.join(self._needs.permissions)}."
                )
            elif "Actions" in self._needs.permissions:
                self.step.text += "\nTo re-run a job, its token needs Actions: Read and write."
        elif has_secret is None or not self._gh.is_installed or not (given or can_ask):
            self._leave_to_the_user()
        elif given:
            self._token = self._checked(given, f"The token in {SECRET}")
        return self.step

    def ask(self, dialogue: Dialogue) -> None:
        """This comes after the plan is agreed to, so that nobody makes a token for nothing."""
        if self.step.state is not State.TO_DO or self._token:
            return
        dialogue.log.info(self._how_to_make_one())
        question = "Paste it here, or press Enter to do that later"
        self._token = dialogue.ask_for_a_token(question, self._checked)
        if not self._token:
            self._leave_to_the_user()

    def _checked(self, typed: str, named: str) -> str:
        token = tidy_token(typed, named)
        if why := self._github.why_not_for_runners(token):
            raise InputError(
                f"{named} may not manage the runners of {self._github.repository.name} ({why}).",
                "Give it that repository, and the permission Administration: Read and write.",
            )
        return token

    def _store(self) -> None:
        self._gh.set_secret(self._github.repository.name, SECRET, self._token, self._environment)

    def _leave_to_the_user(self) -> None:
        page = f"{self._server_url}/{self._github.repository.name}/settings/"
        page += "environments" if self._environment else "secrets/actions/new"
        self.step.state = State.BY_HAND
        self.step.text = (
            f"{self._how_to_make_one()}\nStore it as the {self._secret} at\n  {page}{self._remark}"
        )

    def _how_to_make_one(self) -> str:
        name = self._github.repository.name
        text = how_to_make_a_token("workflows", self._server_url, name, self._needs)
        other = (
            "\nOr give init a GitHub App with the same, as --github-app-id and --github-app-key."
        )
        return text + other * self._needs.is_for_all


def tidy_token(typed: str, named: str) -> str:
    token = trim(typed).strip("\"'")
    if not re.fullmatch("[!-~]+", token):
        raise InputError(f"{named} has a space or a non-ASCII character.", "Copy it again.")
    return token


def how_to_make_a_token(user: str, server_url: str, repository: str, needs: Needs) -> str:
    owner, _, short_name = repository.partition("/")
    # No two of a person's tokens can have one name.
    name = (
        f"provisioner-{short_name}" if user == "workflows" else f"provisioner-{user}-{short_name}"
    )
    query = urlencode(
        {"name": name[:_LONGEST_NAME], "target_name": owner, "expires_in": _TOKEN_DAYS}
    )
    lines = [
        f"Make a token for the {user} at",
        f"  {server_url}/settings/personal-access-tokens/new?{query}",
        f"  Resource owner: {owner}",
        "  All repositories" if needs.is_for_all else f"  Only select repositories: {repository}",
        *(f"  {permission}: Read and write" for permission in needs.permissions),
    ]
    return "\n".join(lines)
