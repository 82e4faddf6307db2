"""The real start and stop, against the sandbox."""

import json

from provisioner.errors import ProvisionerError
from provisioner.inputs.fields import Fields
from provisioner.launch import start
from provisioner.log import Log
from provisioner.modes import Process, prepare_start, prepare_stop
from provisioner.report import describe_runners
from provisioner.sandbox import Boot, Sandbox
from provisioner.teardown import stop

_IMAGE = "ami-01cb0573cb039ab24"
_TYPES = ["g5.2xlarge", "g5.4xlarge"]
_ENTRY = {
    "runs-on": "aws_cuda-123-1",
    "aws-ami": _IMAGE,
    "aws-type": _TYPES,
    "aws-disk": "/dev/sda1:64",
    "aws-spot": "false",
}


def run_demo(log: Log) -> dict[str, object]:
    log.info(
        "This is a simulation: provisioner's real start and stop code, with stand-ins for EC2 and\n"
        "GitHub on loopback. It uses no account, and no real machine boots."
    )
    with Sandbox() as sandbox:
        sandbox.ec2.add_image(_IMAGE)
        sandbox.ec2.sell_out(_TYPES[0])
        sandbox.machines.default = Boot(online_after_s=2)
        runs_on_list = json.dumps([_ENTRY])
        inputs = Fields("Input", {"runs-on-list": runs_on_list, **sandbox.secrets})
        process = Process(environ=sandbox.environ, log=log)

        log.info(f"\n1. Start, while {_TYPES[0]} is sold out\nruns-on-list: {runs_on_list}")
        context, order = prepare_start(inputs, process)
        started = start(context, order.requests)
        _count(sandbox, log)

        log.info("\n2. Stop, with the same list and no output of start")
        stop(*prepare_stop(inputs, process))
        if left := _count(sandbox, log):
            raise ProvisionerError("The demo left something behind, which is a bug.")
        log.info("\nNothing is left.")
        return {"simulation": True, "runners": describe_runners(started), "left": left}


def _count(sandbox: Sandbox, log: Log) -> int:
    machines, runners = len(sandbox.ec2.running), len(sandbox.github.runners)
    log.info(f"In the simulation: machines running: {machines}, runners registered: {runners}.")
    return machines + runners
