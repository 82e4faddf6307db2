"""The steps that give a repository its AWS role and store: the stack, and the variables."""

import re
import textwrap
from collections.abc import Sequence

from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.steps import State, Step
from provisioner.backends.ec2.role_stack import AUDIENCE, RoleStack, who_else_controls
from provisioner.errors import InputError
from provisioner.github.set_up import RepositorySettings
from provisioner.runtime.text.fields import Form

VARIABLE, STORE_VARIABLE = "PROVISIONER_ROLE", "PROVISIONER_STORE"
_BACKSTOP = "a scheduled function that ends expired machines"
_RUNNER_ROLE, WEBHOOK = "RunnerRoleName", "WebhookWorkflow"
_REPOSITORY, _ORGANIZATION, SHELL = "Repository", "Organization", "ShellProfile"
STACK_NAME = Form("[A-Za-z][A-Za-z0-9-]{0,127}", "a name of letters, digits and hyphens")
TRUSTED = Form(
    r"pull_request|environment:.+|ref:refs/.+|repo:[^*?/:]+/[^*?/:]+:.+",
    "pull_request, environment:NAME, ref:refs/heads/BRANCH, or a whole subject",
)


def default_stack_name(repository: str) -> str:
    return f"provisioner-{re.sub('[^a-z0-9]+', '-', repository.lower())}"[:128]


def subjects_of(github: RepositorySettings, trusted: Sequence[str], own: str) -> list[str]:
    """Returns the subjects that the role must trust. Own is the context of init's workflows."""
    form = github.subject_form()
    whole = [text for text in trusted if text.startswith("repo:")]
    contexts = [text for text in (own, *trusted) if text not in whole]
    made = [form.of(context) for context in contexts]
    if None in made and (not whole or len(contexts) > 1):
        raise InputError(
            f"The repository has an OIDC subject of its own design ({', '.join(form.claims)}).",
            "Give each whole subject with --trust. The role takes those that begin with 'repo:'.",
        )
    if "," in own:
        raise InputError(
            f"The default branch {github.repository.default_branch!r} has a comma, which the "
            "role's template cannot take.",
            "Rename the branch.",
        )
    return list(dict.fromkeys([*filter(None, made), *whole]))


def _in_words(values: dict[str, str]) -> list[str]:
    said = [f"machines may have the role {values[_RUNNER_ROLE]}"] if _RUNNER_ROLE in values else []
    if _ORGANIZATION in values:
        said.append(f"it serves {values[_ORGANIZATION] or 'only this repository'}")
    if SHELL in values:
        said.append("it has an instance profile that allows only Session Manager")
    if WEBHOOK in values:
        said.append(f"it has {'a' if values[WEBHOOK] else 'no'} public function for the webhook")
    return said


