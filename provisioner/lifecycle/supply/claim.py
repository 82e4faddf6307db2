"""One runner's name, and what may exist under it. The promise of no leaks rests on this.

A claim is made before anything bears its name, and it assumes the worst until an answer proves
otherwise. Whatever it cannot rule out, the rollback looks for. It answers three questions:

    registered   May GitHub hold a runner of this name?
    wanted       Is that runner still to be used? If not, it is removed.
    unsettled    In which place may a launch have made a machine that we have not seen?

Only the methods here change the answers, each under the claim's lock.
"""

import threading
from dataclasses import dataclass, field

from provisioner.model import Place


@dataclass(eq=False)
class Claim:
    name: str
    runner_id: int | None = None
    registered: bool = True
    wanted: bool = True
    unsettled: Place | None = None
    calling: bool = False  # A call that may make a runner or a machine is under way.
    secrets: list[str] = field(default_factory=list, repr=False)  # The log hides these.
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)

    @property
    def is_settled(self) -> bool:
        """Returns whether nothing but a known machine can still bear this name."""
        return not (self.registered or self.unsettled or self.calling)

    def begin_call(self, launch_in: Place | None) -> None:
        """A launch counts as having made a machine from the moment that it is sent."""
        with self._lock:
            self.calling = True
            self.unsettled = launch_in or self.unsettled

    def end_call(self) -> None:
        with self._lock:
            self.calling = False

    def settle_launch(self, place: Place) -> None:
        """The launch in this place was answered, or its machine has been found."""
        with self._lock:
            if self.unsettled == place:
                self.unsettled = None

    def learn_runner_id(self, runner_id: int) -> None:
        with self._lock:
            self.runner_id = runner_id

    def give_up(self) -> None:
        """No machine is to become this runner, so its registration must be removed."""
        with self._lock:
            self.wanted = False

    def mark_unregistered(self) -> None:
        """GitHub has no runner of this name, and no call under way can make one."""
        with self._lock:
            self.registered = self.wanted = False
