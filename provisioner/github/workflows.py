"""The calls about workflows."""

from dataclasses import dataclass

from provisioner.github import replies
from provisioner.github.records import RunState
from provisioner.github.repository import RepositoryCalls
from provisioner.github.transport import RetryPolicy


@dataclass(frozen=True, kw_only=True)
class Workflow:
    id: int
    name: str
    path: str

    def is_called(self, name: str) -> bool:
        names = (self.name, self.path, self.path.rpartition("/")[2])
        return name.lower() in map(str.lower, names)


class Workflows(RepositoryCalls):
    def all(self, retries: RetryPolicy) -> list[Workflow]:
        bodies = self._read("/workflows", replies.WORKFLOWS, retries, {}, paged=True)
        return [
            Workflow(id=item["id"], name=item["name"], path=item["path"])
            for body in bodies
            for item in body["workflows"]
        ]

    def is_superseded(self, run_id: str, run: RunState, retries: RetryPolicy) -> bool:
        """Returns whether the workflow has a newer run for the same branch."""
        path, query = f"/workflows/{run.workflow_id}/runs", {"branch": run.branch or ""}
        [newest] = self._read(path, replies.RUNS, retries, query if run.branch else {})
        return any(
            other["id"] > int(run_id) and RunState.read(other).head_id == run.head_id
            for other in newest["workflow_runs"]
        )

    def dispatch(self, workflow_id: int, ref: str, retries: RetryPolicy) -> None:
        path = f"/actions/workflows/{workflow_id}/dispatches"
        self._write(path, {"ref": ref}, retries, "actions", replies.DISPATCHED)
