"""The service that GitHub's real runner program talks to, grafted onto the stand-in."""

import base64
import json
import time
import uuid

from provisioner.sandbox.service import Answer


def jwt():
    claims = {"exp": int(time.time()) + 3600, "nbf": int(time.time()) - 60}
    parts = ({"typ": "JWT", "alg": "HS256"}, claims, "signature")
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts
    )


class Broker:
    """Gives the first runner that connects one job, a bash script; or, for None, no job."""

    def __init__(self, sandbox, script):
        self.conclusion = None
        self._sandbox = sandbox
        self._script = script
        self._job = None
        self._job_id = str(uuid.uuid4())
        ours = lambda call: call.path.startswith("/_runner/")  # noqa: E731
        sandbox.github.fault("unknown", self._serve, times=None, when=ours)

    def _serve(self, call, proceed):
        github = self._sandbox.github
        _, _, number, *_, action = call.path.split("/")
        runner, url = github.runners.get(int(number)), f"{github.url}/_runner/{number}/"
        if runner is None:
            return Answer.json(404, {})
        if action == "token":
            token = {"access_token": jwt(), "token_type": "bearer", "expires_in": 3600}
            return Answer.json(200, token)
        if action == "session":
            runner.online = call.method == "POST"
            return Answer.json(200, {"sessionId": str(uuid.uuid4())})
        if action == "message":
            if self._job or self._script is None:
                time.sleep(0.2)  # a long poll; without it the runner spins
                return Answer(202)
            self._job = github.begin_job(runner, self._sandbox.run_id)
            body = json.dumps({"runner_request_id": self._job_id, "run_service_url": url})
            return Answer.json(
                200, {"messageId": 1, "messageType": "RunnerJobRequest", "body": body}
            )
        if action == "acquirejob":
            return Answer.json(200, self._message(url))
        if action == "renewjob":
            return Answer.json(200, {"lockedUntil": "2099-01-01T00:00:00Z"})
        if action == "completejob":
            self.conclusion = json.loads(call.body)["conclusion"]
            github.finish_job(runner, self._job)
        return Answer.json(200, {})

    def _message(self, url):
        context = {"repository": self._sandbox.repository, "run_id": str(self._sandbox.run_id)}
        connection = {
            "name": "SystemVssConnection",
            "url": url,
            "authorization": {"scheme": "OAuth", "parameters": {"AccessToken": jwt()}},
        }
        step = {
            "type": "action",
            "id": str(uuid.uuid4()),
            "name": "__run",
            "contextName": "__run",
            "condition": "success()",
            "reference": {"type": "script"},
            "inputs": {"type": 2, "map": [{"Key": "script", "Value": self._script}]},
        }
        return {
            "messageType": "RunnerJobRequest",
            "plan": {"planId": str(uuid.uuid4())},
            "timeline": {"id": str(uuid.uuid4())},
            "jobId": self._job_id,
            "jobName": "test",
            "jobDisplayName": "test",
            "requestId": 1,
            "variables": {"system.github.job": {"value": "test"}},
            "mask": [],
            "contextData": {
                "github": {"t": 2, "d": [{"k": k, "v": v} for k, v in context.items()]}
            },
            "resources": {"endpoints": [connection]},
            "steps": [step],
        }
