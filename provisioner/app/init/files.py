"""The files that init writes in the user's clone."""

import difflib
import json
import re
from importlib import resources
from pathlib import Path

from provisioner.app.git import git
from provisioner.app.init.dialogue import Dialogue
from provisioner.app.init.steps import State, Step
from provisioner.errors import InputError, ProvisionerError
from provisioner.runtime.text.fields import truth_of
from provisioner.runtime.text.parse import decode, read_start

_TEMPLATES = resources.files(__package__) / "templates"


def render(template: str, **values: object) -> str:
    """Fills in each __NAME__. Both $ and braces already mean something in a workflow."""
    text = (_TEMPLATES / template).read_text(encoding="utf-8")
    return re.sub(r"__([A-Z]+)__", lambda name: str(values[name[1].lower()]), text)


def as_yaml(text: str) -> str:
    """Quotes the text, unless YAML reads it as text without."""
    is_plain = re.fullmatch(r"(?a)[A-Za-z][\w./-]*", text) and truth_of(text) is None
    return text if is_plain and text.lower() != "null" else json.dumps(text, ensure_ascii=False)


class Clone:
    def __init__(self, dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        if not (root := git("rev-parse", "--show-toplevel")):
            raise InputError(
                f"Init writes into a clone of your repository, and {Path.cwd()} is not in one.",
                "Change to the clone's folder, and check that git is installed.",
            )
        self._root = Path(root)

    def read(self, name: str) -> str | None:
        try:
            return decode(name, read_start(self._root / name)).replace("\r\n", "\n")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{name} cannot be read: {error.strerror}.", "Move it away.") from None

    def step_for(self, name: str, text: str) -> Step:
        """Returns the step that gives the file this text. Replacing one needs the user's word."""
        present = self.read(name)
        if present is None:
            return Step(State.TO_DO, f"Write {name}.", lambda: self._write(name, text, None))
        if present == text:
            return Step(State.IN_PLACE, f"{name}.")
        if self._dialogue.can_ask:
            lines = (present.splitlines(), text.splitlines())
            change = difflib.unified_diff(*lines, "yours", "init's", n=1, lineterm="")
            self._dialogue.log.info("\n".join(change))
        if self._dialogue.agrees(f"{name} differs, as shown. Replace it?", default=False):
            return Step(State.TO_DO, f"Replace {name}.", lambda: self._write(name, text, present))
        return Step(State.IN_PLACE, f"{name}, which differs from init's and is kept.")

    def _write(self, name: str, text: str, expected: str | None) -> None:
        if self.read(name) != expected:
            raise ProvisionerError(f"{name} has changed since the plan was made, and is kept.")
        path = self._root / name
        # A full disk must not leave half a file in place of a whole one.
        draft = path.with_name(f".{path.name}.new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_text(text, encoding="utf-8", newline="\n")
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise ProvisionerError(f"{name} cannot be written: {error.strerror}.") from None
