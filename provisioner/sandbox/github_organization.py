"""The part of the GitHub stand-in that knows an organization's repositories."""

import re
import threading
from collections.abc import Callable

from provisioner.runtime.clock import Clock
from provisioner.sandbox.github_runs import RunCalls
from provisioner.sandbox.github_state import Repository, Run
from provisioner.sandbox.service import Answer, Call
from provisioner.sandbox.shapes import Json

ROUTES = {
    "owned": ("GET", "/orgs/[^/]+/repos"),
    "installed": ("GET", "/installation/repositories"),
    "repository": ("GET", "/repos/([^/]+/[^/]+)"),
}


class OrganizationCalls(RunCalls):
    def __init__(self, clock: Clock, lock: "threading.RLock", tick: Callable[[], None]) -> None:
        super().__init__(clock, lock, tick)
        self.repositories = [Repository(Run.repository, 1)]

    def add_repository(self, name: str) -> Repository:
        self.repositories.append(Repository(name, 100 + len(self.repositories)))
        return self.repositories[-1]

    def rename(self, repository: Repository, name: str) -> None:
        for run in (run for run in self.runs.values() if run.repository == repository.name):
            run.repository = name
        for runner in (r for r in self.runners.values() if r.scope == f"repos/{repository.name}"):
            runner.scope = f"repos/{name}"
        repository.former_names.append(repository.name)
        repository.name = name

    def _named(self, name: str) -> Repository | None:
        """A former name stops leading to its repository once another takes it."""
        now = (each for each in self.repositories if each.name.lower() == name.lower())
        before = (each for each in self.repositories if name in each.former_names)
        return next(now, None) or next(before, None)

    def _redirected(self, path: str) -> str:
        def current(found: re.Match[str]) -> str:
            return repository.name if (repository := self._named(found[0])) else found[0]

        return re.sub("(?<=/repos/)[^/]+/[^/]+", current, path, count=1)

    def _is_anothers_run(self, path: str) -> bool:
        found = re.search(r"/repos/([^/]+/[^/]+)/actions/runs/(\d+)", self._redirected(path))
        run = self.runs.get(int(found[2])) if found else None
        return bool(found and run and run.repository.lower() != found[1].lower())

    def _owned(self, call: Call) -> Answer:
        return self._page(call, "", self.repositories, self._repository_json)

    def _installed(self, call: Call) -> Answer:
        return self._page(call, "repositories", self.repositories, self._repository_json)

    def _repository(self, call: Call, name: str) -> Answer:
        return Answer.json(200, self._json_of(name))

    def _json_of(self, repository: str) -> Json:
        return self._repository_json(self._named(repository) or Repository(repository, 1))

    def _repository_json(self, repository: Repository) -> Json:
        return repository.json(self.url, private=self.private)
