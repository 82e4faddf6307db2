"""Results in the forms that people, workflows and scripts read."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from provisioner.backends.ec2.source import EC2
from provisioner.lifecycle.journal import Journal, MachineHistory
from provisioner.model import Check, CheckStatus, Machine, Offer
from provisioner.runtime.clock import format_duration
from provisioner.runtime.tables import fit_table, format_table

if TYPE_CHECKING:
    from provisioner.lifecycle.ending.rule import Verdict
    from provisioner.lifecycle.reap import StrandedJob
    from provisioner.lifecycle.start import StartedRunner

_COLUMNS = ("ID", "TYPE", "MARKET", "REGION", "LABEL", "RUN", "AGE", "TIME LEFT", "STATE")
_COST_COLUMNS = ("USD/HOUR", "USD SO FAR")
# Where the table is too wide, these leave it in this order. The first three can be long.
_MOVABLE = (
    *("REPOSITORY", "LABEL", "RUN", "STATE", "USD/HOUR", "MARKET", "AGE", "REGION", "TYPE"),
    *("USD SO FAR", "TIME LEFT"),
)


def describe_machine(machine: Machine) -> dict[str, object]:
    lease = machine.lease.fields() if machine.lease else {}
    return {
        "id": machine.id,
        "backend": machine.place.backend,
        "region": machine.place.name,
        "zone": machine.zone,
        "type": machine.machine_type,
        "market": machine.market.value,
        **{name: lease.get(name) for name in ("repository", "run", "label", "runner", "expires")},
    }


def describe_runners(started: Sequence[StartedRunner]) -> list[dict[str, object]]:
    return [
        describe_machine(item.machine)
        | {"runner": item.runner, "runs-on": item.label, "runner-id": item.runner_id}
        for item in started
    ]


def online_line(started: StartedRunner, journal: Journal) -> str:
    machine = started.machine
    online_at = journal.of(machine).online_at or machine.launched_at
    took = format_duration(max(0, online_at - machine.launched_at))
    return f"{started.label} is online on {machine}, {took} after launch."


def machine_outputs(started: Sequence[StartedRunner]) -> dict[str, str]:
    """Ids and regions are lists in the form that stop takes, so that no machine is left out."""
    on_ec2 = [item.machine for item in started if item.machine.place.backend == EC2]
    return {
        "ec2-instance-id": ",".join(dict.fromkeys(machine.id for machine in on_ec2)),
        "region": ",".join(dict.fromkeys(machine.place.name for machine in on_ec2)),
        "runners": json.dumps(describe_runners(started)),
    }


def describe_cost(usd_an_hour: float | None, age_s: float) -> dict[str, float | None]:
    so_far = usd_an_hour and round(usd_an_hour * max(0, age_s) / 3600, 4)
    return {"usd-per-hour": usd_an_hour, "usd-so-far": so_far}


def format_usd(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:.2f}"


def describe_listed(account: MachineHistory, now: float) -> dict[str, object]:
    machine = account.machine
    return describe_machine(machine) | {
        "state": machine.state.value,
        "held-seconds-left": account.held_until and round(account.held_until - now),
        "age-seconds": round(now - machine.launched_at),
        "seconds-left": machine.lease and round(machine.lease.expires.timestamp() - now),
        **describe_cost(account.usd_an_hour, now - machine.launched_at),
    }


def machines_text(
    accounts: Sequence[MachineHistory], now: float, *, with_repository: bool, width: int = 80
) -> str:
    def row(account: MachineHistory) -> list[str]:
        machine, lease = account.machine, account.machine.lease
        cost = describe_cost(account.usd_an_hour, now - machine.launched_at)
        left_s = (account.held_until or lease.expires.timestamp()) - now if lease else 0
        cells = [
            *(machine.id, machine.machine_type, machine.market.value, machine.place.name),
            *((lease.label, str(lease.run)) if lease else ("?", "?")),
            _roughly(now - machine.launched_at),
            "?" if lease is None else _roughly(left_s) if left_s > 0 else "expired",
            "held" if account.held_until else machine.state.value,
            *map(format_usd, cost.values()),
        ]
        if with_repository:
            cells.append(lease.repository if lease else "?")
        return cells

    heads = [*_COLUMNS, *_COST_COLUMNS]
    if with_repository:
        heads.append("REPOSITORY")
    return fit_table([heads, *map(row, accounts)], width, _MOVABLE)


def describe_verdict(verdict: Verdict) -> dict[str, object]:
    subject = verdict.subject
    if isinstance(subject, Machine):
        described = {"kind": "machine", **describe_machine(subject)}
    else:
        described = {"kind": "registration", "id": str(subject.id), "runner": subject.name}
    return described | {"verdict": "end" if verdict.end else "spare", "reason": verdict.reason}


def describe_queued(queued: StrandedJob) -> dict[str, object]:
    job = {"run": queued.run_id, "job": queued.job.name, "labels": queued.job.labels}
    return job | {"rescued": queued.rescued, "outcome": queued.outcome}


def describe_offer(offer: Offer) -> dict[str, object]:
    where = {"region": offer.place.name, "zone": offer.zone, "subnet": offer.subnet}
    reserved = {"reservation": offer.reservation} if offer.reservation else {}
    return {"type": offer.machine_type, "market": offer.market.value, **where, **reserved}


def describe_check(check: Check) -> dict[str, object]:
    return asdict(check) | {"status": check.status.value}


def checks_text(checks: Sequence[Check]) -> str:
    rows = []
    for check in checks:
        rows.append([check.status.value, f"{check.name}: {check.detail}"])
        if check.fix:
            rows.append(["", f"  Fix: {check.fix}"])
    return format_table(rows)


def failed_checks(checks: Sequence[Check]) -> list[str]:
    names = dict.fromkeys(check.name for check in checks if check.status is CheckStatus.FAILED)
    return [f"Checks that failed: {'; '.join(names)}. Each fix is given above."] if names else []


def _roughly(seconds: float) -> str:
    return format_duration(max(0, seconds if seconds < 60 else seconds // 60 * 60))