class Role:
    def __init__(self, stack: RoleStack, github: RepositorySettings) -> None:
        """This reads what exists, and changes nothing."""
        self._stack = stack
        self._github = github
        self._subjects: list[str] = []
        self.identity = stack.identity()
        self._stored = github.variable(VARIABLE)
        self._found = stack.read()
        self._refuse_an_unusable_stack()
        self._stored_store = github.variable(STORE_VARIABLE)
        self.is_kept = False  # The user keeps a role of their own, so the stack is left alone.
        self.made = self._found if self._found and self._found.is_working else None

    @property
    def has_a_store(self) -> bool:
        """Init's stack has one. Beside a role of their own, the user must have named one."""
        return not self.is_kept or bool(self._stored_store)

    @property
    def organization(self) -> str:
        """Returns the organization that it serves already, if it does."""
        return self.made.parameters.get(_ORGANIZATION, "") if self.made else ""

    @property
    def shell_profile(self) -> str:
        return self.made.outputs.get("ShellProfileName", "") if self.made else ""

    @property
    def trusted(self) -> list[str]:
        """Returns the subjects that it trusts already."""
        return self._found.subjects if self._found and self._found.is_working else []

    def steps(
        self,
        subjects: list[str],
        profiles: Sequence[str],
        parameters: dict[str, str],
        organization: str,
        dialogue: Dialogue,
    ) -> list[Step]:
        """The entries name these instance profiles. Other parts of the plan set the parameters."""
        self._subjects = subjects
        arn = self.made and self.made.role
        if self._stored and self._stored != arn:
            question = f"{VARIABLE} is {self._stored}. Replace it with the role of {self._stack}?"
            if not dialogue.agrees(question, default=False):
                self.is_kept = True
                kept = f"The variable {VARIABLE} is kept, and its role is not from\n{self._stack}."
                return [Step(State.BY_HAND, f"{kept}\nCheck that it trusts{self._listed()}")]
        values, left = self._passing(profiles)
        if organization != self.organization:
            own = "" if organization else self._github.repository.name
            values |= {_ORGANIZATION: organization, _REPOSITORY: own}
        steps = [*self._stack_steps(values | parameters), *left]
        if self._stored and self._stored == arn:
            steps.append(Step(State.IN_PLACE, f"The variable {VARIABLE}."))
        else:
            steps.append(
                Step(
                    State.TO_DO, f"Store the role as the variable {VARIABLE}.", self._name_the_role
                )
            )
        return [*steps, *self._store_steps()]

    def _store_steps(self) -> list[Step]:
        if self._stored_store and self.made and self.made.store:
            steps = [Step(State.IN_PLACE, f"The variable {STORE_VARIABLE}.")]
        else:
            old = f", in place of {self._stored_store}" if self._stored_store else ""
            steps = [
                Step(
                    State.TO_DO,
                    f"Store the bucket as the variable {STORE_VARIABLE}{old}.",
                    self._name_the_store,
                )
            ]
        subjects = list(dict.fromkeys([*self.trusted, *self._subjects]))
        if warning := who_else_controls(subjects, self._github.repository.default_branch):
            steps[0].text += "\n" + textwrap.fill(
                warning, break_long_words=False, break_on_hyphens=False
            )
        return steps

    def _passing(self, profiles: Sequence[str]) -> tuple[dict[str, str], list[Step]]:
        """Returns the parameter that lets the role pass the machines' own, and what is left."""
        others = (name for name in profiles if name.rpartition("/")[2] != self.shell_profile)
        roles = {profile: self._stack.role_in(profile) for profile in others}
        present = self.made.parameters.get(_RUNNER_ROLE, "") if self.made else ""
        # The template has room for one role, and other workflows may need the one that is there.
        passed = present or next(filter(None, roles.values()), "")
        left = [
            f"The stack passes only the role {passed} to machines, and {profile} has {name}.\n"
            "Allow iam:PassRole on that one too, or give all the entries one profile."
            if name
            else f"Make the instance profile {profile}, with a role in it, and run init again."
            for profile, name in roles.items()
            if name != passed
        ]
        values = {_RUNNER_ROLE: passed} if passed != present else {}
        return values, [Step(State.BY_HAND, text) for text in left]

    def _stack_steps(self, values: dict[str, str]) -> list[Step]:
        stack, found, name = self._stack, self._found, self._github.repository.name
        if working := self.made:
            is_trusted = set(self._subjects) <= set(working.subjects)
            if is_trusted and working.is_up_to_date and not values:
                return [Step(State.IN_PLACE, f"The role and the store, in {stack}.")]

            def update() -> None:
                self.made = stack.update(working, self._subjects, values)

            changes = [] if working.store else ["it holds a private bucket, the store"]
            changes += [] if working.has_backstop else [f"it has {_BACKSTOP}"]
            changes += _in_words(values)
            changes += [] if is_trusted else [f"its role trusts{self._listed()}"]
            return [Step(State.TO_DO, f"Update {stack}, so that\n{', and '.join(changes)}", update)]
        audiences = stack.audiences(self.identity)

        def create() -> None:
            given = {_REPOSITORY: name, **values}
            self.made = stack.create(self._subjects, given, with_provider=audiences is None)

        provider = "GitHub's OIDC provider, " if audiences is None else ""
        whose = "organization" if values.get(_ORGANIZATION) else "repository"
        text = (
            f"Create {stack}. It holds\n{provider}a private bucket as the store,\n"
            f"{_BACKSTOP}, and\n"
            f"a role that can launch and end only this {whose}'s machines.\n"
            + "".join(f"{each[0].upper()}{each[1:]}.\n" for each in _in_words(values))
            + f"The role trusts{self._listed()}"
        )
        steps = [Step(State.TO_DO, text, create)]
        if found:
            steps.insert(0, Step(State.TO_DO, f"Delete {stack}, which is empty.", stack.delete))
        if audiences is not None and AUDIENCE not in audiences:
            text = (
                f"Add the audience {AUDIENCE} to the account's provider for GitHub:\n"
                f"  aws iam add-client-id-to-open-id-connect-provider --client-id {AUDIENCE} "
                f"--open-id-connect-provider-arn {self.identity.provider}"
            )
            steps.append(Step(State.BY_HAND, text))
        return steps

    def _name_the_role(self) -> None:
        assert self.made is not None
        self._github.set_variable(VARIABLE, self.made.role or "")

    def _name_the_store(self) -> None:
        assert self.made is not None
        self._github.set_variable(STORE_VARIABLE, self.made.store or "")

    def _listed(self) -> str:
        return "".join(f"\n  {subject}" for subject in self._subjects)

    def _refuse_an_unusable_stack(self) -> None:
        if (found := self._found) is None:
            return
        own = found.parameters.get(_REPOSITORY) or found.parameters.get("WebhookRepository")
        if not found.is_ours:
            why = "was not made from provisioner's template"
        elif own and own.lower() != self._github.repository.name.lower():
            why = f"is for {own}"
        elif not (found.is_working or found.is_empty):
            why = f"is {found.status}"
        else:
            return
        raise InputError(
            f"Init cannot use {self._stack}, which {why}.", "Give another --stack-name."
        )
