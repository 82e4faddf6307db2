"""Runs a workflow step against the sandbox, in this process or in one of its own."""

import base64
import io
import json
import multiprocessing
import os
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

from provisioner.app.action import run_action
from provisioner.app.prepare import Process
from provisioner.errors import ProvisionerError
from provisioner.runtime.log import Log
from provisioner.runtime.signals import Interrupt
from provisioner.sandbox.ec2 import region_of
from tests.rig.memory import MemoryCloud
from tests.rig.needs import ROOT

AMI = "ami-01cb0573cb039ab24"
WEST_AMI = "ami-0000000000000west"
SCOPE = "repos/acme/kernels"
# A public CUDA workflow writes its list like this.
REAL_LIST = (
    '[{"runs-on":"aws_cuda-123-1","aws-ami":"ami-01cb0573cb039ab24",'
    '"aws-type":["g5.2xlarge","g5.4xlarge"],"aws-disk":"/dev/sda1:64","aws-spot":"false"}]'
)
WEST = {"aws-region": "us-west-2", "aws-ami": WEST_AMI}


def entry(**keys):
    base = {"runs_on": "gpu", "aws_ami": AMI, "aws_type": "g5.xlarge", "aws_spot": False}
    return {key.replace("_", "-"): value for key, value in (base | keys).items()}


def shared(**keys):
    """Returns an entry whose machines have four seats."""
    return entry(**{"share": True, "gpu": "A10G", "aws_type": "g5.12xlarge"} | keys)


def google(**keys):
    base = {"runs_on": "gpu", "gcp_project": "acme-ci", "gcp_type": "g2-standard-4"}
    return {key.replace("_", "-"): value for key, value in (base | keys).items()}


def tried(sandbox):
    """Returns the type and market of each launch request, in order."""
    if isinstance(sandbox.ec2, MemoryCloud):
        return sandbox.ec2.tried
    return [
        (given["InstanceType"], given.get("InstanceMarketOptions.MarketType", "on-demand"))
        for given in (call.parameters for call in sandbox.ec2.calls("RunInstances"))
    ]


def planned(result):
    """Returns the type, market and place of each offer in a dry run's table."""
    rows = [re.split("  +", line.strip()) for line in re.findall(r"(?m)^  \d+\. .*", result.log)]
    return [f"{row[1]} {row[6]} {row[5]}" for row in rows]


def leftovers(sandbox):
    machines = [*sandbox.ec2.running, *(vm for vm in sandbox.gce.vms if vm.has_disk)]
    return [m.id for m in machines] + [r.name for r in sandbox.github.runners.values()]


def runner_of(sandbox, instance):
    name = instance.tags["provisioner:runner"]
    return next(runner for runner in sandbox.github.runners.values() if runner.name == name)


def key_of(mint):
    """Returns the private numbers of the key that GitHub gave in its answer to this call."""
    files = json.loads(base64.b64decode(json.loads(mint.answer.body)["encoded_jit_config"]))
    key = json.loads(base64.b64decode(files[".credentials_rsaparams"]))
    return [key[name] for name in ("d", "dp", "dq", "inverseQ", "p", "q")]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def in_region(region):
    return lambda call: region_of(call) == region


class Hang:
    """An effect that holds a call, before or after it takes effect, until the test lets go."""

    def __init__(self, *, after_effect=False):
        self.reached, self.release = threading.Event(), threading.Event()
        self._after_effect = after_effect

    def __call__(self, call, proceed):
        answer = proceed() if self._after_effect else None
        self.reached.set()
        self.release.wait(60)
        return answer or proceed()


@dataclass
class Result:
    status: int
    log: str
    outputs: dict
    summary: str

    @property
    def error(self):
        return "".join(re.findall(r"^::error::(.*)", self.log, re.M)).replace("%0A", "\n")

    @property
    def warnings(self):
        return "\n".join(re.findall(r"^::warning::(.*)", self.log, re.M))


class BriskClock:
    """A wait takes a moment of real time, in which other processes get on, and skips the rest."""

    def __init__(self):
        self._skipped = 0

    def now(self):
        return time.time() + self._skipped

    def sleep(self, seconds):
        time.sleep(0.03)
        self._skipped += seconds


def _in_child(environ):
    os.environ.clear()
    os.environ.update(environ)
    run_action(Process(environ=environ, log=Log(io.StringIO()), clock=BriskClock()))


class Steps:
    def __init__(self, sandbox, folder):
        self.sandbox = sandbox
        self._output = folder / "output"
        self.summary = folder / "summary"
        self.inputs, self.env = {}, {}  # Every step gets these.
        self._processes = []

    def start(self, *entries, **options):
        return self.run("start", entries, **options)

    def started(self, *entries, **options):
        result = self.start(*entries, **options)
        assert result.status == 0, result.log
        return result

    def stop(self, *entries, **options):
        return self.run("stop", entries, **options)

    def reap(self, *entries, **options):
        return self.run("reap", entries, **options)

    def run(self, mode, entries, *, env=None, interrupt=None, **inputs):
        stream = io.StringIO()
        process = Process(
            environ=self._environ(mode, entries, env, inputs),
            log=Log(stream, annotate=True),
            clock=self.sandbox.clock,
            interrupt=interrupt or Interrupt(),
        )
        status = 0
        try:
            run_action(process)
        except ProvisionerError as error:
            process.log.error(str(error))
            status = error.exit_status
        return self._result(status, stream.getvalue())

    def spawn(self, mode, *entries, env=None, **inputs):
        is_in_memory = isinstance(self.sandbox.ec2, MemoryCloud)
        assert self.inputs.keys() & {"ssh-config", "kubeconfig"} or not is_in_memory, (
            "Mark the test moto."
        )
        process = subprocess.Popen(
            [sys.executable, "-m", "provisioner", "action"],
            env=os.environ | self._environ(mode, entries, env, inputs),
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._processes.append(process)
        return process

    def fork(self, mode, *entries, env=None, **inputs):
        """Returns a process whose libraries are loaded already, for tests that need hundreds."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.rig.child"])
        environ = os.environ | self._environ(mode, entries, env, inputs)
        return context.Process(target=_in_child, args=(environ,), daemon=True)

    def finish(self, process):
        log, _ = process.communicate(timeout=60)
        return self._result(process.returncode, log)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _environ(self, mode, entries, env, inputs):
        given = {name.rstrip("_").replace("_", "-"): value for name, value in inputs.items()}
        secrets = {k.lower().replace("_", "-"): v for k, v in self.sandbox.secrets.items()}
        listed = {"runs-on-list": json.dumps(entries)} if entries else {}
        self._output.write_text("")
        self.summary.write_text("")
        return {
            **self.sandbox.environ,
            "GITHUB_OUTPUT": str(self._output),
            "PROVISIONER_INPUTS": json.dumps(
                {"mode": mode, **secrets, **self.inputs, **listed, **given}
            ),
            **self.env,
            **(env or {}),
        }

    def _result(self, status, log):
        written, summary = self._output.read_text(), self.summary.read_text()
        assert "Traceback" not in log
        assert "This is a bug" not in log, log
        for secret in self.sandbox.secrets.values():
            assert secret not in log + written + summary
        pairs = re.findall(r"^([\w-]+)<<(\S+)\n(.*?)\n\2$", written, re.M | re.S)
        return Result(status, log, {name: value for name, _, value in pairs}, summary)
