"""GitHub's real runner program in the part of a hosted runner, which uses this action by hash."""

import io
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

from provisioner.sandbox import shapes
from tests.rig import needs

ACTION = "acme/provisioner@" + "a" * 40


def archive_of_tracked_files():
    """Like the archive that GitHub serves for a commit, this keeps a symlink as a symlink."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for name in needs.tracked_files():
            tar.add(needs.ROOT / name, f"acme-provisioner-aaaaaaa/{name}", recursive=False)
    return packed.getvalue()


class HostedRunners:
    """Each job gets a fresh runner with an empty workspace, as it does on github.com."""

    def __init__(self, sandbox, broker, folder):
        needs.loopback_only()
        needs.program("actions-runner")
        self._sandbox, self._broker, self._folder = sandbox, broker, folder
        self._processes = {}
        broker.actions[ACTION.partition("@")[0]] = archive_of_tracked_files()

    def begin(self, mode, inputs, *, condition="success()", outputs=()):
        """Starts a job whose only step is this action, with the credentials given as secrets."""
        secrets = dict(self._sandbox.secrets)
        del secrets["workflow-token"]  # This input's default is the job's own token.
        given = {name: f"${{{{ secrets.{name} }}}}" for name in secrets}
        step = {"id": "gpu", "uses": ACTION, "if": condition}
        job = self._broker.queue(
            "ubuntu-latest",
            step | {"with": {"mode": mode, **inputs, **given}},
            outputs={name: f"${{{{ steps.gpu.outputs.{name} }}}}" for name in outputs},
            secrets=secrets,
        )
        self._processes[job.id] = self._start_runner(self._folder / job.id)
        return job

    def finish(self, job):
        self._processes[job.id].wait(timeout=120)
        return job

    def has_seen_the_cancellation(self, job):
        """Returns whether the runner has decided what the cancellation means for the step."""
        traces = (self._folder / job.id).glob("_diag/Worker_*.log")
        text = "".join(trace.read_text() for trace in traces)
        after = text.partition("Cancellation/Shutdown message received")[2]
        return "Result: " in after or "Cancel current running step" in after

    def close(self):
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start_runner(self, folder):
        github = self._sandbox.github
        shutil.copytree(needs.PROGRAMS / "lib/actions-runner", folder, symlinks=True)
        (folder / "safe_sleep.sh").chmod(0o755)
        if self._processes:  # A test's first job installs the libraries for real.
            needs.python_with_shared_install(folder)
        runner = github.add_runner(f"GitHub Actions {folder.name}", "hosted", ["ubuntu-latest"])
        # The runner itself must provide every GITHUB_ variable.
        endpoints = {k: v for k, v in self._sandbox.environ.items() if not k.startswith("GITHUB_")}
        environ = {
            **endpoints,
            **needs.offline_pip(),
            "HOME": str(folder),
            "PATH": os.pathsep.join(
                [str(folder), str(Path(sys.executable).parent), os.environ["PATH"]]
            ),
            "RUNNER_ALLOW_RUNASROOT": "1",
            "ACTIONS_RUNNER_INPUT_JITCONFIG": shapes.jit_config(github.url, runner.id, runner.name),
        }
        return subprocess.Popen(
            ["./run.sh"], cwd=folder, env=environ, stdin=subprocess.DEVNULL, start_new_session=True
        )
