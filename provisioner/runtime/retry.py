"""Bounded retries of named errors."""

from collections.abc import Callable
from typing import TypeVar

from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from provisioner.errors import Transient
from provisioner.runtime.clock import Clock

T = TypeVar("T")
Errors = type[Exception] | tuple[type[Exception], ...]

# This is about as long as start waits for a provider that throttles its launches.
TEARDOWN_PATIENCE_S = 300


def retrying(
    clock: Clock, *, attempts: int, on: Errors = Transient, longest_pause_s: float = 15
) -> Retrying:
    """Returns a retry loop whose pauses double from half a second.

    It raises the last error as is.
    """
    return Retrying(
        retry=retry_if_exception_type(on),
        stop=stop_after_attempt(attempts),
        wait=wait_exponential(multiplier=0.5, max=longest_pause_s) + wait_random(0, 0.5),
        sleep=clock.sleep,
        reraise=True,
    )


def patiently(clock: Clock, call: Callable[[], T], *, on: Errors = Transient) -> T:
    """Repeats a call of a teardown for minutes, since giving up may leave a machine running."""
    deadline = clock.now() + TEARDOWN_PATIENCE_S
    return retrying(clock, attempts=1, on=on).copy(stop=lambda _: clock.now() >= deadline)(call)
