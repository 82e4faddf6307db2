"""A lease as a host or a Slurm job carries it. This is a stored format."""

from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

from provisioner.boot.console import DEADLINE_REASON
from provisioner.model import EndingReason, Machine, Market, Place, State
from provisioner.model.lease import Lease, read_lease, why_unreadable

_PREFIX = "provisioner:"
_LIVE = {"RUNNING": State.RUNNING, "SUSPENDED": State.RUNNING}
_OVER = {
    **dict.fromkeys(("COMPLETED", "COMPLETING", "FAILED"), EndingReason.POWERED_OFF),
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), EndingReason.DEADLINE),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), EndingReason.FAULT),
    "OUT_OF_MEMORY": EndingReason.OUT_OF_MEMORY,
    "PREEMPTED": EndingReason.PREEMPTED,
    "CANCELLED": None,
}
# A record is written just before its work is started.
_STARTING_S = 120


@dataclass(frozen=True)
class _Record:
    lease: str
    began: str
    kind: str
    for_command: str
    job: str
    held: str
    status: str
    ended: str
    ending: str


@dataclass(frozen=True)
class _Job:
    id: str
    state: str
    partition: str
    node: str
    comment: str


def encode(lease: Lease) -> str:
    """Returns the lease as one word that a person can read, as in squeue's comment column."""
    return _PREFIX + urlencode(lease.fields(), safe="/:")


def is_over(job_state: str) -> bool:
    return job_state in _OVER


def read_machines(listing: str, place: Place, now: float) -> list[Machine]:
    records: dict[str, _Record] = {}
    jobs: dict[str, _Job] = {}
    for line in listing.splitlines():
        kind, name, *fields = [*line.split("\t"), ""]
        if kind == "record":
            records[name] = _Record(*[*fields, *[""] * 9][:9])
        is_ours = kind == "job" and len(fields) > 5 and fields[4].startswith(_PREFIX)
        if is_ours and (name not in jobs or is_over(jobs[name].state)):
            jobs[name] = _Job(*fields[:5])
    return [
        _machine(name, records.get(name), jobs.get(name), place, now) for name in records | jobs
    ]


def _machine(
    name: str, record: _Record | None, job: _Job | None, place: Place, now: float
) -> Machine:
    record = record or _Record(job.comment if job else "", *[""] * 8)
    fields = dict(parse_qsl(record.lease.removeprefix(_PREFIX))) or {"schema": ""}
    lease, began = read_lease(fields), float(record.began) if record.began.isdecimal() else now
    # Work that left no exit status was killed outright, as by a reboot.
    ending = (
        _OVER.get(job.state)
        if job
        else EndingReason.POWERED_OFF
        if record.status
        else EndingReason.FAULT
    )
    if record.held == "yes" or (job and not is_over(job.state)):
        state, ending = _LIVE.get(job.state, State.PENDING) if job else State.RUNNING, None
    elif not record.began:  # Only Slurm's memory of the job is left.
        state, ending = State.ENDED, None if ending is EndingReason.POWERED_OFF else ending
    elif not (job or record.job or record.held) and now - began < _STARTING_S:
        state, ending = State.PENDING, None
    else:  # The lease's folder is still there.
        state = State.STOPPED
        ending = EndingReason.DEADLINE if record.ending.endswith(DEADLINE_REASON) else ending
    reason = f"exit status {record.status}" if record.status else "killed"
    return Machine(
        id=f"{place}:{job.id if job else record.job or name}",
        handle=name,
        place=place,
        state=state,
        lease=lease,
        lease_problem="" if lease else why_unreadable(fields),
        machine_type=job.partition if job else record.kind,
        market=Market.OWN,
        zone=(job.node if job else "") or place.name,
        launched_at=began,
        state_reason="; ".join(filter(None, (job.state if job else "", record.ending))) or reason,
        ending=ending,
        ended_at=float(record.ended) if record.ended.isdecimal() else None,
        holds_results=record.for_command == "1",
    )
