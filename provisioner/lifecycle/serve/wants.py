"""The queued jobs that are ours, and which entry each belongs to."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from provisioner.github.records import Job
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import JobHistory
from provisioner.lifecycle.serve.queue_snapshot import WatchedRun
from provisioner.lifecycle.supply.slot import Slot
from provisioner.model import Request, ServedJob
from provisioner.model.lease import COMMON_LABELS, Run

# GitHub gives up on a job after a day in the queue, but can go on listing it for weeks.
_OLDEST_JOB_S = 86400


def belongs_to(entry: Request, labels: Collection[str], run_id: str) -> bool:
    asked, own = set(map(str.lower, labels)), set(map(str.lower, entry.labels))
    if asked & own and asked <= own.union(COMMON_LABELS):
        return True
    # A label that has the run id in it keeps other runs' jobs off the runner.
    return len(asked) == 1 and asked.pop().startswith(f"{entry.label.lower()}-{run_id}")


def is_current(job: Job, now: float) -> bool:
    return job.status in ("queued", "in_progress") and now - (job.created_at or now) < _OLDEST_JOB_S


@dataclass(eq=False, kw_only=True)
class Want:
    """This is a queued job's need for a machine, across the machines that are tried for it."""

    job: Job
    run: WatchedRun
    entry: Request
    slot: Slot
    labels: frozenset[str]  # These are in lower case.
    is_launching: bool = False
    runners_lost: int = 0  # This many vanished, as they do after a short job of another run.
    verdict: str = ""  # This says why it will get no machine.
    verdict_at: float = 0
    is_final: bool = False  # Nothing more is tried for it.

    @property
    def architecture(self) -> str | None:
        return ServedJob(run=Run(), labels=self.job.labels).architecture

    @property
    def is_refused_fork(self) -> bool:
        return self.run.state.is_fork and not self.entry.allow_forks

    def give_up(self, verdict: str, now: float, *, final: bool) -> None:
        self.verdict_at = self.verdict_at if self.verdict else now
        self.verdict, self.is_final = verdict, final

    def __str__(self) -> str:
        return f"the job {self.job.name!r} of run {self.run.id}"


class Wants:
    def __init__(self, context: Context, entries: Sequence[Request]) -> None:
        self._context = context
        self._entries = entries
        self._by_job: dict[int, Want] = {}
        # These entries turned out to have no machine of this architecture.
        self._misfits: set[tuple[Request, str | None]] = set()
        # For a run and an entry whose other jobs GitHub holds back, this many run at once.
        self._widths: dict[tuple[str, str], int] = {}
        self.newest_at = 0.0  # A want was last made at this time.
        self.running: Counter[tuple[str, str]] = Counter()

    @property
    def all(self) -> list[Want]:
        """Returns the wants, oldest job first."""
        return sorted(
            self._by_job.values(), key=lambda want: (want.job.created_at or 0, want.job.id)
        )

    def has(self, want: Want) -> bool:
        return self._by_job.get(want.job.id) is want

    def entry_for(self, labels: Collection[str], run_id: str) -> Request | None:
        fitting = [entry for entry in self._entries if belongs_to(entry, labels, run_id)]
        architecture = ServedJob(run=Run(), labels=tuple(labels)).architecture
        misfits = {entry for entry, wanted in self._misfits if wanted == architecture}
        return next((entry for entry in fitting if not (misfits and entry in misfits)), None)

    def rule_out(self, want: Want) -> None:
        """Notes that the job asks for an architecture which its entry does not have."""
        self._misfits.add((want.entry, want.architecture))
        self._context.log.info(f"{want.entry.label} has no machine of the architecture for {want}.")

    def update(self, runs: Iterable[WatchedRun]) -> list[Want]:
        """Brings the wants and the journal up to date. Returns the wants that have gone."""
        now, before = self._context.clock.now(), self._by_job
        self._by_job, self.running = {}, Counter()
        for run in runs:
            for job in run.jobs:
                if (entry := self.entry_for(job.labels, run.id)) is None:
                    continue
                self._record(job, run, is_current(job, now))
                self.running[run.id, entry.label] += job.status == "in_progress"
                if job.status == "queued" and is_current(job, now):
                    known = before.get(job.id)
                    is_same = known is not None and known.entry is entry and known.run is run
                    self._by_job[job.id] = (
                        known if known and is_same else self._new(job, run, entry)
                    )
        return [want for job_id, want in before.items() if self._by_job.get(job_id) is not want]

    def to_be_served(self) -> list[Want]:
        """Returns the wants that may have a machine now, without those that seem to be held."""
        taken, wants = self.running.copy(), []
        for want in self.all:
            key = (want.run.id, want.entry.label)
            if not want.is_final and taken[key] < self._widths.get(key, taken[key] + 1):
                taken[key] += 1
                wants.append(want)
        return wants

    def note_held(self, want: Want) -> bool:
        """Notes that a runner idles though the job is queued. Returns whether a hold explains it.

        A job that strategy.max-parallel holds back is listed as queued like any other.
        """
        key = (want.run.id, want.entry.label)
        if width := self.running[key]:
            self._widths[key] = width
            self._context.log.info(
                f"Run {want.run.id} seems to run only {width} of its {want.entry.label} jobs at a "
                "time, so a machine is launched as each one ends. 'max-machines' would cost less."
            )
        return bool(width)

    def _new(self, job: Job, run: WatchedRun, entry: Request) -> Want:
        self.newest_at = self._context.clock.now()
        served = ServedJob(run=Run(run.id), labels=job.labels, workflow=job.workflow)
        request = replace(entry, job=served, avoids_spot=run.state.is_in_merge_queue)
        labels = frozenset(map(str.lower, job.labels))
        want = Want(job=job, run=run, entry=entry, slot=Slot(request), labels=labels)
        if want.is_refused_fork:
            verdict = (
                f"The run is a fork's, and the entry for {entry.label!r} lacks 'allow-forks: true'."
            )
            want.give_up(verdict, self._context.clock.now(), final=True)
        return want

    def _record(self, job: Job, run: WatchedRun, is_news: bool) -> None:
        known = self._context.journal.jobs
        if job.id not in known and not is_news:
            return
        result = job.conclusion or job.status.replace("_", " ")
        if job.id not in known or known[job.id].result != result:
            where = f" on {job.runner_name}" if job.runner_name else ""
            self._context.log.info(f"The job {job.name!r} of run {run.id}: {result}{where}.")
        known[job.id] = JobHistory(
            run_id=run.id,
            name=job.name,
            labels=job.labels,
            queued_at=job.created_at,
            # A job that never had a runner waited until it ended.
            waited_until=job.started_at if job.runner_name else job.completed_at,
            runner=job.runner_name,
            result=result,
        )
