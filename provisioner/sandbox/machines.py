"""Simulated boots. A machine comes online only as the runner that its user data is for."""

import math
from dataclasses import dataclass

from provisioner.runtime.clock import Clock
from provisioner.sandbox import shapes
from provisioner.sandbox.ec2_instance import Instance
from provisioner.sandbox.gce import Vm
from provisioner.sandbox.github import GitHub
from provisioner.sandbox.github_state import Runner

# A machine powers itself off this long after the one job of its runner.
_POWER_OFF_S = 8
# An idle runner exits within this time of being removed, and then its machine powers off too.
_NOTICES_REMOVAL_S = 150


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
    tried: bool = False
    runner: Runner | None = None
    powers_off_at: float | None = None
    taken_back_at: float | None = None
    removed_at: float | None = None


class Machines:
    def __init__(self, github: GitHub, clock: Clock) -> None:
        self.default = Boot()
        self.next: list[Boot] = []  # The coming launches take these in order.
        self._github = github
        self._clock = clock
        self._machines: list[_Machine] = []
        github.queue.on_finish = self._after_its_job
        github.queue.refuses_forks = self._refuses_forks

    def give_notice(self, runner_name: str, *, taken_back_after_s: float = 120) -> None:
        """Gives a spot machine its notice, on which its boot script fails its job at once."""
        machine = next(m for m in self._machines if m.runner and m.runner.name == runner_name)
        machine.taken_back_at = self._clock.now() + taken_back_after_s
        machine.instance.console += (
            "provisioner: ended: the provider is taking this spot machine back\n"
        )
        for job in self._github.jobs:
            if job.runner_name == runner_name and job.status == "in_progress":
                self._github.queue.finish(job, "failure")

    def _after_its_job(self, runner: Runner) -> None:
        for machine in self._machines:
            if machine.runner is runner and machine.taken_back_at is None:
                machine.powers_off_at = self._clock.now() + _POWER_OFF_S

    def _refuses_forks(self, runner: Runner, run_id: int) -> bool:
        scripts = [m.instance.script for m in self._machines if m.runner is runner]
        return any("fork_guard" in text and f"OWN_RUN={run_id}\\n" not in text for text in scripts)

    def launched(self, instance: Instance | Vm) -> None:
        boot = self.next.pop(0) if self.next else self.default
        instance.console = boot.console
        if boot.unlisted_for_s:
            instance.listed_from = instance.launched_at + boot.unlisted_for_s
        self._machines.append(_Machine(instance, boot))

    def tick(self) -> None:
        for machine in list(self._machines):
            instance, boot = machine.instance, machine.boot
            age_s = self._clock.now() - instance.launched_at
            if instance.running and boot.dies_after_s is not None and age_s >= boot.dies_after_s:
                instance.end(boot.state_reason)
            self._end_if_due(machine)
            if not instance.running:
                self._machines.remove(machine)
                if machine.runner:
                    machine.runner.online, machine.runner.is_dead = False, True
            elif boot.online_after_s is not None and age_s >= boot.online_after_s:
                self._connect(machine)

    def _end_if_due(self, machine: _Machine) -> None:
        instance, now, runner = machine.instance, self._clock.now(), machine.runner
        if runner and runner.ephemeral and runner.id not in self._github.runners:
            machine.removed_at = machine.removed_at or now
            if now >= machine.removed_at + _NOTICES_REMOVAL_S and not machine.powers_off_at:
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
        if machine.tried:
            return
        machine.tried = True
        machine.runner = self._github.runners.get(shapes.runner_id_in(machine.instance.script))
        if machine.runner:
            machine.runner.online = True
