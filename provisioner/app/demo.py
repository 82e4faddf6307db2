"""The demo, which runs the real start, stop and serve against the sandbox."""

import json

from provisioner.app.demo_of_serve import serve_a_matrix, share_a_machine
from provisioner.app.prepare import Process, prepare_start, prepare_stop
from provisioner.app.report import describe_runners
from provisioner.backends.gce.parameters import DEFAULT_IMAGE
from provisioner.errors import ProvisionerError
from provisioner.lifecycle.start import StartedRunner, start
from provisioner.lifecycle.stop import stop
from provisioner.runtime.log import Log
from provisioner.runtime.text.fields import Fields
from provisioner.sandbox import Boot, Sandbox
from provisioner.sandbox.gce import Gce
from provisioner.sandbox.gce_rules import ZONES

_IMAGE = "ami-01cb0573cb039ab24"
_TYPES = ["g5.2xlarge", "g5.4xlarge"]
_ENTRY = {
    "runs-on": "aws_cuda-123-1",
    "aws-ami": _IMAGE,
    "aws-type": _TYPES,
    "aws-disk": "/dev/sda1:64",
    "aws-spot": "false",
}
_ACROSS_CLOUDS = {
    "runs-on": "l4-123-1",
    "aws-ami": _IMAGE,
    "aws-type": "g6.xlarge",
    "fallback": {"gpu": "L4", "gcp-project": Gce.project, "gcp-zone": list(ZONES[:2])},
}


def run_demo(log: Log) -> dict[str, object]:
    log.info(
        "This is a simulation: provisioner's real code, with stand-ins for EC2,\n"
        "Compute Engine and GitHub on loopback. It uses no account, and no real machine boots."
    )
    with Sandbox() as sandbox:
        sandbox.ec2.add_image(_IMAGE)
        sandbox.gce.images[DEFAULT_IMAGE] = 50
        sandbox.machines.default = Boot(online_after_s=2)

        sandbox.ec2.sell_out(_TYPES[0])
        started = _scenario(sandbox, log, _ENTRY, f"1. Start, while {_TYPES[0]} is sold out")
        sandbox.ec2.sell_out()
        sandbox.gce.sell_out(ZONES[0])
        title = f"2. Start, while all of EC2 and Google's {ZONES[0]} are sold out"
        started += _scenario(sandbox, log, _ACROSS_CLOUDS, title)
        result: dict[str, object] = {
            "simulation": True,
            "runners": describe_runners(started),
            "left": _count(sandbox),
        }
    result |= {"jobs": serve_a_matrix(log), "sharing": share_a_machine(log)}
    log.info("\nNothing is left.")
    return result


def _scenario(sandbox: Sandbox, log: Log, entry: object, title: str) -> list[StartedRunner]:
    runs_on_list = json.dumps([entry])
    inputs = Fields("Input", {"runs-on-list": runs_on_list, **sandbox.secrets})
    process = Process(environ=sandbox.environ, log=log)

    log.info(f"\n{title}\nruns-on-list: {runs_on_list}")
    context, order = prepare_start(inputs, process)
    started = start(context, order.requests)
    _count(sandbox, log)

    log.info("\nStop, with the same list and no output of start")
    stop(*prepare_stop(inputs, process))
    if _count(sandbox, log):
        raise ProvisionerError("The demo left something behind, which is a bug.")
    return started


def _count(sandbox: Sandbox, log: Log | None = None) -> int:
    machines = len(sandbox.ec2.running) + len(sandbox.gce.existing)
    runners = len(sandbox.github.runners)
    if log:
        log.info(f"In the simulation: machines running: {machines}, runners registered: {runners}.")
    return machines + runners
