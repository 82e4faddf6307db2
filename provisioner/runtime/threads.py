"""Runs work side by side, on daemon threads.

ThreadPoolExecutor joins its threads at exit, so one hung call would hold a cancelled step past the
seconds that it is given.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import TypeVar

from provisioner.errors import NoAnswer
from provisioner.runtime.clock import format_duration

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 16


def spawn_each(work: Callable[[T], R], items: Iterable[T]) -> list[Future[R]]:
    tasks: deque[tuple[T, Future[R]]] = deque((item, Future()) for item in items)
    futures = [future for _, future in tasks]

    def drain() -> None:
        while True:
            try:
                item, future = tasks.popleft()
            except IndexError:
                return
            try:
                future.set_result(work(item))
            except BaseException as error:
                future.set_exception(error)

    for _ in range(min(MAX_THREADS, len(futures))):
        threading.Thread(target=drain, daemon=True).start()
    return futures


def spawn(work: Callable[[], R]) -> Future[R]:
    return spawn_each(lambda call: call(), [work])[0]


def call_within(limit_s: float, service: str, call: Callable[[], R]) -> R:
    """Makes a call to a service, and raises NoAnswer if the whole of it takes over the limit.

    A client's own timeout is for each read, so a reply that trickles would never meet it. The
    abandoned call may still take effect.
    """
    future = spawn(call)
    if not _finishes(future, limit_s):
        raise NoAnswer(f"{service} did not finish its answer within {format_duration(limit_s)}.")
    return future.result()


def _finishes(future: Future[R], limit_s: float) -> bool:
    return bool(wait([future], timeout=limit_s).done)


def gather(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Returns the results in order.

    The first error is raised at once, while the other calls go on.
    """
    futures = spawn_each(work, items)
    done, _ = wait(futures, return_when=FIRST_EXCEPTION)
    for future in done:
        future.result()
    return [future.result() for future in futures]


def side_by_side(*works: Callable[[], object]) -> None:
    gather(lambda work: work(), works)
