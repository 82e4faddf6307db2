"""What a start or a stop did, noted as it happens, for the summary and the evidence."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from provisioner.lifecycle.sightings import Sightings
from provisioner.model import Machine, Offer, Request
from provisioner.model.lease import lease_name


@dataclass(kw_only=True)
class Trial:
    label: str
    offer: Offer
    began_at: float
    ended_at: float | None = None
    answer: str = "no answer yet"
    machine_id: str | None = None

    def finish(self, answer: str, at: float, machine_id: str | None = None) -> None:
        self.answer, self.ended_at, self.machine_id = answer, at, machine_id


@dataclass
class MachineHistory:
    """This is what happened to one machine during this step."""

    machine: Machine
    events: list[str] = field(default_factory=list)
    # These two say where it came from, if this step has looked after it.
    request: Request | None = None
    offer: Offer | None = None
    taken_over_at: float | None = None  # Its jobs from before this time are not known.
    online_at: float | None = None
    ended_at: float | None = None
    held_until: float | None = None
    console: str | None = None
    pricing: Future[float] | None = None
    log_file: str | None = None  # A command's whole log has been written to the evidence as this.

    @property
    def usd_an_hour(self) -> float | None:
        read = self.pricing
        return read.result() if read and read.done() and not read.exception() else None


@dataclass(frozen=True, kw_only=True)
class JobHistory:
    """This is what serve last saw of one job."""

    repository: str
    run_id: str
    name: str
    labels: tuple[str, ...]
    queued_at: float | None
    waited_until: float | None  # This is None while it is queued.
    ended_at: float | None
    runner: str | None
    result: str
    is_over: bool

    @property
    def machine_name(self) -> str:
        return lease_name(self.runner or "")


class Journal:
    def __init__(self) -> None:
        self.trials: list[Trial] = []
        self.jobs: dict[int, JobHistory] = {}
        self.remarks: list[str] = []  # These are the notes that concern no listed machine.
        self.folder: Path | None = None  # The evidence is written here.
        self.was_preempted = False  # Stop found that the provider had taken a machine back.
        self.keeps_prices = False
        self.sightings = Sightings()
        self.has_warned_of_the_budget = False
        self.has_summary = False
        self.console_time_s = 0.0  # This is how long the teardown has waited for consoles.
        self._histories: dict[str, MachineHistory] = {}
        self.keep_part: Callable[[Journal], None] = lambda _: None  # This writes it as evidence.

    @property
    def keeps_consoles(self) -> bool:
        return self.folder is not None

    @property
    def histories(self) -> list[MachineHistory]:
        return list(self._histories.values())

    def of(self, machine: Machine) -> MachineHistory:
        return self._histories.setdefault(machine.id, MachineHistory(machine))

    def events_of(self, machine: Machine) -> list[str]:
        history = self._histories.get(machine.id)
        return history.events if history else []

    def note(self, machine: Machine, event: str) -> MachineHistory:
        history = self.of(machine)
        if event not in history.events:
            history.events.append(event)
        return history

    def set_aside_what_is_over(self) -> None:
        """Writes the finished jobs and the ended machines as evidence, and forgets them."""
        part, trials, remarks = Journal(), len(self.trials), len(self.remarks)
        part.trials, part.remarks = self.trials[:trials], self.remarks[:remarks]
        del self.trials[:trials], self.remarks[:remarks]
        # A job's row shows its machine, so the two go together.
        in_use = {job.machine_name for job in list(self.jobs.values()) if not job.is_over}
        for history in self.histories:
            runner = history.machine.lease.runner if history.machine.lease else ""
            if history.ended_at and runner not in in_use:
                part._histories[history.machine.id] = self._histories.pop(history.machine.id)
            else:
                in_use.add(runner)
        for job_id, job in list(self.jobs.items()):
            if job.is_over and not (job.runner and job.machine_name in in_use):
                part.jobs[job_id] = self.jobs.pop(job_id)
        if part.jobs or part.histories or part.trials or part.remarks:
            self.keep_part(part)
