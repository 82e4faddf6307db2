"""What is known of one watched run, and whether it can be read."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from provisioner.errors import Denied, ProvisionerError
from provisioner.github.records import Job, RunState
from provisioner.lifecycle.context import Context

# GitHub fails a single read now and then, which is not worth a word.
_PASSING_S = 8
_LONGEST_PAUSE_S = 30


class Trouble:
    """This follows the failures of one read that is repeated."""

    def __init__(self, context: Context, subject: str) -> None:
        self._context = context
        self._subject = subject
        self._since: float | None = None
        self._failed_at = 0.0
        self.has_lasted = False

    @property
    def has_begun(self) -> bool:
        return self._since is not None

    @property
    def may_try(self) -> bool:
        """Returns whether the pause after a failure is over. It grows while the trouble lasts."""
        lasted_s = self._failed_at - (self._since or self._failed_at)
        return self._context.clock.now() >= self._failed_at + min(_LONGEST_PAUSE_S, lasted_s / 4)

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except Denied:
            raise
        except ProvisionerError as error:
            self._failed_at = now = self._context.clock.now()
            self._since = self._since or now
            if now - self._since >= _PASSING_S and not self.has_lasted:
                self.has_lasted = True
                self._context.log.info(f"{self._subject} could not be read; trying again. {error}")
        else:
            self._since, self.has_lasted = None, False


@dataclass(frozen=True)
class Reading:
    at: float
    state: RunState  # This was known before the jobs were asked for.
    jobs: list[Job]


@dataclass(eq=False)
class WatchedRun:
    id: str
    state: RunState
    trouble: Trouble
    jobs: list[Job] = field(default_factory=list)  # These are of its latest attempt.
    companions: set[int] = field(default_factory=set)  # These jobs are serves.
    asked_at: float = 0
    read_at: float = 0  # This is when the jobs were asked for, and 0 until they have been read.
    changed_at: float = 0  # A job last appeared, began or ended by this time.
    is_listed: bool = True
    is_noted: bool = False  # The webhook has said that it has a job of ours.
    has_news: bool = True  # Its status has changed since its jobs were read.
    attempt: int | None = None
    attempt_lock: threading.Lock = field(default_factory=threading.Lock)
    is_over: bool = False  # It has completed, and its jobs have been read since.

    @property
    def newest_attempt(self) -> int:
        return max(self.attempt or 1, self.state.attempt, *(job.attempt for job in self.jobs))

    @property
    def other_jobs(self) -> list[Job]:
        """Returns the jobs that are not companions."""
        return [job for job in self.jobs if job.id not in self.companions]

    def see_in_a_list(self, state: RunState | None) -> None:
        self.has_news |= state.status != self.state.status if state else self.is_listed
        self.state, self.is_listed = state or self.state, state is not None

    def see(self, reading: Reading, now: float, *, knows_attempt: bool) -> None:
        before, after = ({j.id: j.status for j in jobs} for jobs in (self.jobs, reading.jobs))
        if before.keys() - after.keys() and not knows_attempt:  # A new attempt's jobs have new ids.
            self.attempt = None
        if before != after:
            self.changed_at = now
        self.state = self.state if self.is_listed else reading.state
        self.jobs, self.read_at = reading.jobs, reading.at
        self.has_news, self.is_over = (
            self.state.status != reading.state.status,
            reading.state.finished,
        )
