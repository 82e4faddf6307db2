"""The simulated inside of a shared machine: which runner has which seat, and when it powers off."""

import base64
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from provisioner.sandbox import shapes
from provisioner.sandbox.github import GitHub
from provisioner.sandbox.github_state import Runner

# From a free seat and a letter in the mailbox, it takes this long until the runner listens.
_STARTS_IN_S = 5
# An idle runner exits within this time of being removed.
NOTICES_REMOVAL_S = 150


def setting_in(script: str, name: str) -> str:
    found = re.search(rf"(?m)^{name}=(?:\$')?(.*?)'?$", script)
    return found[1] if found else ""


@dataclass
class _Seat:
    runner: Runner
    online_at: float
    removed_at: float | None = None


class Seats:
    def __init__(self, script: str, github: GitHub, read_mailbox: Callable[[], str]) -> None:
        self.count = int(setting_in(script, "SEATS"))
        self.runners: list[Runner] = []  # It has begun each of these.
        self.is_draining = False
        self._github = github
        self._read_mailbox = read_mailbox
        self._first = setting_in(script, "FIRST_RUNNER")
        self._keep_warm_s = int(setting_in(script, "KEEP_WARM_S"))
        self._open_until = int(setting_in(script, "OPEN_UNTIL"))
        self._taken: list[_Seat] = []
        self._begun: set[str] = set()
        self._vacant_since: float | None = None

    def give_way(self) -> None:
        """On a spot notice every runner stops, even one that is idle or is still starting."""
        self.is_draining = True
        for seat in self._taken:
            seat.runner.online, seat.online_at = False, math.inf

    def tick(self, now: float) -> bool:
        """Returns whether the machine stays on."""
        is_first = not self._begun
        self._taken = [seat for seat in self._taken if self._stays(seat, now)]
        for line in [self._first, *self._read_mailbox().splitlines()[1:]]:
            number = line.partition(" ")[0]
            if number not in self._begun and len(self._taken) < self.count and not self.is_draining:
                self._begun.add(number)
                self._begin(line, now if is_first else now + _STARTS_IN_S)
        for seat in self._taken:
            if now >= seat.online_at and seat.runner not in self.runners:
                seat.runner.online = True
                self.runners.append(seat.runner)
        self._vacant_since = None if self._taken else self._vacant_since or now
        is_open = not self.is_draining and now < self._open_until
        return self._vacant_since is None or (
            is_open and now < self._vacant_since + self._keep_warm_s
        )

    def _begin(self, line: str, online_at: float) -> None:
        files = dict(file.split("=", 1) for file in line.split(" ")[2:])
        runner_id = shapes.runner_id_in(base64.b64decode(files[".runner"]).decode())
        if runner := self._github.runners.get(runner_id):
            self._taken.append(_Seat(runner, online_at))

    def _stays(self, seat: _Seat, now: float) -> bool:
        if seat.runner.id in self._github.runners:
            return True
        if jobs := [job for job in self._github.jobs if job.runner_name == seat.runner.name]:
            return jobs[0].status != "completed"
        seat.removed_at = seat.removed_at or now
        return now < seat.removed_at + NOTICES_REMOVAL_S
