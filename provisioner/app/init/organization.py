"""Whether init sets one repository up, or makes it the dispatcher of its whole organization."""

from provisioner.app.init.steps import State, Step
from provisioner.errors import InputError
from provisioner.github.records import Repository

# This stands for --organization with no name after it.
ITS_OWNER = "."


def choose(given: str | None, present: str, repository: Repository, *, is_undone: bool) -> str:
    """Returns the organization as GitHub spells it, or nothing. Present is the stack's own."""
    if given and is_undone:
        raise InputError("Both --organization and --no-organization were given.", "Give one.")
    if given and given.lower() not in (ITS_OWNER, repository.owner.lower()):
        raise InputError(
            f"--organization is {given!r}, but {repository.name} is not one of its repositories.",
            "Run init in a clone of the repository that is to hold its dispatcher.",
        )
    if given and repository.is_of_a_person:
        raise InputError(
            f"--organization needs an organization, and {repository.owner} is a person's account.",
            "Leave it out, and name the other repositories in the dispatcher's 'repositories'.",
        )
    return repository.owner if (given or present) and not is_undone else ""


def steps_left(repository: Repository, *, has_webhook: bool) -> list[Step]:
    texts = [
        "In any other repository that has a dispatcher for the same labels,\n"
        "delete that dispatcher, or its jobs would get two machines."
    ]
    if not repository.is_private:
        texts.append(
            f"Anyone can read the logs of {repository.name}, so it serves only public\n"
            "repositories. To serve all, run init in a private one."
        )
    if not has_webhook:
        texts.append(
            "Without the webhook, other repositories' jobs wait for the reaper's schedule.\n"
            "Add --webhook, or keep this running: provisioner serve --forever --repositories all"
        )
    return [Step(State.BY_HAND, text) for text in texts]
