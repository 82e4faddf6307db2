"""The GitHub environment that keeps the token and the role from every branch but the default one.

Anyone who can push a branch can read a repository's secrets, and the token is an administrator's.
"""

from collections.abc import Sequence
from functools import partial

from provisioner.app.init.steps import State, Step
from provisioner.backends.ec2.role_stack import OWN_ENVIRONMENT
from provisioner.github.set_up import BranchRule, RepositorySettings

NAME = OWN_ENVIRONMENT
CONTEXT = f"environment:{NAME}"
SECRET = "RUNNER_PAT"

_KINDS_OF_REF = {"ref:refs/heads/": "branch", "ref:refs/tags/": "tag"}


def why_none(github: RepositorySettings, trusted: Sequence[str]) -> str | None:
    """Returns why the token must be a repository secret, given what else the role trusts."""
    if any("pull_request" in text.split(":") for text in trusted):
        return "pull requests are trusted, and their jobs need it"
    if github.subject_form().of(CONTEXT) is None:
        return "an environment would change the repository's own kind of OIDC subject"
    if not github.plan_has_environments():
        return "GitHub's Free plan has no environments for a private repository"
    if github.has_secret(SECRET) and not github.has_secret(SECRET, NAME):
        return "it is there already. To move it, delete it and run init again"
    return None


def environment_steps(github: RepositorySettings, trusted: Sequence[str]) -> list[Step]:
    """These come first, since a job that names a missing environment makes one with no rule."""
    wanted = [BranchRule(github.repository.default_branch, "branch")]
    wanted += [
        BranchRule(text.removeprefix(prefix), kind)
        for text in trusted
        for prefix, kind in _KINDS_OF_REF.items()
        if text.startswith(prefix)
    ]
    present = github.branch_rules(NAME)
    if missing := [rule for rule in dict.fromkeys(wanted) if rule not in (present or ())]:
        names = ", ".join(rule.name for rule in missing)
        text = f"Make the environment {NAME}, which only {names} may use."
        if present:
            text = f"Let {names} use the environment {NAME} too."
        make = partial(github.limit_environment, NAME, missing, is_limited=present is not None)
        steps = [Step(State.TO_DO, text, make)]
    else:
        names = ", ".join(rule.name for rule in present or ())
        steps = [Step(State.IN_PLACE, f"The environment {NAME}, which only {names} may use.")]
    for other in (text for text in trusted if text.startswith("environment:") and text != CONTEXT):
        name = other.removeprefix("environment:")
        text = f"Store {SECRET} in the environment {name} too, since a job can name only one."
        steps += [] if github.has_secret(SECRET, name) else [Step(State.BY_HAND, text)]
    return steps
