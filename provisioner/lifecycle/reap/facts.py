"""What GitHub says about runs and runners, read once each. What it does not say stays unknown."""

from collections.abc import Collection, Iterable

from provisioner.errors import ProvisionerError
from provisioner.github import replies
from provisioner.github.records import Job, Runner, RunState
from provisioner.github.transport import FEW_TRIES
from provisioner.lifecycle.context import Context
from provisioner.model.lease import MANUAL, Run
from provisioner.runtime.threads import gather


class GitHubFacts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._runs: dict[tuple[str, str], RunState | ProvisionerError] = {}
        self._runners: dict[str, dict[str, Runner] | None] = {}
        self._jobs: dict[str, dict[str, list[Job]] | None] = {}

    def read_runs(self, runs: Iterable[tuple[str, Run]]) -> None:
        def read(key: tuple[str, str]) -> None:
            try:
                self._runs[key] = self._context.github.of(key[0]).runs.state(key[1], FEW_TRIES)
            except ProvisionerError as error:
                self._runs[key] = error

        keys = {(repository.lower(), run.id) for repository, run in runs if run.id != MANUAL}
        gather(read, sorted(keys.difference(self._runs)))

    def why_live(self, repository: str, run: Run, *, quiet: bool = False) -> str | None:
        """Returns why the run may be live, or None if it is known to be over.

        It must have been read.
        """
        if run.id == MANUAL:
            return "it was started by hand, so only its expiry ends it"
        state = self._runs[repository.lower(), run.id]
        if isinstance(state, ProvisionerError):
            if not quiet:
                self._context.log.warn(
                    f"What belongs to a run that cannot be read is kept. {state}"
                )
            return f"run {run.id} could not be looked up"
        if self._is_stale(state, repository, run):
            return f"attempt {run.attempt} of run {run.id} is newer than GitHub's answer"
        return None if state.finished else f"run {run.id} is {state.status.replace('_', ' ')}"

    def runners(self, repository: str, expected: Collection[str] = ()) -> dict[str, Runner] | None:
        """Returns the repository's runners by name, or None if they cannot be read."""
        github = self._context.github.of(repository)
        scope = github.scope.lower()
        if scope not in self._runners:
            try:
                found = {runner.name: runner for runner in github.all_runners(FEW_TRIES)}
                # Pages shift while they are read, and a busy runner must not pass for a gone one.
                if github.is_paged and not found.keys() >= set(expected):
                    found |= {runner.name: runner for runner in github.all_runners(FEW_TRIES)}
                self._runners[scope] = found
            except ProvisionerError as error:
                self._context.log.warn(
                    f"Without the list of runners, machines are reaped by expiry only. {error}"
                )
                self._runners[scope] = None
        return self._runners[scope]

    def unfinished_jobs(self, repository: str) -> dict[str, list[Job]] | None:
        """Returns the jobs of each unfinished run, or None if they cannot be read."""
        if repository.lower() not in self._jobs:
            try:
                jobs = self._context.github.of(repository).runs.unfinished_jobs(FEW_TRIES)
            except ProvisionerError as error:
                self._context.log.warn(
                    f"Without the unfinished jobs, machines are reaped by expiry only. {error}"
                )
                jobs = None
            self._jobs[repository.lower()] = jobs
        return self._jobs[repository.lower()]

    def forget_jobs(self) -> None:
        self._jobs.clear()

    def is_former_name(self, repository: str) -> bool:
        """Returns whether GitHub redirects this name to our repository, as after a rename."""
        try:
            found = self._context.github.get_optional(
                f"/repos/{repository}", FEW_TRIES, replies.REPOSITORY
            )
        except ProvisionerError:
            return False
        return bool(
            found and found["full_name"].lower() == self._context.settings.repository.lower()
        )

    def _is_stale(self, state: RunState, repository: str, run: Run) -> bool:
        """Returns whether the answer may be from before the re-run that made this attempt."""
        if state.knows_attempt or run.attempt == 1 or not state.finished:
            return state.knows_attempt and state.attempt < run.attempt
        try:
            return not self._context.github.of(repository).runs.has_finished(run, FEW_TRIES)
        except ProvisionerError:
            return True
