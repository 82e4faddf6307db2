"""Runs a workflow with act, against the sandbox."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.rig import needs


def stand_in(path):
    path.write_text('#!/bin/sh\necho the job ran "$@"\n')
    path.chmod(0o755)


class Act:
    def __init__(self, sandbox, home):
        needs.loopback_only()  # act opens a socket towards a public address.
        self._program, self._pip = needs.program("act"), needs.offline_pip()
        self._sandbox, self._home = sandbox, home
        self.flags = []
        home.mkdir(exist_ok=True)
        stand_in(home / "nvidia-smi")
        needs.python_with_shared_install(home)

    def __call__(self, repository, workflow, labels, variables, *, event="push", payload=None):
        sandbox, home = self._sandbox, self._home
        (home / "event.json").write_text(json.dumps(payload or {}))
        secrets = sandbox.secrets | {"RUNNER_PAT": sandbox.github.token}
        secrets["GITHUB_TOKEN"] = secrets.pop("workflow-token")
        command = [self._program, event, "-W", workflow, "-e", home / "event.json", *self.flags]
        hosted = ("ubuntu-latest", "ubuntu-slim")
        command += [f"--platform={label}=-self-hosted" for label in (*hosted, *labels)]
        command += ["--no-cache-server", "--concurrent-jobs=1"]
        command += [f"--var={name}={value}" for name, value in variables.items()]
        command += [f"--secret={name}" for name in secrets]
        environ = sandbox.environ | self._pip
        command += [f"--env={name}={value}" for name, value in environ.items()]
        path = os.pathsep.join([str(home), str(Path(sys.executable).parent), os.environ["PATH"]])
        return subprocess.run(
            command,
            cwd=repository,
            env={"HOME": str(home), "PATH": path, "PYTHONPATH": str(repository), **secrets},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=150,
        )
