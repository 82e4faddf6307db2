"""Finds the repository and the commit of this action, for the workflows that init writes."""

import hashlib
import json
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import provisioner
from provisioner.app.git import git, repository_in, repository_of_clone
from provisioner.errors import InputError
from provisioner.model.lease import REPOSITORY
from provisioner.runtime.text.fields import trim

PACKAGE = Path(provisioner.__file__).resolve().parent

# People also paste a workflow's "uses:" line, or the address of the commit's page.
_TYPED = re.compile(
    rf"(?:- )?(?:uses: *)?(?:(?:git\+)?https://[^/]+/|github\.com/)?({REPOSITORY})"
    r"(?:@|/commit/|/tree/)([0-9a-fA-F]{40})(?: +#.*)?"
)


@dataclass(frozen=True)
class ActionRef:
    repository: str
    commit: str

    def __str__(self) -> str:
        return f"{self.repository}@{self.commit}"


def read_ref(text: str) -> ActionRef:
    if match := _TYPED.fullmatch(trim(text).strip("\"'")):
        return ActionRef(match[1].removesuffix(".git"), match[2].lower())
    cause = f"--action is {text!r}."
    if not text:
        cause = "This copy of provisioner does not know which commit it was made from."
    raise InputError(
        cause,
        "Give --action OWNER/REPO@SHA, with provisioner's repository and the 40 characters of a "
        "commit's hash. A tag could be moved.",
    )


def installed_ref() -> ActionRef | None:
    """Returns where this copy came from. A wheel does not say."""
    origin = _origin()
    url = urlsplit(str(origin.get("url", "")))
    clone = Path(url2pathname(url.path)) if url.scheme == "file" else None
    if isinstance(vcs := origin.get("vcs_info"), dict):
        repository = repository_of_clone(clone) if clone else repository_in(url.geturl())
        return ActionRef(repository, vcs["commit_id"]) if repository else None
    return _head_of(clone if clone and "dir_info" in origin else PACKAGE.parent)


def _origin() -> dict[str, object]:
    """Installers record this for a package that did not come from an index (PEP 610)."""
    for found in metadata.distributions(name="provisioner", path=[str(PACKAGE.parent)]):
        return dict(json.loads(found.read_text("direct_url.json") or "{}"))
    return {}


def _head_of(clone: Path) -> ActionRef | None:
    """Returns the clone's commit, if that is the code which runs. It may have moved on since."""
    # A project that keeps a copy of the package's folder is not the action's repository.
    if not git("ls-tree", "--full-tree", "HEAD", "action.yml", folder=clone):
        return None
    listed = git("ls-tree", "-r", "-z", "--full-tree", "HEAD:provisioner", folder=clone)
    files = re.findall(r"blob (\w+)\t([^\0]+)", listed)
    repository = repository_of_clone(clone)
    if repository and files and all(_hash_of(PACKAGE / name) == blob for blob, name in files):
        return ActionRef(repository, git("rev-parse", "HEAD", folder=clone))
    return None


def _hash_of(path: Path) -> str | None:
    """Returns the name that git gives to the file's content."""
    if not path.is_file():
        return None
    data = path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
