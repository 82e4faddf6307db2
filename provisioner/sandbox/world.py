"""The sandbox, which joins the stand-in services and the simulated machines."""

import os
import threading
from contextlib import ExitStack
from unittest import mock

from provisioner.runtime.clock import Clock, SystemClock
from provisioner.sandbox.ec2 import Ec2
from provisioner.sandbox.gce import Gce
from provisioner.sandbox.github import GitHub
from provisioner.sandbox.machines import Machines
from provisioner.sandbox.s3 import S3


class Sandbox:
    """While it is open, the process's own cloud, GitHub and proxy settings are out of reach."""

    repository = "acme/kernels"
    run_id = 123

    def __init__(self, clock: Clock | None = None) -> None:
        self.clock = clock or SystemClock()
        self._stack = ExitStack()

    def __enter__(self) -> "Sandbox":
        lock = threading.RLock()
        self.ec2 = Ec2(self.clock, lock, self.tick)
        self._stack.callback(self.ec2.close)
        self.s3 = S3(self.clock, lock, self.tick, self.ec2.account.id)
        self._stack.callback(self.s3.close)
        self.gce = Gce(self.clock, lock, self.tick)
        self._stack.callback(self.gce.close)
        self.github = GitHub(self.clock, lock, self.tick)
        self._stack.callback(self.github.close)
        self.machines = Machines(self.github, self.clock, lambda link: self.s3.read(link))
        self.ec2.on_launch = self.gce.on_launch = self.machines.launched
        outside = (
            "AWS_",
            "GITHUB_",
            "GH_",
            "MOTO_",
            "RUNNER_",
            "GOOGLE_",
            "CLOUDSDK_",
            "GCLOUD_",
            "KUBE",
        )
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(outside) and not name.lower().endswith("_proxy")
        }
        kept["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
        self._stack.enter_context(mock.patch.dict(os.environ, kept | self.environ, clear=True))
        return self

    def __exit__(self, *details: object) -> None:
        self._stack.close()

    def tick(self) -> None:
        with self.ec2.lock:
            self.ec2.tick()
            self.gce.tick()
            self.machines.tick()
            self.github.queue.tick()

    @property
    def environ(self) -> dict[str, str]:
        """Returns the variables that a workflow step would find, pointed at the sandbox."""
        return {
            "AWS_ENDPOINT_URL": self.ec2.url,
            "AWS_ENDPOINT_URL_S3": self.s3.url,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "KUBECONFIG": os.devnull,
            "PROVISIONER_GCE_ENDPOINT": self.gce.url,
            "GITHUB_API_URL": self.github.url + self.github.prefix,
            "GITHUB_SERVER_URL": self.github.url,
            "GITHUB_REPOSITORY": self.repository,
            "GITHUB_RUN_ID": str(self.run_id),
            "GITHUB_RUN_ATTEMPT": "1",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.github.url}/_oidc?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": self.github.oidc_request_token,
        }

    @property
    def secrets(self) -> dict[str, str]:
        """Returns the action's inputs that hold credentials."""
        return {
            "GH_PERSONAL_ACCESS_TOKEN": self.github.token,
            "workflow-token": self.github.workflow_token,
            "AWS_ACCESS_KEY": "SANDBOXACCESSKEY",
            "AWS_SECRET_KEY": "sandbox-secret-key",
        }
