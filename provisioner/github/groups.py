"""Checks that an organization's runner group lets this repository use its runners.

GitHub registers a runner in a closed group without complaint, and the job then queues for a day.
"""

from collections.abc import Callable

from provisioner.errors import ProvisionerError
from provisioner.github import replies
from provisioner.github.client import GitHub
from provisioner.github.transport import MANY_TRIES

Warn = Callable[[str], None]

_WHERE = "under the organization's Settings > Actions > Runner groups"


def check_group(github: GitHub, warn: Warn) -> str | None:
    """Returns the group's name, where there is one and it can be read."""
    settings = github.settings
    if not settings.organization:
        return None
    path = f"{github.scope}/actions/runner-groups/{settings.runner_group_id}"
    group = github.get_optional(path, MANY_TRIES, replies.GROUP)
    if group is None:
        _not_checked(github, warn, "the group")
        return None
    name = str(group["name"])
    if obstacle := _obstacle(
        github, warn, path, group["visibility"], group["allows_public_repositories"]
    ):
        cause, remedy = obstacle
        name_of = settings.front_end.name_of
        raise ProvisionerError(
            f"The runner group {name!r} of {settings.organization} {cause}, so the jobs of "
            f"{settings.repository} would never reach the runner.",
            f"{remedy} {_WHERE}, choose another group with {name_of('runner-group-id')}, or "
            f"remove {name_of('organization')}.",
        )
    if group.get("restricted_to_workflows"):
        warn(
            f"The runner group {name!r} serves selected workflows only. If the job stays queued, "
            f"add this workflow {_WHERE}."
        )
    return name


def _obstacle(
    github: GitHub, warn: Warn, path: str, visibility: str, allows_public: bool
) -> tuple[str, str] | None:
    repository = github.settings.repository
    if visibility == "selected":
        pages = list(github.pages(f"{path}/repositories", MANY_TRIES, {}, replies.REPOSITORIES))
        if any(page.status != 200 for page in pages):
            _not_checked(github, warn, "the group's repositories")
        elif not any(
            item["full_name"].lower() == repository.lower()
            for page in pages
            for item in page.body["repositories"]
        ):
            return "is open to selected repositories only", "Add the repository"
    if visibility == "private" or not allows_public:
        details = github.get_optional(f"/repos/{repository}", MANY_TRIES, replies.REPOSITORY)
        if details is None:
            _not_checked(github, warn, "the repository")
        elif not details["private"]:
            return "does not allow public repositories", "Allow them"
    return None


def _not_checked(github: GitHub, warn: Warn, what: str) -> None:
    warn(
        f"Could not check that runner group {github.settings.runner_group_id} admits "
        f"{github.settings.repository}: the token cannot read {what}."
    )
