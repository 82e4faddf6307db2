"""The files that make a copy of the runner program one particular runner.

They hold that runner's own key, with which no other runner can be registered.
"""

import base64
import json
import re
from collections.abc import Iterator

from provisioner.errors import NoAnswer
from provisioner.model import RunnerFiles

_KEY_FILE = ".credentials_rsaparams"
FILE_NAMES = (".runner", ".credentials", _KEY_FILE)


def files_in(jit_config: str) -> RunnerFiles:
    """Undoes the config's two layers of base64, which would waste a tenth of EC2's user data."""
    try:
        packed = json.loads(base64.b64decode(jit_config))
        files = {name: base64.b64decode(data).decode() for name, data in packed.items()}
    except (ValueError, TypeError, AttributeError):
        files = {}
    if not files or not all(re.fullmatch(r"(?a)\.?\w[\w.-]*", name) for name in files):
        raise NoAnswer(
            "GitHub gave a runner's configuration that cannot be read.",
            "Check GITHUB_API_URL and any proxy, then run again.",
        )
    return files


def secrets_in(files: RunnerFiles) -> Iterator[str]:
    """Yields the numbers of the runner's key."""
    return (number[0] for number in re.finditer(r"[\w+/]{20,}=*", files.get(_KEY_FILE, "")))
