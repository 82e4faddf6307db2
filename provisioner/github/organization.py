"""Finds the repositories that one serve or one reap is to cover."""

from dataclasses import dataclass

from provisioner.errors import Denied, ProvisionerError
from provisioner.github import replies
from provisioner.github.client import GitHub
from provisioner.github.records import Repository
from provisioner.github.transport import DENIAL_STATUSES, RetryPolicy
from provisioner.model.repositories import Repositories
from provisioner.runtime.threads import gather


@dataclass(frozen=True)
class Found:
    repositories: list[Repository]  # Each is here once, under the name that it has now.
    problems: list[ProvisionerError]  # Each is about a name that GitHub did not show.


def find_repositories(github: GitHub, chosen: Repositories, retries: RetryPolicy) -> Found:
    """Raises only if nothing at all can be found."""
    if chosen.names:
        answers = gather(lambda name: _look_up(github, chosen, name, retries), chosen.names)
    else:
        answers = [*_all(github, chosen, retries)]
    found = {each.id: each for each in answers if isinstance(each, Repository)}
    problems = [each for each in answers if isinstance(each, ProvisionerError)]
    if problems and not found:
        raise problems[0]
    return Found(list(found.values()), problems)


def _look_up(
    github: GitHub, chosen: Repositories, name: str, retries: RetryPolicy
) -> Repository | ProvisionerError:
    """GitHub answers for a repository's former name too, even if it now has another owner."""
    try:
        data = github.get_optional(f"/repos/{name}", retries, replies.SETTINGS)
    except ProvisionerError as error:
        return error
    if data and chosen.has_the_owner_of(data["full_name"]):
        return Repository.read(data)
    setting = github.settings.front_end.name_of("repositories")
    return Denied(
        f"{setting} has {name}, which GitHub does not show.",
        "Check its spelling, and that the token or the app is given that repository.",
    )


def _all(github: GitHub, chosen: Repositories, retries: RetryPolicy) -> list[Repository]:
    """An app has a list of its own, which leaves out the public ones that it is not given."""
    path, success = f"/orgs/{chosen.owner}/repos", replies.OWNED
    if github.settings.app:
        path, success = "/installation/repositories", replies.INSTALLED
    found = []
    for reply in github.pages(path, retries, {}, success):
        if reply.status != 200:
            setting = github.settings.front_end.name_of("repositories")
            raise (Denied if reply.status in DENIAL_STATUSES else ProvisionerError)(
                f"GitHub would not list the repositories of {chosen.owner} ({reply.message}).",
                f"Check the token. If that is a person's account, name each in {setting}.",
            )
        found += reply.body["repositories"] if github.settings.app else reply.body
    return list(map(Repository.read, found))
