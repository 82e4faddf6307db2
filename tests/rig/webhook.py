"""The webhook's function behind a function URL, and GitHub's part in calling it."""

import base64
import hmac
import io
import json
import math
import os
import threading
from types import SimpleNamespace

import boto3
import urllib3
from botocore.exceptions import ClientError

from provisioner.backends.ec2 import webhook
from provisioner.sandbox.service import Answer, Service
from tests.rig.memory import MemoryStore

SECRET = "It's a Secret to Everybody"


def payload_of(job, action, repository="acme/kernels"):
    """This has the fields of GitHub's workflow_job event that say which job it is."""
    return {
        "action": action,
        "workflow_job": job.json("https://api.github.test", job.id),
        "repository": {"id": 1, "full_name": repository},
        "sender": {"login": "acme"},
    }


class _InMemory:
    """This gives the function the store in memory, where only its policy is being tested."""

    exceptions = SimpleNamespace(NoSuchKey=KeyError)

    def __init__(self, store, secrets):
        self._store, self._secrets = store, secrets

    def get_secret_value(self, **asked):
        return {"SecretString": self._secrets[asked["SecretId"]]}

    def get_object(self, **asked):
        text = self._store.objects[asked["Key"]]
        return {"ETag": text, "Body": io.StringIO(text)}

    def put_object(self, **asked):
        def replace(text):
            if text != asked.get("IfMatch", "" if "IfNoneMatch" in asked else text):
                raise ClientError({"Error": {"Code": "PreconditionFailed"}}, "PutObject")
            return asked["Body"].decode()

        self._store.change(asked["Key"], replace)


class FunctionUrl(Service):
    """This passes each request on in Lambda's payload format 2.0."""

    def __init__(self, sandbox, store, monkeypatch, organization=""):
        super().__init__(sandbox.clock, threading.RLock(), lambda: None)
        self._sandbox = sandbox
        secrets = {"secret": SECRET, "token": sandbox.github.token}
        queue = sandbox.github.queue
        queue.workflow_id("CI")
        os.environ.update(
            API=sandbox.github.url,
            BRANCH="main",
            BUCKET=store.removeprefix("s3://"),
            ORGANIZATION=organization,
            REPOSITORY="Acme/Kernels",
            SECRET="secret",
            TOKEN="token",
            WORKFLOW=f"{queue.workflow_id('Serve')}.yml",
        )
        if isinstance(sandbox.s3, MemoryStore):
            clients = dict.fromkeys(("s3", "secretsmanager"), _InMemory(sandbox.s3, secrets))
        else:
            sandbox.ec2.account.stacks.secrets |= secrets
            session = boto3.Session("a", "b", region_name="us-east-1")
            clients = {name: session.client(name) for name in ("s3", "secretsmanager")}
        monkeypatch.setattr(webhook, "client", clients.get)
        monkeypatch.setattr(
            webhook, "time", SimpleNamespace(time=sandbox.clock.now, sleep=lambda _: None)
        )
        webhook.secret_of.cache_clear()

    def identify(self, call):
        return "delivery"

    def handle(self, call):
        """Lambda runs deliveries side by side."""
        is_text = call.headers.get("content-type") == "application/json"
        body = call.body.decode() if is_text else base64.b64encode(call.body).decode()
        request = {
            "version": "2.0",
            "headers": call.headers,
            "body": body,
            "isBase64Encoded": not is_text,
        }
        answer = webhook.handler(request, None)
        return Answer(answer["statusCode"], answer["body"].encode())

    def deliver(self, payload, event="workflow_job", secret=SECRET, **headers):
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        signature = f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"
        usual = {
            "Content-Type": "application/json",
            "X-GitHub-Event": event,
            "X-Hub-Signature-256": signature,
        }
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        return urllib3.request(
            "POST", self.url, body=body, headers=usual | given, timeout=60
        ).status


class Courier:
    """This delivers each change of a job as time passes, and runs each dispatcher that is started.

    Fate returns the delays after which one event is delivered, so it can lose or double one.
    """

    def __init__(self, scene, url, monkeypatch, fate=lambda: [0]):
        self._scene, self._url, self.fate = scene, url, fate
        self._github, self._clock = scene.github, scene.sandbox.clock
        self.told, self._due, self._lock = {}, [], threading.Lock()
        self.inputs = {"workflows": "all"}  # Each dispatcher is given these.
        self._started, self.hosted_minutes, self.results = 0, 0, []
        sleep = self._clock.sleep

        def sleep_and_deliver(seconds):
            sleep(seconds)
            self.deliver()

        monkeypatch.setattr(self._clock, "sleep", sleep_and_deliver)
        url.deliver({"zen": "Keep it simple."}, "ping")

    def deliver(self):
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._scene.sandbox.tick()
            now = self._clock.now()
            for job in list(self._github.jobs):
                # A hosted job is queued too, if only for a moment.
                for status in dict.fromkeys([self.told.get(job.id) or "queued", job.status]):
                    if self.told.get(job.id) != status:
                        self.told[job.id] = status
                        told = payload_of(job, status, self._github.runs[job.run_id].repository)
                        self._due += [(now + s, told) for s in self.fate()]
            due = [payload for at, payload in self._due if at <= now]
            self._due = [each for each in self._due if each[0] > now]
            for payload in due:
                self._url.deliver(payload)
        finally:
            self._lock.release()

    def run_a_dispatcher(self, *entries):
        began_at = self._clock.now()
        self._clock.sleep(15)  # A hosted job takes about this long to reach its step.
        self.results.append(self._scene.dispatcher(*entries, **self.inputs))
        self.hosted_minutes += math.ceil((self._clock.now() - began_at) / 60)

    def run_until(self, is_over, *entries, within_s=7200):
        deadline = self._clock.now() + within_s
        while self._clock.now() < deadline:
            self._clock.sleep(1)
            # Of the runs that wait in a concurrency group, GitHub keeps only the last.
            if len(self._github.dispatches) > self._started:
                self._started = len(self._github.dispatches)
                self.run_a_dispatcher(*entries)
            elif is_over():
                return
