"""What GitHub says about the use of some runners. Each answer is known as soon as it arrives."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait

from provisioner.errors import Denied, ProvisionerError, explain
from provisioner.github.records import Job, Runner
from provisioner.github.transport import RetryPolicy
from provisioner.lifecycle.context import Context
from provisioner.model.lease import Lease, Run
from provisioner.runtime.threads import spawn

LONGEST_WAIT_S = 30
_WITHIN_THE_WAIT = RetryPolicy(attempts=6, timeout_s=10, longest_hold_s=20)
_BUSY_POLL_S = 5


class RunJobs:
    """This reads each run's jobs once, in the background."""

    def __init__(self, context: Context) -> None:
        self._runs = context.github.runs
        self._lock = threading.Lock()
        self._reads: dict[str, Future[list[Job]]] = {}

    def read(self, run: Run) -> Future[list[Job]]:
        with self._lock:
            if run.id not in self._reads:
                self._reads[run.id] = spawn(lambda: self._runs.jobs(run, _WITHIN_THE_WAIT))
            return self._reads[run.id]

    def known(self, run: Run) -> list[Job] | None:
        """Returns the jobs, or None if they have not been read."""
        read = self._reads.get(run.id)
        return read.result() if read and read.done() and not read.exception() else None


class Usage:
    def __init__(self, context: Context, jobs: RunJobs, last_seen: Mapping[str, Runner]) -> None:
        """The runners that were last seen stand in until GitHub has listed them again."""
        self._context = context
        self._jobs = jobs
        self.runners = last_seen
        self.is_listed = False  # If this is set, a runner that is missing is not registered.
        self.other_runs: Mapping[str, str] = {}  # This maps a runner to the run that is using it.
        self.failure = ""  # This says why the runners or the jobs could not be read.

    def read(self, leases: Sequence[Lease], needing_jobs: Sequence[Lease]) -> None:
        """Asks about the leases' runners, and about their runs' jobs wherever those matter."""
        self._list_runners(leases)
        registered = [x for x in leases if x.runner in self.runners or not self.is_listed]
        reads = [self._jobs.read(lease.run) for lease in (*registered, *needing_jobs)]
        for read in wait(reads).done:
            if error := read.exception():
                self.failure = self.failure or explain(error)
        is_refused = any(isinstance(read.exception(), Denied) for read in reads)
        if not is_refused and not all(map(self._had_its_one_job, registered)):
            self._read_other_runs(leases)
        self._outwait_busy_runners(leases)

    def _list_runners(self, leases: Sequence[Lease]) -> None:
        if self._context.settings.token is None:
            return
        wanted = dict.fromkeys(lease.runner for lease in leases)
        try:
            self.runners = self._context.github.look_up(wanted, _WITHIN_THE_WAIT)
            self.is_listed = True
        except ProvisionerError as error:
            self.failure = str(error)

    def _had_its_one_job(self, lease: Lease) -> bool:
        jobs = self._jobs.known(lease.run) or []
        return bool(lease.one_job) and any(job.runner_name == lease.runner for job in jobs)

    def _read_other_runs(self, leases: Sequence[Lease]) -> None:
        """GitHub can list a working runner as idle, and then only its job shows that it is not."""
        own = {lease.run.id for lease in leases}
        try:
            # With machines of several runs, any of those may be using another's runner.
            self.other_runs = self._context.github.runs.runners_in_use(
                own if len(own) == 1 else (), _WITHIN_THE_WAIT
            )
        except ProvisionerError as error:
            self._context.log.info(f"The jobs of other runs could not be read. {error}")

    def _outwait_busy_runners(self, leases: Sequence[Lease]) -> None:
        """Without the jobs, only time tells a working runner from one whose job has just ended."""
        clock = self._context.clock
        deadline = clock.now() + LONGEST_WAIT_S - _BUSY_POLL_S
        unread = [lease for lease in leases if self._jobs.known(lease.run) is None]
        while self.is_listed and clock.now() < deadline and any(map(self.is_busy, unread)):
            clock.sleep(_BUSY_POLL_S)
            self._list_runners(leases)

    def is_busy(self, lease: Lease) -> bool:
        runner = self.runners.get(lease.runner)
        return runner is not None and runner.busy
