"""Reads what a start is asked for, from a list or from flat inputs."""

from dataclasses import replace

from provisioner.backends.ec2 import declaration as ec2
from provisioner.inputs import keys, machulav, runs_on_list
from provisioner.inputs.selectors import home_of
from provisioner.inputs.shards import read_shards
from provisioner.model import DefaultPlaces, Request, StartRequests
from provisioner.model.lease import Run
from provisioner.runtime.text.fields import Fields, Warn


def read_order(
    inputs: Fields, run: Run, home: DefaultPlaces, warn: Warn, *, checking: bool = False
) -> StartRequests:
    """Returns the requests. When doctor is checking them, the inputs may name many regions."""
    home = home_of(inputs, home)
    if not checking:
        inputs.text("aws-region", ec2.REGION)
    if machulav.uses_flat_inputs(inputs):
        requests = [machulav.read_request(inputs, run, home.region, warn)]
    else:
        requests = runs_on_list.read_requests(inputs, run, home, warn, checking=checking)
        requests = _with_inputs(inputs, requests, warn)
    sharded = "test-matrix" in inputs
    order = read_shards(inputs, requests, run, warn) if sharded else StartRequests(requests)
    if (total := sum(request.count for request in order.requests)) > keys.MAX_RUNNERS:
        raise inputs.error(
            "test-matrix" if sharded else "runs-on-list",
            f"asks for {total} runners",
            f"One start takes at most {keys.MAX_RUNNERS}; split it",
        )
    return order


def _with_inputs(inputs: Fields, requests: list[Request], warn: Warn) -> list[Request]:
    """Applies the flat inputs that were given beside a list, and warns of those that do nothing."""
    for name in machulav.machine_inputs(inputs):
        if name == "ec2-instance-type":
            raise inputs.error(name, "and 'runs-on-list' both say what to launch", "Give one")
        key = next((key for key, other in keys.MACHULAV_NAMES.items() if other == name), None)
        remedy = f"Set {key!r} in the entries" if key else "Remove it"
        warn(f"{inputs.where} '{name}' has no effect beside 'runs-on-list'. {remedy}.")
    setup = machulav.read_setup(inputs, warn)
    return [
        replace(request, sources=tuple(replace(s, setup=setup) for s in request.sources))
        for request in requests
    ]
