"""What a long or a crowded life costs serve. The cloud is the tests' one, in memory."""

import gc
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.common import IMAGE, Figure
from provisioner.app.cli import invocation, main
from provisioner.app.prepare import Process
from provisioner.lifecycle.serve.coordinator import Coordinator
from provisioner.runtime.signals import Interrupt
from provisioner.sandbox import Boot, FakeClock, JobSpec, Sandbox
from tests.rig.memory import move_into_memory

JOBS_A_RUN, HOUR_S, DAY_S = 40, 3600, 86400
QUEUED, ENTRIES, RUNS, ROUNDS = 2500, 200, 50, 20


class _Patches(ExitStack):
    def setitem(self, target: dict[str, Any], key: str, value: object) -> None:
        self.enter_context(mock.patch.dict(target, {key: value}))

    def setattr(self, target: object, name: str, value: object) -> None:
        self.enter_context(mock.patch.object(target, name, value))


@contextmanager
def _in_memory() -> Iterator[Sandbox]:
    with Sandbox(FakeClock()) as sandbox, _Patches() as patches:
        move_into_memory(sandbox, patches)
        yield sandbox


def _serve(
    sandbox: Sandbox,
    entries: list[dict[str, object]],
    each_round: Callable[[Callable[[], None]], bool],
) -> None:
    """Runs the real command until each_round, which is given the round to do, returns False."""
    interrupt, run_one = Interrupt(), Coordinator.run_one

    def watched(coordinator: Coordinator) -> list[Any]:
        background: list[Any] = []
        if not interrupt.name and not each_round(lambda: background.extend(run_one(coordinator))):
            interrupt.fire("SIGTERM")
        return background

    def process(**given: Any) -> Process:
        return Process(**given, clock=sandbox.clock, interrupt=interrupt)

    os.environ.update(GH_TOKEN=sandbox.github.token, GITHUB_RUN_ID="")
    arguments = ["serve", "--forever", "--workflow", "all", "--runs-on-list", json.dumps(entries)]
    with _Patches() as patches, Path(os.devnull).open("w") as nowhere, suppress(SystemExit):
        patches.setattr(Coordinator, "run_one", watched)
        patches.setattr(invocation, "Process", process)
        patches.enter_context(mock.patch("sys.stderr", nowhere))
        main(arguments)


def _entry(label: str, most: int) -> dict[str, object]:
    machine = {"aws-type": "g5.xlarge", "aws-ami": IMAGE, "aws-spot": False}
    return {"runs-on": label, "max-machines": most, **machine}


def _tick_once_a_round(sandbox: Sandbox) -> Callable[[], None]:
    """Otherwise the sandbox would go through every job at every call."""
    ticks = sandbox.machines.tick, sandbox.github.queue.tick
    sandbox.machines.tick = sandbox.github.queue.tick = lambda: None  # type: ignore[method-assign]

    def tick() -> None:
        with sandbox.github.lock:
            for each in ticks:
                each()

    return tick


def _resident_mb() -> float:
    gc.collect()
    return int(re.findall(r"VmRSS:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1e3


def standing_day() -> Iterator[Figure]:
    """The sandbox is in the same process, and forgets what is over so that it does not grow."""
    with _in_memory() as sandbox:
        github, began = sandbox.github, sandbox.clock.now()
        cloud: Any = sandbox.ec2
        sandbox.machines.default, tick = Boot(online_after_s=20), _tick_once_a_round(sandbox)
        specs = [JobSpec(name=f"{n}", runs_on=["gpu"], takes_s=30) for n in range(JOBS_A_RUN)]
        submitted, passed = 0, 0
        sizes: list[float] = []

        def each_round(do_it: Callable[[], None]) -> bool:
            nonlocal submitted, passed
            now = sandbox.clock.now()
            with github.lock:
                if now - began >= 60 * submitted:
                    submitted += bool(github.queue.submit(*specs))
                    for run_id, run in list(github.runs.items()):
                        if run.status == "completed" and now > (run.updated_at or 0) + 120:
                            passed += run.conclusion == "success"
                            github.queue.delete(run_id)
                    cloud.instances[:] = [m for m in cloud.instances if m.launched_at > now - 600]
                    for log in (github.log, github.queue.events, cloud.log, cloud.tried):
                        log.clear()
            tick()
            do_it()
            if now - began >= (HOUR_S, DAY_S)[len(sizes)] - 10:
                sizes.append(_resident_mb())
            return len(sizes) < 2

        _serve(sandbox, [_entry("gpu", 256)], each_round)
    yield Figure("standing day: runs that passed", passed, submitted, submitted - 6)
    detail = f"{sizes[1]:.0f} MB, {sizes[0]:.0f} MB"
    yield Figure(
        "standing day: memory, times that after an hour", sizes[1] / sizes[0], 1.1, 0, detail
    )


def crowded_round() -> Iterator[Figure]:
    """Each entry's one machine is booting, and the other jobs wait. The sandbox's time counts."""
    with _in_memory() as sandbox:
        sandbox.machines.default, times = Boot(online_after_s=None), []
        for run_id in range(1000, 1000 + RUNS):
            labels = (f"e{(run_id * 50 + n) % ENTRIES}-{run_id}-{n}" for n in range(QUEUED // RUNS))
            sandbox.github.queue.submit(
                *(JobSpec(name=x, runs_on=[x]) for x in labels), run_id=run_id
            )
        tick, rounds = _tick_once_a_round(sandbox), 0

        def each_round(do_it: Callable[[], None]) -> bool:
            nonlocal rounds
            tick()
            is_steady, began = len(sandbox.ec2.running) == ENTRIES, time.process_time()
            do_it()
            times.extend([time.process_time() - began] * is_steady)
            rounds += 1
            return len(times) < ROUNDS and rounds < 200

        _serve(sandbox, [_entry(f"e{number}", 1) for number in range(ENTRIES)], each_round)
    name = f"a round with {QUEUED} queued jobs and {ENTRIES} entries"
    yield Figure(f"{name}: CPU seconds, median", sorted(times)[ROUNDS // 2], 0.3)
