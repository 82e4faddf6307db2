"""The services that GitHub's real runner program talks to, grafted onto the stand-in.

They hand out queued jobs by label, serve actions as archives, pass on cancellations, and keep the
logs and summaries that a runner uploads.
"""

import base64
import json
import os
import time
import uuid
from dataclasses import dataclass, field

from provisioner.sandbox.service import Answer
from tests.rig import needs
from tests.rig.job_message import job_message

_CONCLUSIONS = {"succeeded": "success", "failed": "failure", "canceled": "cancelled"}
_NO_SUCH_RUNNER = {
    "source": "actions-broker-listener",
    "errorKind": "RunnerNotFound",
    "statusCode": 404,
    "message": "The runner was not found.",
}


def jwt():
    claims = {"exp": int(time.time()) + 3600, "nbf": int(time.time()) - 60}
    parts = ({"typ": "JWT", "alg": "HS256"}, claims, "signature")
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts
    )


@dataclass(kw_only=True)
class QueuedJob:
    """A job, written as in a workflow file, and what has become of it."""

    runs_on: str
    steps: list
    outputs: dict
    secrets: dict
    container: dict | None
    event: dict  # This is what the event's payload has besides the repository, whose id is 1.
    run_id: int
    env: dict
    ref: str = "refs/heads/main"
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    listed: object = (
        None  # The REST API's record. It is made when a runner takes the job, if need be.
    )
    runner_id: int | None = None
    cancel_is_due: bool = False
    conclusion: str | None = None
    results: dict = field(default_factory=dict)  # The values of its outputs.
    uploads: dict = field(default_factory=dict)

    def cancel(self):
        self.cancel_is_due = True

    @property
    def log(self):
        return self.uploads.get("GetJobLogsSignedBlobURL", b"").decode()

    @property
    def summary(self):
        return self.uploads.get("GetStepSummarySignedBlobURL", b"").decode()


class Broker:
    def __init__(self, sandbox):
        self.actions = {}  # The archive of each action, by its repository's name.
        self.server_url = sandbox.github.url
        self._sandbox = sandbox
        self._jobs = {}
        for prefix, serve in (
            ("/_runner/", self._serve_runner),
            ("/_action/", self._serve_archive),
            ("/_blob/", self._keep_upload),
            ("/actions/build/", self._resolve_actions),
            ("/twirp/", self._serve_results),
        ):
            sandbox.github.fault(
                "unknown",
                lambda call, proceed, serve=serve: serve(call),
                times=None,
                when=lambda call, prefix=prefix: call.path.startswith(prefix),
            )

    def queue(self, runs_on, *steps, container=None, run_id=None, **mappings):
        """The mappings are the job's outputs, secrets, event and env, and may name its ref."""
        job = QueuedJob(
            runs_on=runs_on,
            steps=steps,
            container=container,
            run_id=run_id or self._sandbox.run_id,
            **{name: {} for name in ("outputs", "secrets", "event", "env")} | mappings,
        )
        self._jobs[job.id] = job
        return job

    def listen_on_port_80(self):
        """Gives the server a URL with no port, since the runner drops one when it registers."""
        needs.real_root()
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        self._sandbox.github.listen(host := f"127.0.80.{worker + 1}", 80)
        self.server_url = f"http://{host}"

    def _serve_runner(self, call):
        github = self._sandbox.github
        _, _, number, *_, action = call.path.split("/")
        runner, url = github.runners.get(int(number)), f"{github.url}/_runner/{number}/"
        if runner is None:
            return Answer.json(404, _NO_SUCH_RUNNER)
        own = [job for job in self._jobs.values() if job.runner_id == runner.id]
        job = next((job for job in own if job.conclusion is None), None)
        if action == "token":
            token = {"access_token": jwt(), "token_type": "bearer", "expires_in": 3600}
            return Answer.json(200, token)
        if action == "session":
            runner.online = call.method == "POST"
            return Answer.json(200, {"sessionId": str(uuid.uuid4())})
        if action == "message":
            return self._next_message(runner, job, url)
        if action == "acquirejob":
            return Answer.json(200, job_message(job, self._sandbox, url, jwt(), self.server_url))
        if action == "renewjob":
            return Answer.json(200, {"lockedUntil": "2099-01-01T00:00:00Z"})
        if action == "completejob" and job:
            report = json.loads(call.body)
            job.results = {name: v["value"] for name, v in report.get("outputs", {}).items()}
            job.conclusion = report["conclusion"]
            job.listed.conclusion = _CONCLUSIONS[job.conclusion]
            github.finish_job(runner, job.listed)
        return Answer.json(200, {})

    def _next_message(self, runner, job, url):
        if job and job.cancel_is_due:
            job.cancel_is_due = False
            return _message(2, "JobCancellation", {"jobId": job.id, "timeout": "00:05:00"})
        for queued in list(self._jobs.values()):
            if job is None and queued.runner_id is None and queued.runs_on in runner.labels:
                queued.runner_id = runner.id
                queued.listed = self._begin(queued, runner)
                request = {"runner_request_id": queued.id, "run_service_url": url}
                return _message(1, "RunnerJobRequest", request)
        time.sleep(0.2)  # This is a long poll. Without a pause, the runner would spin.
        return Answer(202)

    def _begin(self, job, runner):
        github = self._sandbox.github
        if job.listed is None:
            return github.begin_job(runner, job.run_id)
        job.listed.status, job.listed.runner_name, runner.busy = "in_progress", runner.name, True
        return job.listed

    def _resolve_actions(self, call):
        found = {
            f"{asked['action']}@{asked['version']}": {
                "name": asked["action"],
                "resolved_name": asked["action"],
                "version": asked["version"],
                "resolved_sha": asked["version"],
                "tar_url": f"{self._sandbox.github.url}/_action/{asked['action']}",
            }
            for asked in json.loads(call.body)["actions"]
        }
        return Answer.json(200, {"actions": found})

    def _serve_archive(self, call):
        return Answer(200, self.actions[call.path.removeprefix("/_action/")])

    def _serve_results(self, call):
        method = call.path.rpartition("/")[2]
        if not method.endswith("SignedBlobURL"):
            return Answer.json(200, {"ok": True})
        job_id = json.loads(call.body)["workflow_job_run_backend_id"]
        url = f"{self._sandbox.github.url}/_blob/{job_id}/{method}?signed=yes"
        storage = {"blob_storage_type": "BLOB_STORAGE_TYPE_AZURE", "soft_size_limit": 2**20}
        return Answer.json(200, {"logs_url": url, "summary_url": url, **storage})

    def _keep_upload(self, call):
        _, _, job_id, method = call.path.split("/")
        uploads = self._jobs[job_id].uploads
        uploads[method] = uploads.get(method, b"") + call.body
        return Answer(201)


def _message(number, kind, body):
    return Answer.json(200, {"messageId": number, "messageType": kind, "body": json.dumps(body)})
