"""Bounded retries of named errors."""

from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from provisioner.errors import Transient
from provisioner.runtime.clock import Clock

Errors = type[Exception] | tuple[type[Exception], ...]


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
