"""Results in the forms that workflows and scripts read."""

import json
from collections.abc import Sequence

from provisioner.launch import Started
from provisioner.model import Machine


def describe_machine(machine: Machine) -> dict[str, object]:
    lease = machine.lease.fields() if machine.lease else {}
    return {
        "id": machine.id,
        "backend": machine.place.backend,
        "region": machine.place.name,
        "zone": machine.zone,
        "type": machine.machine_type,
        "market": machine.market.value,
        **{name: lease.get(name) for name in ("label", "runner", "expires")},
    }


def describe_runners(started: Sequence[Started]) -> list[dict[str, object]]:
    return [describe_machine(item.machine) | {"runner-id": item.runner_id} for item in started]


def machine_outputs(started: Sequence[Started]) -> dict[str, str]:
    """Ids and regions are lists in the form that stop takes, so that no machine is left out."""
    return {
        "ec2-instance-id": ",".join(item.machine.id for item in started),
        "region": ",".join(dict.fromkeys(item.machine.place.name for item in started)),
        "runners": json.dumps(describe_runners(started)),
    }
