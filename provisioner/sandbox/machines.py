"""Simulated boots. A machine comes online only as the runners that it has been sent."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from provisioner.runtime.clock import Clock
from provisioner.sandbox import shapes
from provisioner.sandbox.ec2_instance import Instance
from provisioner.sandbox.gce import Vm
from provisioner.sandbox.github import GitHub
from provisioner.sandbox.github_state import Runner
from provisioner.sandbox.seats import NOTICES_REMOVAL_S, Seats, setting_in

# A machine powers itself off this long after the one job of its runner.
_POWER_OFF_S = 8


@dataclass(frozen=True, kw_only=True)
class Boot:
    """This says what becomes of one launch. Its times are in seconds after the launch."""

    online_after_s: float | None = 0
    dies_after_s: float | None = None
    state_reason: str = "Client.InstanceInitiatedShutdown"
    unlisted_for_s: float = 0
    console: str = ""


@dataclass
class _Machine:
    instance: Instance | Vm
    boot: Boot
    script: str  # This is the whole boot script, even if that comes from the store.
    seats: Seats | None = None  # A shared machine has these, in place of one runner.
    tried: bool = False
    runner: Runner | None = None
    powers_off_at: float | None = None
    taken_back_at: float | None = None
    removed_at: float | None = None

    @property
    def runners(self) -> list[Runner]:
        return self.seats.runners if self.seats else list(filter(None, [self.runner]))


class Machines:
    def __init__(self, github: GitHub, clock: Clock, read_link: Callable[[str], str]) -> None:
        self.default = Boot()
        self.next: list[Boot] = []  # The coming launches take these in order.
        self._github = github
        self._clock = clock
        self._read_link = read_link
        self._machines: list[_Machine] = []
        github.queue.on_finish = self._after_its_job
        github.queue.refuses_forks = self._refuses_forks

    def give_notice(self, runner_name: str, *, taken_back_after_s: float = 120) -> None:
        """Gives a spot machine its notice, on which its boot script fails its jobs at once."""
        machine = self._machine_of(runner_name)
        if machine.seats:
            machine.seats.give_way()
        machine.taken_back_at = self._clock.now() + taken_back_after_s
        machine.instance.console += (
            "provisioner: ended: the provider is taking this spot machine back\n"
        )
        names = {runner.name for runner in machine.runners}
        for job in self._github.jobs:
            if job.runner_name in names and job.status == "in_progress":
                self._github.queue.finish(job, "failure")

    def seats_beside(self, runner_name: str) -> Seats | None:
        return self._machine_of(runner_name).seats

    def _machine_of(self, runner_name: str) -> _Machine:
        return next(m for m in self._machines if any(r.name == runner_name for r in m.runners))

    def _after_its_job(self, runner: Runner) -> None:
        for machine in self._machines:
            if machine.runner is runner and machine.taken_back_at is None:
                stays_s = _POWER_OFF_S + self._hold_s(machine, runner)
                machine.powers_off_at = self._clock.now() + stays_s

    def _hold_s(self, machine: _Machine, runner: Runner) -> int:
        if not (hold := re.search(r"HOLD_S=([0-9]+)", machine.script)):
            return 0
        job = next(job for job in self._github.jobs if job.runner_name == runner.name)
        is_held = job.conclusion == "failure" and not self._github.runs[job.run_id].is_fork
        return int(hold[1]) * is_held

    def _refuses_forks(self, runner: Runner, run_id: int) -> bool:
        scripts = [m.script for m in self._machines if any(r is runner for r in m.runners)]
        return any("fork_guard" in text and f"OWN_RUN={run_id}\\n" not in text for text in scripts)

    def launched(self, instance: Instance | Vm) -> None:
        boot = self.next.pop(0) if self.next else self.default
        instance.console = boot.console
        if boot.unlisted_for_s:
            instance.listed_from = instance.launched_at + boot.unlisted_for_s
        script = instance.script
        if link := setting_in(script, "BOOT_LINK"):
            script = self._read_link(link)
        self._machines.append(machine := _Machine(instance, boot, script))
        if link := setting_in(script, "MAILBOX"):
            machine.seats = Seats(script, self._github, lambda: self._read_mailbox(instance, link))

    def _read_mailbox(self, instance: Instance | Vm, link: str) -> str:
        if isinstance(instance, Vm):
            return instance.metadata.get(link.rpartition("/")[2], "")
        return self._read_link(link)

    def tick(self) -> None:
        for machine in list(self._machines):
            instance, boot = machine.instance, machine.boot
            age_s = self._clock.now() - instance.launched_at
            if instance.running and boot.dies_after_s is not None and age_s >= boot.dies_after_s:
                instance.end(boot.state_reason)
            self._end_if_due(machine)
            if not instance.running:
                self._machines.remove(machine)
                for runner in machine.runners:
                    runner.online, runner.is_dead = False, True
            elif boot.online_after_s is not None and age_s >= boot.online_after_s:
                self._connect(machine)

    def _end_if_due(self, machine: _Machine) -> None:
        instance, now, runner = machine.instance, self._clock.now(), machine.runner
        if runner and runner.ephemeral and runner.id not in self._github.runners:
            machine.removed_at = machine.removed_at or now
            if now >= machine.removed_at + NOTICES_REMOVAL_S and not machine.powers_off_at:
                jobs = (job for job in self._github.jobs if job.runner_name == runner.name)
                machine.powers_off_at = None if any(jobs) else now
        if instance.running and now >= (machine.taken_back_at or math.inf):
            if isinstance(instance, Vm):
                instance.delete("compute.instances.preempted")
            else:
                instance.end("Server.SpotInstanceTermination")
        if instance.running and now >= (machine.powers_off_at or math.inf):
            instance.end(Boot.state_reason)

    def _connect(self, machine: _Machine) -> None:
        if machine.seats:
            if not machine.seats.tick(self._clock.now()) and machine.taken_back_at is None:
                machine.instance.end(Boot.state_reason)
            return
        if machine.tried:
            return
        machine.tried = True
        machine.runner = self._github.runners.get(shapes.runner_id_in(machine.script))
        if machine.runner:
            machine.runner.online = True
