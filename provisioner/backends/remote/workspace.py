"""Prepares the workspace for sending, with git's history but without its credentials."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

# rsync leaves these out. actions/checkout keeps its token in a config, and Google's login keeps a
# credentials file.
WITHHELD = (
    ".git/config",
    ".git/config.worktree",
    ".git/modules/**/config",
    ".git-credentials",
    "git-credentials-*.config",
    "gha-creds-*.json",
)
_KEPT = re.compile(
    r"(?i)\s*(\[(core|extensions|remote|branch|submodule)\b.*\]"
    r"|(repositoryformatversion|filemode|bare|worktree|objectformat|refstorage|partialclone\w*"
    r"|promisor|url|fetch|remote|merge|active)\s*=.*)\s*"
)


def kept_path(repository: str, name: str) -> str:
    """Returns where a repository's kept workspace lies, under the folder of the leases."""
    # A name is often a branch's, which can hold slashes and dots.
    return f"kept/{repository.lower()}/" + re.sub(r"^\.", "%2E", quote(name, safe=""))


def files_under(root: Path, names: Sequence[str]) -> Iterator[bytes]:
    """Yields the path of each file and link that sending these names would send."""
    for name in names:
        path = root / name
        if path.is_dir() and not (path.is_symlink() and name != "."):
            yield from files_under(root, [str(Path(name, each.name)) for each in path.iterdir()])
        else:
            yield os.fsencode(name)


def harmless_configs(root: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields the path of each git config, with only the settings that git needs from it."""
    # A link is sent as a link, so nothing behind one may be read.
    for name in (name for name in names if name == "." or not (root / name).is_symlink()):
        for folder, inner, files in os.walk(root / name):
            parts = Path(folder).relative_to(root).parts
            if ".git" in parts:
                inner[:] = [part for part in inner if part not in ("objects", "logs", "refs")]
                if "config" in files and "HEAD" in files:
                    text = Path(folder, "config").read_text(errors="replace")
                    yield "/".join([*parts, "config"]), "".join(_kept_lines(text))


def _kept_lines(text: str) -> Iterator[str]:
    wanted = False
    for line in text.splitlines():
        kept = bool(_KEPT.fullmatch(line))
        wanted = kept if line.lstrip().startswith("[") else wanted
        if wanted and kept:
            yield re.sub("://[^/ ]*@", "://", line) + "\n"
