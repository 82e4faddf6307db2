"""Warns before a personal token expires, since every workflow fails from then on."""

from collections.abc import Callable, Mapping
from datetime import datetime

_HEADER = "GitHub-Authentication-Token-Expiration"
# Other kinds of token last an hour or a day by design, and are made again for each job.
_PERSONAL = ("ghp_", "github_pat_")
_NOTICE_S = 14 * 86400
# GitHub has been known to put the time of the reply in this header.
_IMPLAUSIBLY_SOON_S = 600


class ExpiryWatch:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self.notice = ""

    def note(self, token: str, headers: Mapping[str, str], now: float) -> None:
        if self.notice or not token.startswith(_PERSONAL):
            return
        try:
            stamp = headers.get(_HEADER, "").replace("UTC", "+0000")
            expires = datetime.strptime(stamp, "%Y-%m-%d %H:%M:%S %z")
        except ValueError:  # A token need not expire.
            return
        if _IMPLAUSIBLY_SOON_S < expires.timestamp() - now <= _NOTICE_S:
            self.notice = (
                f"The GitHub token expires on {expires:%Y-%m-%d}, and no runner can start after "
                "that. Regenerate it in GitHub's developer settings, and store the new one."
            )
            self._tell(self.notice)
