"""The queued jobs that are ours, and which entry each belongs to."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from provisioner.github.records import Job
from provisioner.lifecycle.context import Context
from provisioner.lifecycle.journal import JobHistory
from provisioner.lifecycle.labels import EntryChooser, is_hosted
from provisioner.lifecycle.serve.watched_run import WatchedRun
from provisioner.lifecycle.supply.slot import Slot
from provisioner.model import Request, ServedJob
from provisioner.model.lease import Run, in_lower_case

# GitHub gives up on a job after a day in the queue, but can go on listing it for weeks.
_OLDEST_JOB_S = 86400


def is_current(job: Job | None, run: WatchedRun, now: float) -> bool:
    """Returns whether the job, or the run, is recent. An approval makes an old job's run recent."""
    began_at = (job.created_at or now) if job else 0
    return now - max(began_at, run.state.updated_at or 0) < _OLDEST_JOB_S


@dataclass(eq=False, kw_only=True)
class Want:
    """This is a queued job's need for a machine, across the machines that are tried for it."""

    job: Job
    run: WatchedRun
    entry: Request
    slot: Slot
    labels: frozenset[str]  # These are in lower case.
    noticed_at: float
    is_launching: bool = False
    verdict: str = ""  # This says why it will get no machine.
    verdict_at: float = 0
    is_final: bool = False  # Nothing more is tried for it.
    denial: str = ""  # Our own credentials keep it from a machine, which is no fault of its run.
    denied_at: float = 0

    @property
    def architecture(self) -> str | None:
        return self.slot.request.job.architecture if self.slot.request.job else None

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
        self.chooser = EntryChooser(entries)
        # These entries turned out to have no machine of this architecture.
        self._misfits: list[tuple[Request, str | None]] = []
        self._entries: dict[int, Request | None] = {}  # This has each listed job's entry.
        self._latest: dict[int, Want] = {}  # This has each unfinished job's last want.
        self.by_job: dict[int, Want] = {}
        self.all: list[Want] = []  # The oldest job comes first.
        self.without_entry: list[tuple[Job, WatchedRun]] = []  # These are queued, and not hosted.
        self.newest_at = 0.0  # A want was last made at this time.
        self.public_failure_at = 0.0  # In a public repository, a job of ours last failed then.

    def has(self, want: Want) -> bool:
        return self.by_job.get(want.job.id) is want

    def is_ours(self, job: Job) -> bool:
        return self._entries.get(job.id) is not None

    def take_up(self, entries: Sequence[Request]) -> None:
        """An entry that has not changed stays the same object, and so keeps its jobs' wants."""
        known = {entry: entry for entry in self.chooser.entries}
        self.chooser = EntryChooser([known.get(entry, entry) for entry in entries])
        self._entries = {}

    def entry_for(self, labels: Collection[str], run_id: str) -> Request | None:
        own = self._context.settings.repository
        fitting = [entry for entry in self.chooser.fitting(labels, run_id) if entry.is_open_to(own)]
        if self._misfits:
            architecture = ServedJob(run=Run(), labels=tuple(labels)).architecture
            fitting = [entry for entry in fitting if (entry, architecture) not in self._misfits]
        return fitting[0] if fitting else None

    def rule_out(self, want: Want) -> None:
        """Notes that the job asks for an architecture which its entry does not have."""
        self._misfits.append((want.entry, want.architecture))
        self._entries = {}
        self._context.log.info(f"{want.entry.label} has no machine of the architecture for {want}.")

    def update(self, runs: Iterable[WatchedRun]) -> list[Want]:
        """Brings the wants and the journal up to date. Returns the wants that have gone."""
        now, entries, latest = self._context.clock.now(), self._entries, self._latest
        self._entries, self._latest, self.by_job, self.without_entry = {}, {}, {}, []
        for run in runs:
            for job in run.jobs:
                entry = entries[job.id] if job.id in entries else self.entry_for(job.labels, run.id)
                self._entries[job.id], want = entry, latest.get(job.id)
                is_news = not job.finished and is_current(job, run, now)
                if entry is not None:
                    self._record(job, run, is_news)
                if is_news and job.status == "queued":
                    if entry is not None:
                        if want is None or want.entry is not entry or want.run is not run:
                            want = self._new(job, run, entry, want)
                        self.by_job[job.id] = want
                    elif not is_hosted(job.labels):
                        self.without_entry.append((job, run))
                if want and is_news:
                    self._latest[job.id] = want
        gone = [want for want in self.all if not self.has(want)]
        self.all = sorted(self.by_job.values(), key=lambda w: (w.job.created_at or 0, w.job.id))
        return gone

    def _new(self, job: Job, run: WatchedRun, entry: Request, earlier: Want | None) -> Want:
        self.newest_at = now = self._context.clock.now()
        served = ServedJob(
            run=Run(run.id),
            labels=job.labels,
            workflow=job.workflow,
            own_branch=run.state.own_branch,
        )
        slot = Slot(replace(entry, job=served, avoids_spot=run.state.is_in_merge_queue))
        if earlier:  # What a job has cost stays with it when its entry is changed.
            slot.machines = earlier.slot.machines
        labels = in_lower_case(job.labels)
        want = Want(job=job, run=run, entry=entry, slot=slot, labels=labels, noticed_at=now)
        if want.is_refused_fork:
            verdict = (
                f"The run is a fork's, and the entry for {entry.label!r} lacks 'allow-forks: true'."
            )
            want.give_up(verdict, now, final=True)
        return want

    def _record(self, job: Job, run: WatchedRun, is_news: bool) -> None:
        known = self._context.journal.jobs
        result = job.conclusion or job.status.replace("_", " ")
        if known[job.id].result == result if job.id in known else not is_news:
            return
        where = f" on {job.runner_name}" if job.runner_name else ""
        self._context.log.info(f"The job {job.name!r} of run {run.id}: {result}{where}.")
        if job.has_failed and run.state.is_public:
            self.public_failure_at = self._context.clock.now()
        known[job.id] = JobHistory(
            repository=self._context.settings.repository,
            run_id=run.id,
            name=job.name,
            labels=job.labels,
            queued_at=job.created_at,
            # A job that never had a runner waited until it ended.
            waited_until=job.started_at if job.runner_name else job.completed_at,
            ended_at=job.completed_at,
            runner=job.runner_name,
            result=result,
            is_over=job.finished,
        )
