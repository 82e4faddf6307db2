"""What the webhook's function and the dispatcher tell each other, in one object of the store."""

import json
from dataclasses import dataclass
from typing import Any

from provisioner.runtime.shape import fits

_SHAPE = {
    "schema": int,
    "workflow": str,
    "heard-at": (int, float),
    "error": (str, None),
    "organization": (str, None),
    "searched-at": (int, float, None),
}


@dataclass(frozen=True)
class HookState:
    """The function makes this object. A dispatcher only adds to it."""

    workflow: str  # This is the dispatcher that it starts, as owner/repository/file.
    heard_at: float  # A delivery came then, or within five minutes after.
    error: str  # The last try to start the dispatcher failed for this reason.
    organization: str  # The hook is this organization's, and not the one repository's.
    searched_at: float  # A dispatcher last read every run then. It is 0 before the first.
    stored: dict[str, Any]

    @classmethod
    def read(cls, text: str) -> "HookState | None":
        """Returns None if there is no webhook, or none that this release understands."""
        try:
            stored = json.loads(text)
        except (ValueError, RecursionError):
            return None
        if not fits(stored, _SHAPE) or stored["schema"] != 1:
            return None
        error, organization = (stored.get(name) or "" for name in ("error", "organization"))
        searched_at = stored.get("searched-at") or 0
        return cls(stored["workflow"], stored["heard-at"], error, organization, searched_at, stored)

    @property
    def is_serving(self) -> bool:
        """Returns whether the last dispatcher has not said that it is leaving."""
        return self.stored.get("serving") is True

    def with_the_marker(self, awake_until: float, labels: list[str], searched_at: float) -> str:
        own = {"awake-until": awake_until, "serving": bool(awake_until), "labels": labels}
        return json.dumps(self.stored | own | {"searched-at": searched_at})
